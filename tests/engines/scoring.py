"""Scores what an engine generates with a small random model against transformers in fp32.

Equal tokens prove little: with an engine's dummy weights, a softmax scale that is three times too
large gives the same ones. So the weights are large enough for attention to matter, and the measure
is the error of the log-probabilities.
"""

import random

import torch
import transformers

WORDS = 1024
TOP = 20  # The likeliest words of each step all count, which steadies the mean.
NEW_TOKENS = 40

_COMMON = {
    "vocab_size": WORDS,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "max_position_embeddings": 16384,
    "initializer_range": 0.08,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": False,
}
_GEMMA = {"num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 96}
MODELS = {
    "llama": {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 128},
    "gemma2": _GEMMA | {"tie_word_embeddings": True, "attn_logit_softcapping": 4.0},
    "gemma4_text": _GEMMA
    | {
        "tie_word_embeddings": True,
        "layer_types": ["sliding_attention", "full_attention"],
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": WORDS,
    },
    # Every token takes every expert, or rounding would change the routing.
    "gpt_oss": {
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "sliding_window": 96,
        "num_local_experts": 2,
        "num_experts_per_tok": 2,
    },
    "deepseek_v3": {
        "num_attention_heads": 16,
        "num_key_value_heads": 16,
        "first_k_dense_replace": 2,
        "q_lora_rank": 128,
    },
    "qwen3_5_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
}


def save_model(name, folder):
    config = transformers.AutoConfig.for_model(name, **_COMMON | MODELS[name])
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for key, parameter in model.named_parameters():
        if key.endswith("sinks"):
            parameter.data = torch.linspace(1, 5, len(parameter))
    model.to(torch.bfloat16).save_pretrained(folder)


def prompts():
    """Short and long ones. Some share a prefix, and some repeat themselves, which drafts use."""
    generator = random.Random(0)

    def words(count):
        return [generator.randrange(3, WORDS) for _ in range(count)]

    shared = words(256)
    alone = [words(count) for count in (1, 5, 16, 37, 64, 129, 200, 333, 700, 1500)]
    return [*alone, *(shared + words(count) for count in (3, 50, 130, 900)), words(8) * 9]


def logprob_error(folder, answers, scale_factor=1):
    """The mean error of an engine's log-probabilities.

    `answers` has (tokens, steps) for each of prompts(), where a step lists (word, log-probability)
    for its TOP words. `scale_factor` multiplies the softmax scale of the reference.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    ).to("cuda")
    for module in model.modules():
        if hasattr(module, "scaling"):
            module.scaling *= scale_factor
    errors = []
    for prompt, (tokens, steps) in zip(prompts(), answers, strict=True):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + tokens], device="cuda"), use_cache=False).logits
        wanted = logits[0, len(prompt) - 1 : -1].log_softmax(-1).cpu()
        words, found = torch.tensor([step[:TOP] for step in steps]).unbind(-1)
        errors.append((wanted.gather(1, words.long()) - found).abs())
    return float(torch.cat(errors).mean())


def errors(folder, answers):
    """Against the model, and against the model with a softmax scale that is a tenth larger."""
    return {
        "error": logprob_error(folder, answers),
        "error_at_another_scale": logprob_error(folder, answers, scale_factor=1.1),
    }
