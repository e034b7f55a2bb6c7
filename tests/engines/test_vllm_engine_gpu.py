"""A whole vLLM generates on attnjit, and errs no more than on its own Triton backend."""

import pytest
from installed import require_engine
from side_by_side import side_by_side

torch = pytest.importorskip("torch")
require_engine("vllm")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
for package in ("fastapi", "openai", "openai_harmony"):
    pytest.importorskip(package)

MARGIN = 1.1
DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2}
DRAFTS |= {"prompt_lookup_min": 1}


def pair(model, graphs="FULL_DECODE_ONLY", flags=None, **own):
    """A case on attnjit, and the same on Triton."""
    case = {"model": model, "graphs": graphs, "flags": flags or {}}
    if model != "deepseek_v3":
        return case | own | {"backend": "ATTNJIT"}, case | {"backend": "TRITON_ATTN"}
    # vLLM's only prefill for MLA with no compiled code is plain attention in fp32.
    plain = {"flags": {"attention_config": {"mla_prefill_backend": "CPU"}}}
    return case | own | {"backend": "ATTNJIT_MLA"}, case | plain | {"backend": "TRITON_MLA"}


PAIRS = {
    "Llama, mixed batches in graphs": pair("llama", "FULL"),
    "Llama, an FP8 cache": pair("llama", "NONE", {"kv_cache_dtype": "fp8"}),
    "Llama, draft tokens": pair("llama", flags={"speculative_config": DRAFTS}),
    "Gemma 4": pair("gemma4_text"),
    "GPT-OSS, warmed": pair("gpt_oss", is_warmed=True),
    "DeepSeek, warmed": pair("deepseek_v3", is_warmed=True),
    "Qwen3.5": pair("qwen3_5_text"),
}
SPOILED, LLAMA_ON_TRITON = pair("llama", "FULL", is_spoiled=True)
INVARIANT = pair("llama")[0] | {"environment": {"VLLM_BATCH_INVARIANT": "1"}}


@pytest.fixture(scope="module")
def result_of(tmp_path_factory):
    cases = [*(case for both in PAIRS.values() for case in both), SPOILED, INVARIANT]
    with side_by_side("vllm", cases, tmp_path_factory) as results:
        yield results


@pytest.mark.parametrize("name", PAIRS)
def test_it_errs_no_more_than_triton(result_of, name):
    ours, triton = map(result_of, PAIRS[name])
    print(f"{name}: {ours}; on Triton {triton['error']}")
    assert ours["stats"]["compiles"] + ours["stats"]["disk_hits"] > 0
    assert ours["error"] <= MARGIN * triton["error"]
    if "kv_cache_dtype" not in PAIRS[name][0]["flags"]:  # FP8's own error would hide it.
        assert ours["error_at_another_scale"] > MARGIN * triton["error"]
    if PAIRS[name][0].get("is_warmed"):
        assert ours["stats"]["misses"] == 0


def test_a_scale_that_is_a_tenth_too_large_does_not_pass(result_of):
    print(result_of(SPOILED))
    assert result_of(SPOILED)["error"] > MARGIN * result_of(LLAMA_ON_TRITON)["error"]


def test_in_batch_invariant_mode_a_request_has_the_same_bits_alone(result_of):
    print(result_of(INVARIANT))
    assert result_of(INVARIANT)["is_the_same_alone"]
    assert result_of(INVARIANT)["error"] <= MARGIN * result_of(LLAMA_ON_TRITON)["error"]
