"""The keyword `quantize`, and activate() with it, against fp64 on the tensors as they were."""

import pytest
from device import DEVICE, EMULATED
from reference import distance, random

import attnjit

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.usefixtures("gpu"),
    pytest.mark.skipif(
        not EMULATED and torch.cuda.is_available() and torch.cuda.get_device_capability() != (9, 0),
        reason="no Hopper GPU",
    ),
]

sdpa = torch.nn.functional.scaled_dot_product_attention


def qkv(rows=130, keys=200):
    """As [batch, heads, rows, dim]. K has a mean that would take most of its codes' digits."""
    torch.manual_seed(0)
    k = random(1, 2, keys, 32) + 8 * random(1, 2, 1, 32)
    return random(1, 2, rows, 32), k, random(1, 2, keys, 32)


def error(out, *inputs):
    exact = sdpa(*(tensor.double() for tensor in inputs))
    return (out.double() - exact).norm() / exact.norm()


def direct(*inputs, **keywords):
    return attnjit.flash_attn_func(*(tensor.transpose(1, 2) for tensor in inputs), **keywords)


@pytest.mark.parametrize(("dtype", "within"), [("fp8_e4m3", 0.06), ("int8", 0.04)])
def test_the_mean_of_k_costs_no_accuracy_and_stays_in_the_lse(dtype, within):
    q, k, _ = inputs = qkv()
    out, lse = direct(*inputs, quantize=dtype, return_lse=True)
    assert 0.01 < error(out.transpose(1, 2), *inputs) < within
    exact = (q.double() @ k.double().mT / 32**0.5).logsumexp(-1)
    assert exact.std() > 5
    assert (lse - exact).abs().max() < 0.1


def test_gradients_are_refused_before_the_call_runs():
    q, k, v = qkv()
    with pytest.raises(attnjit.Error, match=r"quantize.*no_grad"):
        direct(q.requires_grad_(), k, v, quantize="int8")


@pytest.fixture
def short(monkeypatch, launches):
    """Tests cannot afford the lengths from which activate() quantises."""
    monkeypatch.setattr("attnjit.integrations.pytorch.quantizing.LEAST_LENGTH", 100)
    return launches


@pytest.mark.usefixtures("short")
def test_activate_quantises_until_its_block_ends():
    inputs = qkv()
    wanted = direct(*inputs, quantize="int8").transpose(1, 2)
    attnjit.activate()
    usual, tag = sdpa(*inputs), torch.compiler.config.cache_key_tag
    with attnjit.activate(quantize="int8"):
        assert torch.equal(sdpa(*inputs), wanted)
        assert torch.compiler.config.cache_key_tag != tag
        torch.compiler.reset()
        assert torch.equal(torch.compile(sdpa, backend="aot_eager")(*inputs), wanted)
    assert torch.equal(sdpa(*inputs), usual)
    attnjit.activate(quantize="int8")
    attnjit.deactivate()
    attnjit.activate()
    assert torch.equal(sdpa(*inputs), usual)
    assert torch.compiler.config.cache_key_tag == tag


@pytest.mark.usefixtures("short")
def test_choices_may_end_in_any_order():
    inputs, original = qkv(), torch.compiler.config.cache_key_tag
    attnjit.activate()
    usual = sdpa(*inputs)
    with attnjit.activate(quantize="int8"):
        attnjit.activate(quantize="fp8")
        tag = torch.compiler.config.cache_key_tag
    assert torch.equal(sdpa(*inputs), direct(*inputs, quantize="fp8").transpose(1, 2))
    assert torch.compiler.config.cache_key_tag == tag
    attnjit.deactivate()
    assert torch.compiler.config.cache_key_tag == original
    attnjit.activate()
    assert torch.equal(sdpa(*inputs), usual)


@pytest.mark.skipif(not hasattr(torch.compiler, "is_exporting"), reason="torch is too old")
@pytest.mark.usefixtures("short")
def test_a_program_is_exported_for_lengths_on_both_sides_of_the_bound():
    class Attention(torch.nn.Module):
        def forward(self, q, k, v):
            return sdpa(q, k, v)

    rows = torch.export.Dim("rows", min=8, max=1000)
    with attnjit.activate(quantize="int8"):
        program = torch.export.export(Attention(), qkv(), dynamic_shapes=({2: rows}, None, None))
        for inputs in (qkv(), qkv(rows=20)):
            assert torch.equal(program.module()(*inputs), sdpa(*inputs))


LEFT_IN_16_BITS = {
    "few keys": lambda: sdpa(*qkv(keys=77)),
    "few queries": lambda: sdpa(*qkv(rows=77)),
    "causal, so half as long": lambda: sdpa(*qkv(), is_causal=True),
    "a mask": lambda: sdpa(*qkv(), torch.arange(200, device=DEVICE)[None] < 150),
    "gradients": lambda: sdpa(*(tensor.requires_grad_() for tensor in qkv())),
}


@pytest.mark.parametrize("name", LEFT_IN_16_BITS)
def test_activate_quantises_only_long_inference(name, short):
    with attnjit.activate():
        usual = LEFT_IN_16_BITS[name]()
    with attnjit.activate(quantize="fp8_e4m3", fast_softmax=True):
        assert torch.equal(LEFT_IN_16_BITS[name](), usual)
    assert short["forward"] == 2


def test_a_call_that_cannot_be_quantised_still_runs_on_attnjit(short, reasons):
    inputs = [tensor.float() for tensor in qkv()]
    with attnjit.activate(quantize="int8"):
        assert distance(sdpa(*inputs), sdpa(*(tensor.double() for tensor in inputs))) < 1e-4
    assert short["forward"] == 1
    assert "is not quantised" in reasons[0]


@pytest.mark.parametrize(
    "keywords", [{"quantize": "fp4"}, {"quantize": torch.int8}, {"fast_softmax": True}]
)
def test_a_mistaken_choice_raises_and_switches_nothing(keywords, short):
    with pytest.raises(attnjit.Error) as raised:
        attnjit.activate(**keywords)
    assert raised.value.field in keywords
    sdpa(*qkv())
    assert short["forward"] == 0
