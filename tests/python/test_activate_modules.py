"""activate(): torch's modules, and varlen_attn."""

import copy

import pytest
from device import DEVICE, EMULATED
from reference import assert_accurate, distance, integers, plain, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

LENGTH = 72
needs_get_kernel = pytest.mark.skipif(
    not hasattr(torch.library, "get_kernel"), reason="this torch cannot lend its fast path"
)


def with_twin(module):
    """The module in bf16, and the same weights in fp64."""
    module = module.to(DEVICE, torch.bfloat16)
    return module, copy.deepcopy(module).double()


def padding():
    return torch.arange(LENGTH, device=DEVICE) >= integers(LENGTH, 20, 45)[:, None]


def later():
    return torch.ones(LENGTH, LENGTH, device=DEVICE, dtype=torch.bool).triu(1)


MASKS = {
    "none": dict,
    "padding": lambda: {"key_padding_mask": padding()},
    "causal": lambda: {"attn_mask": later()},
    "both": lambda: {"key_padding_mask": padding(), "attn_mask": later()},
}


@needs_get_kernel
@pytest.mark.parametrize("masks", MASKS)
@torch.no_grad()
def test_the_fast_path_of_multihead_attention(masks, launches):
    module, twin = with_twin(torch.nn.MultiheadAttention(128, 2, batch_first=True).eval())
    x, keywords = random(3, LENGTH, 128) * 2, {"need_weights": False, **MASKS[masks]()}
    wanted, _ = twin(*[x.double()] * 3, **keywords)
    with attnjit.activate():
        found, weights = module(x, x, x, **keywords)
    assert weights is None
    assert distance(found, wanted) < 0.02
    assert launches["forward"] == 1


@needs_get_kernel
@pytest.mark.parametrize("captures", [False, True])
@torch.no_grad()
def test_a_small_call_of_the_fast_path_is_taken_only_in_a_graph(captures, launches, monkeypatch):
    monkeypatch.setattr("attnjit.integrations.pytorch.rule.LEAST_FLOPS", 2**34)
    monkeypatch.setattr("attnjit._gpu.is_capturing", lambda: captures)
    module, _ = with_twin(torch.nn.MultiheadAttention(128, 2, batch_first=True).eval())
    x = random(3, LENGTH, 128)
    with attnjit.activate():
        module(x, x, x, need_weights=False)
    assert launches["forward"] == captures


@needs_get_kernel
@torch.no_grad()
def test_weights_come_from_torch(launches, reasons):
    module, _ = with_twin(torch.nn.MultiheadAttention(128, 2, batch_first=True).eval())
    x = random(3, LENGTH, 128)
    wanted = module(x, x, x)
    with attnjit.activate():
        assert all(map(torch.equal, module(x, x, x), wanted))
    assert launches["forward"] == 0
    assert "need_weights is True" in reasons[0]


@needs_get_kernel
@pytest.mark.filterwarnings("ignore:.*nested tensors")
@torch.inference_mode()
def test_an_encoder_that_packs_its_padded_batch(launches):
    layer = torch.nn.TransformerEncoderLayer(128, 2, 64, batch_first=True)
    module, twin = with_twin(torch.nn.TransformerEncoder(layer, 2).eval())
    x = random(3, LENGTH, 128) * 3
    wanted = twin(x.double(), src_key_padding_mask=padding())
    with attnjit.activate():
        found = module(x, src_key_padding_mask=padding())
    assert not found[padding()].any()  # Only the packed form gives zeros.
    assert distance(found, wanted) < 0.02
    assert launches["forward"] == 2


@pytest.mark.full
def test_a_transformer_trains(launches):
    module, twin = with_twin(torch.nn.Transformer(128, 2, 1, 1, 64, 0, "gelu", batch_first=True))
    inputs, upstream = [random(3, LENGTH, 128) * 2 for _ in range(2)], [random(3, LENGTH, 128)]
    masks = {"tgt_mask": later(), "memory_key_padding_mask": padding()}
    wanted = with_gradients(lambda *x: twin(*x, **masks), [x.double() for x in inputs], upstream)
    with attnjit.activate():
        found = with_gradients(lambda *x: module(*x, **masks), inputs, upstream)
    assert max(map(distance, found, wanted)) < 0.04
    assert launches == {"forward": 3, "backward": 3}


@pytest.mark.parametrize("active", ["both", "forward", "backward"])
@pytest.mark.parametrize("left", [None, 9])
def test_varlen_attn_with_either_pass_on_attnjit(active, left, launches):
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    if EMULATED and active != "both":
        pytest.skip("torch's own varlen_attn needs a GPU")
    # The first sequence has more queries than keys, so some see no key.
    q_starts, k_starts = (0, 50, 130), (0, 40, 150)
    inputs, upstream = (
        [random(130, 2, 64), random(150, 2, 64), random(150, 2, 64)],
        random(130, 2, 64),
    )

    def each_sequence(q, k, v):
        parts = zip(q.split([50, 80]), k.split([40, 110]), v.split([40, 110]), strict=True)
        outs = (plain(*(x[None] for x in part), causal=True, left=left)[0][0] for part in parts)
        return torch.cat(list(outs))

    def attend(*inputs):
        if active != "backward":
            attnjit.activate()
        lengths = integers(*q_starts), integers(*k_starts), 80, 110
        out = varlen.varlen_attn(*inputs, *lengths, window_size=(left or -1, 0))
        (attnjit.deactivate if active == "forward" else attnjit.activate)()
        return out

    assert_accurate(with_gradients(attend, inputs, [upstream]), each_sequence, inputs, [upstream])
    assert launches["forward"] == (active != "backward")
    assert launches["backward"] == (active != "forward")


def test_varlen_attn_over_pages_into_a_given_output(launches):
    varlen = pytest.importorskip("torch.nn.attention.varlen")
    if not hasattr(varlen, "varlen_attn_out"):
        pytest.skip("this torch's varlen_attn takes no pages")
    q, k, v = random(5, 4, 64), random(4, 16, 2, 64), random(4, 16, 2, 64)
    table, out = integers(3, 1)[None], torch.full_like(q, torch.nan)
    keywords = {"enable_gqa": True, "seqused_k": integers(25), "block_table": table}
    with attnjit.activate():
        varlen.varlen_attn_out(out, q, k, v, integers(0, 5), None, 5, 25, **keywords)
    keys = (pool[table].flatten(1, 2)[:, :25].double() for pool in (k, v))
    assert distance(out, plain(q[None].double(), *keys)[0][0]) < 0.01
    assert launches["forward"] == 1
