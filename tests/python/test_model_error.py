"""tools/bench/model_error.py, and its model of the arithmetic against the kernels."""

import math
import sys
from pathlib import Path

import pytest
from device import DEVICE, EMULATED

torch = pytest.importorskip("torch")
sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench"))

from eight_bit_arithmetic import by_arithmetic, plain_attention, takes_long_loop  # noqa: E402
from eight_bit_modes import MODES, by_kernels  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("gpu"),
    pytest.mark.skipif(
        not EMULATED and torch.cuda.is_available() and torch.cuda.get_device_capability() != (9, 0),
        reason="the model is of Hopper's kernels",
    ),
]

SCALE = 0.125
QUICK = ("e4m3", "e4m3-fast")  # One for each loop that rounds P.


def like_activations(length, heads, kv_heads):
    """The scores are peaked, the first key draws much weight, and K's columns have offsets."""
    q, k, v = (torch.randn(1, length, n, 64, device=DEVICE) for n in (heads, kv_heads, kv_heads))
    q[..., 0], k[:, 0, :, 0] = 3, 12
    k += torch.randn(kv_heads, 64, device=DEVICE)
    return [x.bfloat16() for x in (1.5 * q, k, v)]


def assert_agrees(mode, q, k, v):
    """The two must round alike. Errors that were only of one size would be 1.4 of it apart."""
    exact = plain_attention(q.double(), k.double(), v.double(), SCALE)
    real, modelled = (way(mode, q, k, v, SCALE).double() for way in (by_kernels, by_arithmetic))
    # The first allowance is for a 16-bit P, and the second for a card's short FP8 sums.
    allowed = 2**-8 * exact.norm() + (0 if EMULATED else 0.25 * (real - exact).norm())
    assert (real - modelled).norm() < allowed


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in MODES]
)
def test_the_model_rounds_as_the_kernels_do(name):
    mode = MODES[name]
    length, heads, kv_heads = (1100, 3, 1) if mode.fast_softmax else (300, 4, 2)
    assert_agrees(mode, *like_activations(length, heads, kv_heads))


@pytest.mark.full
@pytest.mark.parametrize("name", ["e4m3", "int8-blocks"])
def test_the_model_knows_the_blocks_of_long_sequences(name):
    assert_agrees(MODES[name], *like_activations(1024, 1, 1))


@pytest.mark.parametrize("length", [pytest.param(2047, marks=pytest.mark.full), 2048])
def test_the_model_knows_where_int8_takes_the_long_loop(length):
    assert_agrees(MODES["int8-blocks"], *like_activations(length, 2, 1))


@pytest.mark.full
@pytest.mark.parametrize(("length", "group"), [(1022, 3), (1024, 3), (511, 8), (512, 8), (640, 5)])
def test_the_model_knows_where_fast_softmax_takes_effect(length, group):
    qkv = like_activations(length, group, 1)
    usual, fast = (by_kernels(MODES[name], *qkv, SCALE) for name in ("e4m3", "e4m3-fast"))
    assert torch.equal(usual, fast) != takes_long_loop(MODES["e4m3-fast"], length, group)
    assert_agrees(MODES["e4m3-fast"], *qkv)


def tiny_model(kind, **options):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(
        kind, initializer_range=0.1, **sizes, **heads, **options
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).requires_grad_(False)


@pytest.mark.full
def test_loss_and_divergence_are_those_of_transformers_and_torch():
    model, window = tiny_model("llama"), torch.randint(50, (200,), device=DEVICE)
    import model_error as tool

    exact, own = (
        list(tool.log_probabilities(model, tool.final_states(model, window, attention)))
        for attention in (plain_attention, tool.in_mode("e5m2", "kernels"))
    )
    loss = float(model(window[None], labels=window[None]).loss)
    assert tool.loss_and_divergence(window, exact, exact) == pytest.approx((loss, 0), rel=1e-5)
    divergence = torch.nn.functional.kl_div(
        torch.cat(own), torch.cat(exact), reduction="batchmean", log_target=True
    )
    assert 0 < divergence < math.inf
    assert tool.loss_and_divergence(window, own, exact)[1] == pytest.approx(float(divergence), 1e-3)


@pytest.mark.full
def test_a_model_with_another_mask_is_refused():
    model = tiny_model("mistral", sliding_window=16)
    import model_error as tool

    with pytest.raises(SystemExit, match="plain causal attention"):
        tool.activations(model, torch.randint(50, (100,), device=DEVICE))
