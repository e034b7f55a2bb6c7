"""usage: vllm_generate.py FOLDER CASE

Has a whole vLLM generate with a small random model, and writes its scores to FOLDER/result.json.
CASE is JSON, with the arguments of `generate`.
"""

import json
import os
import sys
from pathlib import Path

import vllm_stand_ins

# isort: split
import scoring
from installed import warm
from vllm import LLM, SamplingParams

import attnjit


def spoil_the_scale():
    def attend(*args, softmax_scale, right=attnjit.flash_attn_varlen_func, **keywords):
        return right(*args, softmax_scale=1.1 * softmax_scale, **keywords)

    attnjit.flash_attn_varlen_func = attend


def answer(llm, prompts):
    options = {"temperature": 0, "ignore_eos": True, "detokenize": False}
    sampling = SamplingParams(max_tokens=scoring.NEW_TOKENS, logprobs=scoring.TOP, **options)
    requests = [{"prompt_token_ids": prompt} for prompt in prompts]
    outputs = (result.outputs[0] for result in llm.generate(requests, sampling, use_tqdm=False))
    return [
        (list(own.token_ids), [[(w, p.logprob) for w, p in step.items()] for step in own.logprobs])
        for own in outputs
    ]


def generate(folder, model, backend, graphs, flags, is_warmed=False, is_spoiled=False):
    scoring.save_model(model, folder)
    if is_warmed:
        warm(folder, "vllm")
    if is_spoiled:
        spoil_the_scale()
    llm = LLM(
        str(folder),
        attention_backend=backend,
        skip_tokenizer_init=True,
        max_model_len=12288,
        max_num_batched_tokens=512,
        max_num_seqs=8,
        kv_cache_memory_bytes=256 << 20,
        gpu_memory_utilization=0.02,
        **vllm_stand_ins.engine_options(
            cudagraph_mode=graphs, cudagraph_capture_sizes=[4, 8, 32, 256]
        ),
        **flags,
    )
    answers = answer(llm, scoring.prompts())
    return {
        **scoring.errors(folder, answers),
        "is_the_same_alone": answer(llm, scoring.prompts()[8:9]) == answers[8:9],
        "stats": attnjit.stats(),
    }


if __name__ == "__main__":
    own_folder = Path(sys.argv[1])
    result = generate(own_folder, **json.loads(sys.argv[2]))
    (own_folder / "result.json").write_text(json.dumps(result))
    os._exit(0)  # vLLM's own shutdown takes seconds.
