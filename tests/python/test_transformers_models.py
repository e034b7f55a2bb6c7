"""Models that do something unusual with their mask or their flags, and the sweep over all."""

import json
import subprocess
import sys

import device
import pytest
from reference import distance
from tiny_models import (
    TOLERANCE,
    create_causal_mask,
    generated_and_wanted,
    left_padded,
    require_traceable_models,
    tiny,
    torch,
)

import attnjit

pytestmark = pytest.mark.usefixtures("gpu")

SAMPLE = {
    "bridgetower": "equal to eager",  # A layer's is_causal is wrong, and eager never reads it.
    "doge": "equal to eager",  # It computes with its mask, and then hands it on.
    "paligemma": "equal to eager",  # It makes a mask of a mask.
    "bart": "equal to eager",
    "vit": "equal to eager",
    "longformer": "equal to eager, with no call of attnjit",
    "bloom": "equal to eager, with no call of attnjit",
    "gpt_neo": "equal to eager, with no call of attnjit",  # It looks its layer up in a table.
}


def sweep(root, folder, *arguments):
    """The verdict on each model type. The sweep itself fails on a wrong result or a bare error."""
    results = folder / "results.json"
    command = [device.__file__, root / "tools/sweep/sweep.py", "--results", results, *arguments]
    subprocess.run([sys.executable, "-B", *command], check=True)
    return {name: verdict for name, (verdict, _) in json.loads(results.read_text()).items()}


def test_a_sample_of_architectures_gives_eagers_results(root, tmp_path):
    assert sweep(root, tmp_path, "--jobs", "1", *SAMPLE) == SAMPLE


@pytest.mark.full
def test_no_architecture_differs_from_eager_in_silence(root, tmp_path):
    verdicts = sweep(root, tmp_path)
    built = [verdict for verdict in verdicts.values() if verdict != "not buildable"]
    assert built.count("equal to eager") > max(len(built) / 2, 200)
    # By default these run with SDPA. The detectors' `eager` adds a boolean mask to the scores, and
    # RecurrentGemma's differs from its SDPA behind padding.
    as_sdpa = {name for name, verdict in verdicts.items() if "sdpa" in verdict}
    assert as_sdpa <= {"grounding-dino", "mm-grounding-dino", "recurrent_gemma"}


def test_a_model_with_attention_of_its_own_says_so_as_it_loads():
    with pytest.warns(UserWarning, match="attnjit cannot serve Bloom"):
        assert tiny("bloom", "attnjit").config._attn_implementation == "eager"


def test_generation_with_layers_that_share_keys_and_slice_their_mask():
    assert distance(*generated_and_wanted("gemma4_text")) < TOLERANCE


def causal_mask(implementation):
    config = tiny("llama", implementation).config
    real = left_padded()["attention_mask"]
    embeddings = torch.empty(*real.shape, 0, device=device.DEVICE)
    return create_causal_mask(config, embeddings, real)


@pytest.mark.parametrize(
    "use",
    [
        lambda mask: torch.ones(1, device=device.DEVICE) + mask,
        lambda mask: 1 - mask / 2,
        lambda mask: mask[:, :, -1:] != 0,
        lambda mask: torch.cat([mask, mask], -1),
        lambda mask: mask.to(torch.bfloat16).expand(-1, 2, -1, -1),
    ],
)
def test_a_model_that_computes_with_its_mask_sees_eagers(use):
    assert torch.equal(use(causal_mask("attnjit")), use(causal_mask("eager")))


@pytest.mark.parametrize("join", [torch.cat, torch.concat, torch.concatenate, torch.stack])
def test_a_mask_that_is_joined_to_a_boolean_one_is_boolean(join):
    """As T5Gemma 2 joins the masks of its self-attention and its cross-attention."""
    wanted = causal_mask("sdpa")
    found = join([causal_mask("attnjit"), ~wanted], -1)
    assert found.dtype == torch.bool
    assert torch.equal(found, join([wanted, ~wanted], -1))


def test_a_mask_that_is_only_asked_its_form_or_moved_takes_no_memory():
    mask, wanted = causal_mask("attnjit"), causal_mask("eager")
    moved = mask.to(device.DEVICE, non_blocking=True).contiguous()
    assert (moved.shape, moved.dtype, moved.dim()) == (wanted.shape, wanted.dtype, 4)
    assert not torch.is_tensor(moved)
    assert not mask.cached


@torch.no_grad()
def test_a_layer_that_is_compiled_by_itself_takes_the_mask_as_it_is():
    require_traceable_models()
    model, batch = tiny("llama", "attnjit").half(), left_padded()
    batch["attention_mask"] = mask = causal_mask("attnjit")
    wanted = model(**batch, use_cache=False).logits
    model.model.layers[0].compile(fullgraph=True, backend="eager")
    assert torch.equal(model(**batch, use_cache=False).logits, wanted)
    assert "tensor" not in mask.cached


def test_a_change_to_a_mask_in_place_reaches_the_kernel():
    from attnjit._torch.model_attention import attention

    mask = causal_mask("attnjit")
    mask[..., :-1] = -torch.inf
    mask[..., -1] = 0
    q, v = torch.randn(2, 3, 1, mask.shape[2], 64, device=device.DEVICE, dtype=torch.float16)
    assert (
        distance(attention(None, q, q, v, mask)[0], v[:, :, -1:].expand(-1, mask.shape[2], -1, -1))
        < 1e-3
    )


def test_sinks_may_differ_by_token():
    from attnjit._torch.model_attention import attention

    q, k, v = torch.randn(3, 2, 4, 20, 64, device=device.DEVICE, dtype=torch.float16)
    sinks = torch.randn(2, 4, 20, 1, device=device.DEVICE) + 3
    weights = torch.cat([q.float() @ k.float().mT / 8, sinks], -1).softmax(-1)[..., :-1]
    found = attention(None, q, k, v, None, sinks=sinks, is_causal=False)[0]
    assert distance(found.transpose(1, 2), weights @ v.float()) < TOLERANCE


def test_a_refusal_by_the_library_names_attnjit_and_the_layer():
    with pytest.raises(attnjit.Error, match=r"float64.*attnjit's attention for LlamaAttention"):
        tiny("llama", "attnjit").double()(**left_padded())
