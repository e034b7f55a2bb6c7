"""Small random models of transformers, whose logits depend strongly on their attention."""

import inspect

import pytest
from device import DEVICE

import attnjit

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.4")

TOLERANCE = 0.02  # Relative distance. Rounding to fp16 gives under a third of it.
LENGTH = 150
WORDS = 200

_COMMON = {
    "vocab_size": WORDS,
    "hidden_size": 256,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.08,  # Scores then spread over several units.
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 64}
# Every token takes every expert, or rounding would change the routing.
_SETTINGS = {
    "llama": _GROUPED,
    "gemma2": _GROUPED
    | {"sliding_window": 12, "attn_logit_softcapping": 3.0, "query_pre_attn_scalar": 25},
    "gpt_oss": _GROUPED | {"sliding_window": 12, "num_local_experts": 2, "num_experts_per_tok": 2},
    "deepseek_v3": {"num_key_value_heads": 4, "q_lora_rank": 128, "kv_lora_rank": 128},
    "deepseek_v32": {
        "num_hidden_layers": 1,
        "num_key_value_heads": 4,
        "q_lora_rank": 128,
        "kv_lora_rank": 128,
        "qk_nope_head_dim": 32,
        "v_head_dim": 32,
        "qk_rope_head_dim": 32,
        "index_n_heads": 16,
        "index_topk": 24,
    },
    "deepseek_v4": {
        "head_dim": 64,
        "q_lora_rank": 64,
        "o_lora_rank": 32,
        "moe_intermediate_size": 32,
        "n_routed_experts": 2,
        "num_experts_per_tok": 2,
        "index_n_heads": 2,
        "sliding_window": 12,
        "layer_types": ["compressed_sparse_attention"] * 2,
    },
    "gemma4_text": _GROUPED
    | {
        "num_hidden_layers": 4,
        "num_kv_shared_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 12,
        "global_head_dim": 64,
        "vocab_size_per_layer_input": WORDS,
    },
    "llama4_text": _GROUPED
    | {
        "attention_chunk_size": 40,
        "no_rope_layers": [1, 0],
        "moe_layers": [],
        "intermediate_size_mlp": 128,
    },
    "bert": {},
    "bloom": {},
}


def require_traceable_models():
    if torch.__version__ < "2.7":
        pytest.skip("this torch cannot trace the code of transformers itself")


def tiny(family, implementation, **changes):
    """In fp32, with the same weights whatever the other arguments are."""
    attnjit.register_transformers()
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {family}")
    config = transformers.AutoConfig.for_model(family, **_COMMON | _SETTINGS[family] | changes)
    kind = "AutoModelForMaskedLM" if family == "bert" else "AutoModelForCausalLM"
    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(
        config, attn_implementation=implementation, experts_implementation="eager"
    )
    for name, parameter in model.named_parameters():
        if name.endswith("sinks"):
            parameter.data = torch.linspace(3, 7, len(parameter))
    return model.to(DEVICE).eval()


def create_causal_mask(config, embeddings, real, **options):
    """With no cache, which transformers has had two names for."""
    create = transformers.masking_utils.create_causal_mask
    cache = "cache" if "cache" in inspect.signature(create).parameters else "past_key_values"
    return create(config, embeddings, real, **{cache: None}, **options)


def left_padded():
    """A whole sequence and two padded ones. The padding holds words too, so that it would show."""
    real = torch.arange(LENGTH) >= torch.tensor([[0], [70], [LENGTH - 3]])
    words = torch.randint(1, WORDS, real.shape, generator=torch.Generator().manual_seed(0))
    return {"input_ids": words.to(DEVICE), "attention_mask": real.to(DEVICE, torch.long)}


@torch.no_grad()
def real_logits(model, batch, **changes):
    """Those of padding have no meaning."""
    return model(**batch | changes).logits[batch["attention_mask"].bool()]


def generated_and_wanted(family, **options):
    """The logits of cached generation, and those of `eager` for the same words with no cache."""
    batch, steps = left_padded(), 7
    options |= {"max_new_tokens": steps, "output_logits": True, "return_dict_in_generate": True}
    result = tiny(family, "attnjit").half().generate(**batch, do_sample=False, **options)
    real = torch.nn.functional.pad(batch["attention_mask"], (0, steps), value=1)
    positions = (real.cumsum(1) - 1).clamp(min=0)
    with torch.no_grad():
        wanted = tiny(family, "eager")(result.sequences, real, positions, use_cache=False).logits
    return torch.stack(result.logits, 1), wanted[:, LENGTH - 1 : -1]
