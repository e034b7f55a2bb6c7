"""activate(flash_attn=True): transformers' flash implementations, and its continuous batching."""

from unittest.mock import Mock

import pytest
from device import DEVICE, EMULATED
from reference import distance
from tiny_models import TOLERANCE, WORDS, left_padded, real_logits, tiny, transformers

import attnjit
from attnjit import _kvcache

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

VERSIONS = [pytest.param("flash_attention_2", marks=pytest.mark.full), "flash_attention_3"]


@pytest.fixture(autouse=True)
def active(monkeypatch):
    """transformers has looked for FlashAttention already, as in a program that imports it first."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("USE_HUB_KERNELS", "0")
    checks = transformers.utils.import_utils
    if EMULATED:
        monkeypatch.setattr(checks, "is_torch_cuda_available", lambda: True)
    checks.is_flash_attn_2_available(), checks.is_flash_attn_3_available()
    with attnjit.activate(flash_attn=True):
        yield


@pytest.mark.full
@pytest.mark.parametrize("implementation", VERSIONS)
def test_a_padded_batch_with_windows_and_softcap(implementation, launches):
    found = real_logits(tiny("gemma2", implementation).half(), left_padded())
    assert launches["forward"] == 2
    assert distance(found, real_logits(tiny("gemma2", "eager"), left_padded())) < TOLERANCE


@pytest.mark.parametrize("implementation", VERSIONS)
def test_generate_batch(implementation, launches, monkeypatch):
    """Each word must be the best of `eager`, or as good within rounding."""
    pytest.importorskip("transformers", minversion="5.17")
    if EMULATED:  # transformers would refuse the CPU, or decode there without its block table.
        from transformers.generation.continuous_batching import initialization

        monkeypatch.setattr(transformers.PreTrainedModel, "_flash_attn_can_dispatch", Mock())
        (check,) = (name for name in vars(initialization) if name.startswith("ensure_"))
        monkeypatch.setattr(initialization, check, Mock())
    decode = Mock(wraps=_kvcache.attend)
    monkeypatch.setattr(_kvcache, "attend", decode)
    steps, generator = 5, torch.Generator().manual_seed(0)
    prompts = [torch.randint(1, WORDS, (n,), generator=generator).tolist() for n in (70, 3, 29)]
    generation = transformers.GenerationConfig(max_new_tokens=steps, eos_token_id=-1)
    batching = transformers.ContinuousBatchingConfig(
        num_blocks=16, max_batch_tokens=64, max_blocks_per_request=2, use_cuda_graph=not EMULATED
    )
    model, eager = tiny("llama", implementation).half(), tiny("llama", "eager")
    results = model.generate_batch(prompts, generation, batching, progress_bar=False).values()
    assert sorted(result.prompt_ids for result in results) == sorted(prompts)
    assert launches["forward"] > decode.call_count > 0
    for result in results:
        words = torch.tensor([result.prompt_ids + result.generated_tokens], device=DEVICE)
        assert len(result.generated_tokens) == steps
        with torch.no_grad():
            logits = eager(words).logits[0, -steps - 1 : -1]
        assert (logits.max(1).values - logits.gather(1, words[0, -steps:, None])[:, 0]).max() < 0.05
