"""Gradients of the tensors that a score_mod reads, against torch in fp64."""

from functools import partial

import pytest
from reference import assert_accurate, assert_matches, plain, qkv, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

INDEX = "(head, min(position - key, 99))"
MOD = {
    "causal": True,
    "score_mod": f"return gain(head) * score + table{INDEX};",
    "score_mod_derivative": (
        f"gain.derivative(head) += score; table.derivative{INDEX} += 1; return gain(head);"
    ),
}


def attend(q, k, v, gain, table, **options):
    inputs = {"table": table, "gain": gain}
    return attnjit.flash_attn_func(q, k, v, mod_inputs=inputs, **MOD, **options)


def reference(q, k, v, gain, table):
    def mod(scores, distance):
        return gain[:, None, None] * scores + table[:, distance.clamp(0, 99)]

    return plain(q, k, v, causal=True, mod=mod)


@pytest.fixture
def inputs():
    return [*qkv(), 1 + random(4, dtype=torch.float32) / 8, random(100, 4).T]


@pytest.fixture
def d_out():
    return random(2, 150, 4, 64)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.full)])
def test_autograd_reaches_a_table_and_a_gain(inputs, d_out, compiled):
    function = torch.compile(attend, backend="aot_eager", fullgraph=True) if compiled else attend
    assert_matches(function, reference, inputs, [d_out])


def test_one_input_alone_may_be_learned(inputs, d_out):
    *fixed, table = inputs
    _, found = with_gradients(partial(attend, *fixed), [table], [d_out])
    torch.testing.assert_close(found, with_gradients(attend, inputs, [d_out])[-1])


def test_backward_gives_them_by_name(inputs, d_out):
    q, k, v, gain, table = inputs
    out, lse = attend(*inputs, return_lse=True)
    backward = partial(attnjit.backward, d_out, q, k, v, out, lse, **MOD)
    backward = partial(backward, mod_inputs={"table": table, "gain": gain})
    d = backward(mod_input_gradients=["table", "gain"])
    found = [out, d.q, d.k, d.v, d.mod_inputs["gain"], d.mod_inputs["table"]]
    assert_accurate(found, reference, inputs, [d_out])
    assert backward(deterministic=True).mod_inputs == {}
    for names in ("table", ["absent"], ["gain", "gain"]):
        with pytest.raises(attnjit.Error, match="mod_input_gradients"):
            backward(mod_input_gradients=names)


def test_a_deterministic_call_refuses_them(inputs, d_out):
    with pytest.raises(
        attnjit.Error, match="deterministic is set with a gradient of a mod's input"
    ):
        with_gradients(partial(attend, deterministic=True), inputs, [d_out])


def test_a_table_that_changed_after_the_forward_call_is_noticed(inputs):
    out = attend(inputs[0].requires_grad_(), *inputs[1:])
    inputs[-1].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
