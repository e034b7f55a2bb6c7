"""scaled_dot_product_attention, against torch's own plain one."""

from functools import partial

import pytest
from device import DEVICE
from reference import assert_matches, random

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


def torchs(*args, **keywords):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    # By default it widens 16 bits, and would not show the error of plain attention in them.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    with sdpa_kernel(SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*args, **keywords)


def assert_same(inputs, **keywords):
    ours = partial(attnjit.scaled_dot_product_attention, **keywords)
    theirs = partial(torchs, **keywords)
    assert_matches(ours, theirs, inputs, [torch.randn_like(theirs(*inputs))])


def inputs_led_by(q, k, v):
    return [random(*q, 100, 64), random(*k, 140, 64), random(*v, 140, 64)]


@pytest.mark.parametrize(
    "leads",
    [
        [()] * 3,
        [(3,)] * 3,
        [(2, 4)] * 3,
        [(2, 3, 2)] * 3,
        [(2, 4), (1, 4), (4,)],
        [(2, 4), (2, 1), (2, 1)],
        [(2, 1, 1), (1, 3, 2), (3, 1)],
    ],
)
def test_leading_axes_broadcast_and_causal_is_top_left(leads):
    assert_same(inputs_led_by(*leads), is_causal=True, scale=0.2)


@pytest.mark.parametrize("v_heads", [2, 3])
def test_grouped_heads(v_heads):
    assert_same(inputs_led_by((2, 6), (2, 2), (2, v_heads)), is_causal=True, enable_gqa=True)


@pytest.mark.parametrize("shape", [(100, 140), (2, 1, 1, 1, 140), (3, 2, 100, 140)])
def test_masks_broadcast_and_a_float_one_gets_a_gradient(shape):
    inputs = inputs_led_by(*[(2, 3, 2)] * 3)
    seen = torch.rand(shape, device=DEVICE) < 0.7
    seen[..., 1:2, :] = False  # Where there is such a row, it sees no key.
    assert_same(inputs, attn_mask=seen)
    assert_same([*inputs, random(*shape)])


def test_a_causal_bias_of_torch_is_understood():
    from torch.nn.attention.bias import causal_lower_right

    inputs = inputs_led_by(*[(2, 4)] * 3)
    found = attnjit.scaled_dot_product_attention(*inputs, causal_lower_right(100, 140))
    wanted = attnjit.flash_attn_func(*(t.transpose(1, 2) for t in inputs), causal=True)
    assert torch.equal(found, wanted.transpose(1, 2))


@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize("q_len", [4, 100], ids=["as many rows as heads", "more rows"])
def test_a_call_without_gradients_gives_the_same_bits_and_layout(q_len, contiguous):
    for _ in range(2):  # The second reuses the plan of the first.
        rows_first = [random(2, q_len, 4, 64) for _ in range(3)]
        inputs = [tensor.transpose(1, 2) for tensor in rows_first]
        inputs = [tensor.contiguous() for tensor in inputs] if contiguous else inputs
        views = (tensor.transpose(1, 2) for tensor in inputs)
        wanted = attnjit.flash_attn_func(*views, causal=True, offset=0).transpose(1, 2)
        found = attnjit.scaled_dot_product_attention(*inputs, is_causal=True)
        assert torch.equal(found, wanted)
        assert found.stride() == inputs[0].stride()


def test_dropout_reaches_the_kernel():
    attend = partial(attnjit.scaled_dot_product_attention, *inputs_led_by(*[(2, 4)] * 3))
    assert not torch.equal(attend(dropout_p=0.5), attend(dropout_p=0.5))
    assert not attend(dropout_p=1.0, is_causal=True).any()


@pytest.mark.parametrize(
    ("field", "leads", "mask"),
    [
        ("key.shape[-3]", [(2, 4), (2, 2), (2, 2)], None),
        ("value.shape", [(2, 4), (2, 4), (3, 4)], None),
        ("attn_mask.shape", [(2, 4)] * 3, (3, 1, 100, 140)),
    ],
)
def test_shapes_that_do_not_broadcast_are_named(field, leads, mask):
    with pytest.raises(attnjit.Error) as caught:
        attnjit.scaled_dot_product_attention(*inputs_led_by(*leads), mask and random(*mask))
    assert caught.value.field == field
