"""The torch operators, and tracing through each public function."""

from functools import partial
from unittest.mock import Mock

import pytest
from device import DEVICE
from gpu_fixtures import fails_before_torch_2_7
from reference import integers, qkv, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(autouse=True)
def forget_traces():
    torch.compiler.reset()


def test_opcheck_passes_on_every_operator():
    from attnjit._torch.packing import flatten
    from attnjit._torch.rules import OPERATORS

    q, k, v = qkv(20, 30)
    call = {"q": q, "k": k, "v": v, "causal": True, "window_size": (-1, -1), "deterministic": True}
    out, lse = attnjit.flash_attn_func(**call, return_lse=True)
    results = {"out": out, "lse": lse}
    parts = {"outs": (out * 2, out * 3), "lses": (lse + 1, lse - 1)}
    rows = {"k": k[0, :2].clone(), "v": v[0, :2].clone(), "slots": integers(3, 40)}
    mask = {"q": q, "k": k, "causal": True}
    calls = {
        "attention": call | {name: call[name].clone().requires_grad_() for name in "qkv"},
        "attention_into": call | results,
        "attention_backward": call | results | {"d_out": out * 2, "d_lse": lse * 2, "wanted": ""},
        "append_kv": {**rows, "k_cache": k, "v_cache": v, "rotary_interleaved": False},
        "merge_states": parts,
        "merge_states_into": parts | results,
        "convert": {"input": q, "dtype": torch.int8, "derive_descale": True},
        "convert_into": {"input": q, "output": q.float()},
        "derive_block_mask": mask,
        "derive_block_mask_into": {**mask, "block_mask": attnjit.derive_block_mask(**mask)},
    }
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    checks.append("test_aot_dispatch_static")
    for operator in OPERATORS:
        sample = operator.pack(flatten(calls[operator.name]))
        outcomes = torch.library.opcheck(operator.overload, sample, test_utils=checks)
        assert set(outcomes.values()) == {"SUCCESS"}


def ragged(q, k, v):
    starts = [torch.arange(3, device=DEVICE, dtype=torch.int32) * t.shape[1] for t in (q, k)]
    flat = [tensor.flatten(0, 1) for tensor in (q, torch.stack([k, v], 2))]
    lengths = q.shape[1], k.shape[1]
    out = attnjit.flash_attn_varlen_kvpacked_func(
        *flat, *starts, *lengths, causal=True, deterministic=True
    )
    return out.view(q.shape)


def as_torch_does(q, k, v):
    heads_first = (tensor.transpose(1, 2) for tensor in (q, k, v))
    out = attnjit.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True)
    return out.transpose(1, 2)


def with_a_mod(q, k, v):
    return attnjit.flash_attn_func(
        *(q, k, v),
        causal=True,
        score_mod="return gain * tanhf(score);",
        score_mod_derivative="const float t = tanhf(score); return gain * (1 - t * t);",
        mod_inputs={"gain": 3.0},
    )


@pytest.mark.parametrize(
    "function",
    [ragged, as_torch_does, with_a_mod, partial(attnjit.flash_attn_func, dropout_p=0.3)],
)
def test_one_graph_serves_every_length_with_gradients(function):
    from torch._dynamo.testing import CompileCounterWithBackend

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, backend=counter)
    for q_len, kv_len in [(150, 210), (170, 230), (190, 250)]:
        inputs, upstream = qkv(q_len, kv_len), [random(2, q_len, 4, 64)]
        results = []
        for attend in (compiled, function):
            torch.manual_seed(1)
            results.append(with_gradients(attend, inputs, upstream))
        torch.testing.assert_close(*results, rtol=0.02, atol=0.01)
    assert counter.frame_count == 2  # For the first lengths, and for any.


@pytest.mark.parametrize(
    "options",
    [
        lambda side: {"window_size": (5, side)},
        lambda side: {"window_size": torch.stack([side, side * 0])},
        lambda side: {"softmax_scale": side / 10, "window_size": [-2, 2**31 - 1], "softcap": -1},
    ],
    ids=["one side", "both sides", "scale"],
)
def test_a_compiled_call_reads_options_in_tensors_as_it_runs(options):
    def attend(side):
        return attnjit.flash_attn_func(*inputs, **options(side))

    inputs, compiled = qkv(20, 30), torch.compile(attend, fullgraph=True, backend="aot_eager")
    sides = torch.tensor(1), torch.tensor(3)
    assert all(torch.equal(compiled(side), attend(side)) for side in sides)
    assert not torch.equal(*map(attend, sides))


@pytest.mark.full
def test_inductor_compiles_a_step_of_training():
    def block(q, k, v):
        return attnjit.flash_attn_func(q * 2, k, v, causal=True, deterministic=True) * 2

    inputs, upstream = qkv(20, 30), [random(2, 20, 4, 64)]
    found = with_gradients(torch.compile(block, fullgraph=True), inputs, upstream)
    assert all(map(torch.equal, found, with_gradients(block, inputs, upstream)))


def test_a_compiled_decode_step_writes_the_cache():
    def step(q, cache, k, v, lengths):
        return attnjit.flash_attn_with_kvcache(
            q, cache[0], cache[1], k, v, cache_seqlens=lengths, return_softmax_lse=True
        )

    (q, k, v), cache = qkv(1, 1), random(2, 2, 100, 2, 64)
    for lengths in (integers(70, 20), 99):
        caches = cache.clone(), cache.clone()
        found = torch.compile(step, fullgraph=True, backend="aot_eager")(
            q, caches[0], k, v, lengths
        )
        assert all(map(torch.equal, found, step(q, caches[1], k, v, lengths)))
        assert torch.equal(*caches)
        assert not torch.equal(caches[0], cache)


def test_backward_by_itself_compiles():
    q, k, v = qkv()
    out, lse = attnjit.flash_attn_func(q, k, v, causal=True, return_lse=True)

    def gradients(d_out):
        return attnjit.backward(d_out, q, k, v, out, lse, causal=True, deterministic=True)

    d_out = torch.randn_like(out)
    found = torch.compile(gradients, fullgraph=True, backend="aot_eager")(d_out)
    wanted = gradients(d_out)
    assert all(torch.equal(getattr(found, name), getattr(wanted, name)) for name in "qkv")


def merging(q, k, v):
    lses = [part[..., 0].transpose(1, 2).float() for part in (k, v)]
    into = torch.empty_like(k, dtype=torch.float32)
    attnjit.merge_states([k, v], lses, out=into)
    attnjit.merge_states([q, q * 2], [q[..., 0].transpose(1, 2).float()] * 2, out=q)
    return *attnjit.merge_states([k * 2, v], lses), into, q


def converting(q, k, v):
    codes, descale = attnjit.quantize(q.transpose(1, 2), torch.int8)
    back = attnjit.convert(codes, torch.float32, input_descale=descale)
    into = torch.empty_like(k, dtype=torch.int8)
    return back, attnjit.amax(v), attnjit.quantize(k, torch.int8, out=into)[1], into


def appending(q, k, v):
    angles = torch.arange(64, device=DEVICE).view(2, 32)
    rotary = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "q": q[0, :2]}
    new = q[1, :2, :2].clone(), q[1, :2, 2:].clone()
    attnjit.append_kv(*new, k, v, integers(3, 31), **rotary, rotary_positions=integers(1, 0))
    return q, k, v


def skipping_blocks(q, k, v):
    blocks = attnjit.derive_block_mask(q, k, causal=True, block_mask_size=(8, 8))
    again = torch.empty_like(blocks)
    attnjit.derive_block_mask(q, v, window_size=(3, 3), block_mask=again, block_mask_size=(8, 8))
    return blocks, again


def decoding(q, k, v):
    new = q[:, :1, :2], q[:, :1, 2:]
    return attnjit.flash_attn_with_kvcache(q[:, :1], k, v, *new, cache_seqlens=q.shape[1]), k, v


@pytest.fixture
def sizes_from_data():
    """Later torches imply these with fullgraph."""
    options = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(options):
        yield


@pytest.mark.usefixtures("sizes_from_data")
@pytest.mark.parametrize("function", [merging, converting, appending, skipping_blocks, decoding])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_one_graph_serves_every_length_beside_attention(function, backend, request):
    from torch._dynamo.testing import CompileCounterWithBackend

    if (function, backend) == (decoding, "inductor"):
        request.applymarker(fails_before_torch_2_7("it takes torch.full's value for a constant"))
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, fullgraph=True, backend=counter)
    for q_len, kv_len in [(20, 30), (23, 35), (25, 41)]:
        inputs = qkv(q_len, kv_len)
        found = compiled(*(tensor.clone() for tensor in inputs))
        torch.testing.assert_close(found, function(*inputs))
    assert counter.frame_count == 2


@pytest.mark.usefixtures("sizes_from_data")
@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.clone], ids=["number", "tensor"])
def test_lengths_may_be_computed_in_the_graph(read):
    def attend(starts):
        longest = read(starts.diff().max())
        rows = (tensor.flatten(0, 1) for tensor in (q, k, v))
        ragged = attnjit.flash_attn_varlen_func(
            *rows, starts, starts, longest, longest, causal=True
        )
        length = starts[1].item()
        return ragged, attnjit.flash_attn_with_kvcache(q[:, :1], k, v, cache_seqlens=length)

    q, k, v = qkv(20, 20)
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    for starts in (integers(0, 15, 40), integers(0, 7, 40)):
        assert all(map(torch.equal, compiled(starts), attend(starts)))


@pytest.mark.full
def test_compiled_autograd_takes_the_backward_pass_of_an_eager_call():
    from torch._dynamo import compiled_autograd

    attend = partial(attnjit.flash_attn_func, causal=True, deterministic=True)
    inputs, upstream = qkv(20, 30), [random(2, 20, 4, 64)]
    with compiled_autograd._enable(partial(torch.compile, backend="aot_eager", fullgraph=True)):
        found = with_gradients(attend, inputs, upstream)
    assert all(map(torch.equal, found, with_gradients(attend, inputs, upstream)))


def test_fake_tensors_get_shapes_with_no_launch():
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        out, lse = attnjit.flash_attn_func(*qkv(dims=(192, 128)), return_lse=True)
    assert (out.shape, lse.shape) == ((2, 150, 4, 128), (2, 4, 150))


def test_a_selective_checkpoint_may_keep_the_result(monkeypatch):
    from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

    attend = partial(attnjit.flash_attn_func, causal=True, deterministic=True)
    inputs, upstream = qkv(), [random(2, 150, 4, 64)]
    wanted = with_gradients(attend, inputs, upstream)
    kept = partial(create_selective_checkpoint_contexts, [torch.ops.attnjit.attention.default])
    spies = {name: Mock(wraps=getattr(attnjit._abi, name)) for name in ("forward", "backward")}
    for name, spy in spies.items():
        monkeypatch.setattr(attnjit._abi, name, spy)
    found = with_gradients(
        partial(checkpoint, attend, use_reentrant=False, context_fn=kept), inputs, upstream
    )
    assert all(map(torch.equal, found, wanted))
    assert spies["forward"].call_count == spies["backward"].call_count == 1
