"""A model entry for transformers covers the calls that the model makes. No kernel runs here."""

import json

import pytest
from device import DEVICE
from tiny_models import LENGTH, left_padded, tiny

import attnjit

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
model_attention = pytest.importorskip("attnjit._torch.model_attention")

pytestmark = pytest.mark.usefixtures("gpu")

DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}


def entry_of(call):
    """The attention entry that a call needs, with only the keys that differ from their defaults."""
    q, v, bias = call["q"], call["v"], call.get("bias")
    has_window = call.get("window_size", (-1, -1)) != (-1, -1) or call.get("attention_chunk")
    has_lengths = "cu_seqlens_q" in call or isinstance(call.get("offset"), torch.Tensor)
    entry = {
        "dtype": DTYPES[q.dtype],
        "head_dim": q.shape[-1],
        "v_head_dim": v.shape[-1] != q.shape[-1] and v.shape[-1],
        "mask": "window" if has_window else "causal" if call.get("causal") else "none",
        "layout": has_lengths and "ragged",
        "softcap": bool(call["softcap"]),
        "sinks": call["sinks"] is not None,
        "bool_mask": call.get("bool_mask") is not None,
        "bias": bias is not None and DTYPES[bias.dtype],
        "mask_mod": call.get("mask_mod"),
        "mod_inputs": "mod_inputs" in call and ["int32[:,:] document"],
        "dropout": call.get("dropout_p", 0) > 0,
        "key_indices": "key_indices" in call,
        "backward": q.requires_grad and torch.is_grad_enabled(),
    }
    return {key: value for key, value in entry.items() if value}


@pytest.fixture
def calls(monkeypatch):
    made = []

    def attend(call):
        made.append(entry_of(call))
        out = call["q"].new_zeros(*call["q"].shape[:-1], call["v"].shape[-1])
        return (out, out[..., 0].transpose(-1, -2).float()) if call.get("return_lse") else out

    monkeypatch.setattr(model_attention, "attend", attend)
    return made


@pytest.fixture
def uncovered(cli, tmp_path, calls):
    def find(config, *flags):
        config.save_pretrained(tmp_path)
        flags = ("--model", tmp_path, "--caller", "transformers", "--target", "sm_80", *flags)
        covered = cli("check", *flags, "--json", code=1).json["attention"]
        return [call for call in calls if call not in covered]

    return find


@pytest.mark.parametrize(
    "family", ["gemma2", "gpt_oss", "deepseek_v3", "deepseek_v32", "gemma4_text", "llama4_text"]
)
def test_padding_caches_documents_and_training_are_covered(family, calls, uncovered):
    model, batch = tiny(family, "attnjit", attention_dropout=0.1).half(), left_padded()
    # transformers 5 cannot make Llama 4's masks for a static cache, whatever the attention.
    has_static = family != "llama4_text" or not transformers.__version__.startswith("5.")
    for cache in ("dynamic", "static") if has_static else ("dynamic",):
        model.generate(**batch, max_new_tokens=2, cache_implementation=cache, disable_compile=True)
    positions = torch.arange(LENGTH, device=DEVICE)[None] % 40
    model.train()(batch["input_ids"][:1], position_ids=positions, use_cache=False)
    assert len({json.dumps(call) for call in calls}) >= 3
    assert uncovered(model.config, "--dtype", "fp16", "--training") == []
    assert uncovered(model.config, "--dtype", "fp16") != []


class WithoutValues(torch.overrides.TorchFunctionMode):
    """Answers no to whatever a model asks of a meta tensor's value."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.__bool__, torch.Tensor.item) and args[0].is_meta:
            return False
        return function(*args, **(kwargs or {}))


def run_on_meta(config):
    options = {"attn_implementation": "attnjit", "dtype": torch.bfloat16}
    with torch.device("meta"), torch.no_grad():
        try:
            model = transformers.AutoModelForCausalLM.from_config(
                config, experts_implementation="batched_mm", **options
            )
        except ValueError:  # It has no experts.
            model = transformers.AutoModelForCausalLM.from_config(config, **options)
        words = torch.zeros(1, 5, dtype=torch.long)
        with WithoutValues():
            model.eval()(words, attention_mask=torch.ones_like(words), use_cache=False)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
def test_every_causal_model_that_runs_is_covered(calls, uncovered):
    attnjit.register_transformers()
    missed = {}
    for kind in transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        calls.clear()
        try:
            # The defaults of this one lack the head dim that its released files have.
            changes = {"head_dim": 128} if kind == "glm4_moe" else {}
            config = transformers.AutoConfig.for_model(kind, **changes)
            run_on_meta(config)
        except Exception:  # Some defaults make no model, and some models need values.
            continue
        if calls:
            missed[kind] = uncovered(config, "--dtype", "bf16")[:1]
    assert len(missed) > 80
    assert {kind: first for kind, first in missed.items() if first} == {}
