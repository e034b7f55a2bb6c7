"""usage: sglang_generate.py FOLDER CASE

Has a whole SGLang generate with a small random model, and writes its scores to FOLDER/result.json.
CASE is JSON, with the arguments of `generate`. SGLang's own processes import this file too, and so
get the same stand-ins.
"""

import json
import os
import sys
from pathlib import Path

import sglang_stand_ins

# isort: split
import scoring
import sglang
from installed import warm

sglang_stand_ins.for_a_whole_engine(
    ["deepseek_v2", "gemma4_causal", "gpt_oss", "llama", "qwen3_5_text"]
)

# The released models' files have these keys, and SGLang needs them.
MORE_KEYS = {
    "deepseek_v3": {"moe_layer_freq": 1},
    "gpt_oss": {"swiglu_limit": 7.0},
    "qwen3_5_text": {"full_attention_interval": 2},
}
ARGUMENTS = {
    "chunked_prefill_size": 512,
    "context_length": 12288,
    "cuda_graph_bs_decode": [4, 8],
    "cuda_graph_bs_prefill": [64, 512],
    "grammar_backend": "none",
    "max_mamba_cache_size": 64,
    "max_running_requests": 8,
    "max_total_tokens": 16384,
    "mem_fraction_static": 0.99,  # Other engines are starting beside this one.
    "nccl_port": 0,
    "sampling_backend": "pytorch",
    "skip_tokenizer_init": True,
}


def ask(engine, prompts):
    sampling = {"temperature": 0, "ignore_eos": True, "max_new_tokens": scoring.NEW_TOKENS}
    results = engine.generate(
        input_ids=prompts,
        sampling_params=sampling,
        return_logprob=True,
        top_logprobs_num=scoring.TOP,
    )
    return [result["meta_info"] for result in results]


def answer_in(info):
    tokens = [word for _, word, _ in info["output_token_logprobs"]]
    return tokens, [[(word, p) for p, word, _ in step] for step in info["output_top_logprobs"]]


def generate(folder, model, backend, flags, is_warmed=False):
    scoring.save_model(model, folder)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | MORE_KEYS.get(model, {})))
    if is_warmed:
        warm(folder, "sglang")
    if "speculative_algorithm" in flags:
        flags["speculative_draft_model_path"] = str(folder)
    os.environ["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = (folder / "rendezvous").as_uri()
    engine = sglang.Engine(model_path=str(folder), attention_backend=backend, **ARGUMENTS | flags)
    try:
        infos = ask(engine, scoring.prompts())
        engine.flush_cache()
        alone = ask(engine, scoring.prompts()[8:9])
    finally:
        engine.shutdown()
    answers = [answer_in(info) for info in infos]
    steps = sum(info.get("spec_verify_ct") or scoring.NEW_TOKENS for info in infos)
    return {
        **scoring.errors(folder, answers),
        "is_the_same_alone": answer_in(alone[0]) == answers[8],
        "cached_tokens": sum(info["cached_tokens"] for info in infos),
        "tokens_a_step": len(infos) * scoring.NEW_TOKENS / steps,
    }


if __name__ == "__main__":
    own_folder = Path(sys.argv[1])
    result = generate(own_folder, **json.loads(sys.argv[2]))
    (own_folder / "result.json").write_text(json.dumps(result))
