"""A whole SGLang generates on attnjit, and errs no more than on its own Triton backend."""

import pytest
from installed import require_engine
from side_by_side import side_by_side

torch = pytest.importorskip("torch")
require_engine("sglang")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
for package in ("fastapi", "pybase64", "setproctitle", "uvloop", "zmq"):
    pytest.importorskip(package)

MARGIN = 1.1


def case(model, backend="attnjit", flags=None, **own):
    return {"model": model, "backend": backend, "flags": flags or {}} | own


def pair(model, flags=None, **own):
    """A case on attnjit, and the same on Triton."""
    return case(model, flags=flags, **own), case(model, "triton", flags)


LLAMA, LLAMA_ON_TRITON = pair("llama")
# The model drafts for itself, so most of a tree's best branch should be accepted.
TREES = {"speculative_algorithm": "STANDALONE", "speculative_num_steps": 3}
TREES |= {"speculative_eagle_topk": 2, "speculative_num_draft_tokens": 10}
# A graph would keep MLA absorbed. With these limits its prefill takes every form.
CHUNKS = {"SGLANG_CHUNKED_PREFIX_CACHE_THRESHOLD": "300", "SGLANG_MAX_KV_CHUNK_CAPACITY": "1024"}
EAGER_PREFILL = {"disable_prefill_cuda_graph": True}
PAIRS = {
    "Llama": (LLAMA, LLAMA_ON_TRITON),
    "Llama, FP8 in pages of 16": pair("llama", {"kv_cache_dtype": "fp8_e4m3", "page_size": 16}),
    "Llama, draft trees": (case("llama", flags=TREES), LLAMA_ON_TRITON),
    "Llama, deterministic": (
        case("llama", flags={"enable_deterministic_inference": True}),
        LLAMA_ON_TRITON,
    ),
    "Gemma 4": pair("gemma4_text"),
    "GPT-OSS, warmed": pair("gpt_oss", is_warmed=True),
    "DeepSeek": pair("deepseek_v3", EAGER_PREFILL, environment=CHUNKS),
    "Qwen3.5": pair("qwen3_5_text"),
}


@pytest.fixture(scope="module")
def results_of(request, tmp_path_factory):
    """Only the engines of the chosen tests start."""
    chosen = [
        item.callspec.params["name"]
        for item in request.session.items
        if item.module is request.module
    ]
    cases = [case for name in chosen for case in PAIRS[name]]
    with side_by_side("sglang", cases, tmp_path_factory) as result_of:
        yield lambda name: [result_of(case) for case in PAIRS[name]]


@pytest.mark.parametrize("name", PAIRS)
def test_it_errs_no_more_than_triton_and_a_scale_that_is_a_tenth_off_would(results_of, name):
    ours, triton = results_of(name)
    print(f"{name}: {ours}; on Triton {triton['error']}")
    assert ours["error"] <= MARGIN * triton["error"]
    # On Gemma 4, Triton's own error is as large as that of such a scale, and attnjit's is not.
    yardstick = ours if name == "Gemma 4" else triton
    assert ours["error_at_another_scale"] > MARGIN * yardstick["error"]


@pytest.mark.parametrize("name", ["Llama", "Gemma 4", "DeepSeek"])
def test_prefixes_come_from_the_cache(results_of, name):
    assert results_of(name)[0]["cached_tokens"] > 0


@pytest.mark.parametrize("name", ["Llama, draft trees"])
def test_a_model_accepts_most_of_its_own_drafts(results_of, name):
    assert results_of(name)[0]["tokens_a_step"] > 2


@pytest.mark.parametrize("name", ["Llama, deterministic"])
def test_a_request_has_the_same_bits_alone(results_of, name):
    assert results_of(name)[0]["is_the_same_alone"]
