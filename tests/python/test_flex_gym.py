"""flex_attention on every mask and score mod of the attn-gym package, against fp64."""

import os
import sys
from pathlib import Path

import pytest
from device import DEVICE
from flex_reference import assert_matches
from reference import distance

import attnjit

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build"))
sys.path += [str(ROOT / "tools/bench"), str(BUILD / "engines/attn_gym")]
torch = pytest.importorskip("torch", minversion="2.11")  # attn-gym needs a recent one.
pytest.importorskip("attn_gym")
gym_cases = pytest.importorskip("gym_cases")
pytestmark = pytest.mark.usefixtures("gpu")

SIZE = gym_cases.Size(batch=2, heads=2, length=256, dim=64, device=DEVICE)
QUICK = ("documents", "NATTEN")
ALL = [pytest.param(n, marks=[] if n in QUICK else pytest.mark.full) for n in gym_cases.CASES]


@pytest.mark.parametrize("name", ALL)
def test_the_output_and_all_gradients_are_right(name):
    mods = gym_cases.CASES[name](SIZE)
    assert_matches(gym_cases.inputs(SIZE, mods), *mods[:2], learned=mods.learned)


@pytest.mark.full
@pytest.mark.usefixtures("hardware")
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", list(gym_cases.CASES))
def test_flexattention_agrees(name):
    from torch.nn.attention.flex_attention import flex_attention

    torch._dynamo.reset()
    mods = gym_cases.CASES[name](SIZE)
    if name == "VSA":
        pytest.skip("without torch.compile, FlexAttention ignores the lists of blocks")
    if name == "approximate softcap":
        pytest.skip("without torch.compile, FlexAttention cannot run its autograd.Function")
    if name.startswith("MLA"):  # FlexAttention has no gradient for a captured vector.
        for tensor in mods.learned:
            tensor.requires_grad_(False)
        mods = mods._replace(learned=[])
    inputs = [x.requires_grad_() for x in gym_cases.inputs(SIZE, mods)]
    d_out, results = torch.randn_like(inputs[0]), []
    for attend in (attnjit.flex_attention, flex_attention):
        out = attend(*inputs, *mods[:2])
        leaves = [*inputs, *mods.learned]
        results.append([out.detach(), *torch.autograd.grad(out, leaves, d_out)])
    assert max(map(distance, *results)) < 0.03


@pytest.mark.full
@pytest.mark.parametrize("name", list(gym_cases.CASES))
def test_a_mask_is_right_as_a_mod_in_the_kernel_too(name):
    with torch.inference_mode():  # Its BlockMask is not surveyed.
        block_mask = gym_cases.CASES[name](SIZE).block_mask
        if block_mask is None:
            pytest.skip("it has no mask")
        inputs = gym_cases.inputs(SIZE, gym_cases.Mods(None, block_mask))
        assert_matches(inputs, None, block_mask, backward=False)
