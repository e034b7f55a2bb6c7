"""What an engine passes and asks: its own buffers, its model's dtypes, and queries."""

import pytest
from device import DEVICE
from reference import assert_matches, distance, integers, plain, qkv, random

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, device="meta", dtype=dtype)


def refusal(function, *args, **keywords):
    with pytest.raises(attnjit.Error) as caught:
        function(*args, **keywords)
    return caught.value.field


def decode():
    """It needs a workspace, since its keys are split."""
    return qkv(1, 2100)


def exact(q, k, v):
    return plain(q.double(), k.double(), v.double())


def test_a_query_needs_no_memory():
    pool, lengths = meta(4096, 16, 8, 128), meta(64, dtype=torch.int32)
    serving = {
        "cu_seqlens_q": meta(65, dtype=torch.int32),
        "block_table": meta(64, 512, dtype=torch.int32),
        "sinks": meta(32),
        "causal": True,
    }
    tensors = meta(2048, 32, 128), pool, torch.empty_like(pool)
    hopper = attnjit.query(*tensors, target="sm_90a", max_q=2048, seqused_k=lengths, **serving)
    assert (bool(hopper), hopper.family, hopper.refusal) == (True, "hopper", None)
    assert hopper.workspace_bytes > 0
    flash = {"max_seqlen_q": 2048, "cache_seqlens": lengths}
    assert attnjit.query(*tensors, target="sm_90a", **flash, **serving) == hopper
    assert attnjit.query(*tensors, target="sm_80", **flash, **serving).family == "warp"

    refused = attnjit.query(*tensors, target="sm_90a", backward=True, **flash, **serving)
    assert (bool(refused), refused.family, refused.refusal.field) == (False, None, "block_table")
    assert refusal(attnjit.query, *tensors, casual=True) == "casual"


def test_a_query_sees_what_makes_a_call_slow():
    q = meta(2, 100, 4, 64)
    shifted = meta(q.numel() + 1)[1:].view(q.shape)
    assert attnjit.query(q, q, q, target="sm_90a", dropout_p=0.1, backward=True).family == "hopper"
    aligned, copied = (attnjit.query(each, q, q, target="sm_90a") for each in (q, shifted))
    assert copied.family == "hopper"
    assert copied.workspace_bytes >= aligned.workspace_bytes + 2 * q.numel()
    wide = meta(2, 100, 4, 600)
    assert attnjit.query(wide, wide, wide, target="sm_90a").family == "simt"
    refused = attnjit.query(wide, wide, wide, target="sm_90a", refuse_simt=True)
    assert refused.refusal.field == "head_dim"
    assert attnjit.query(*[q.float()] * 3, target="sm_90a", refuse_simt=True).family == "warp"
    assert refusal(attnjit.flash_attn_func, *qkv(dims=(600, 64)), refuse_simt=True) == "head_dim"


def test_a_call_uses_the_callers_buffers_and_allocates_nothing(monkeypatch):
    q, k, v = decode()
    size = attnjit.query(q, k, v).workspace_bytes
    workspace = torch.zeros(size, device=DEVICE, dtype=torch.uint8)
    out, lse = torch.empty_like(q), random(2, 4, 1, dtype=torch.float32)
    for name in ("new_empty", "new_empty_strided"):
        monkeypatch.setattr(torch.Tensor, name, None)
    monkeypatch.setattr(torch, "empty_like", None)
    results = attnjit.flash_attn_func(
        q, k, v, out=out, lse=lse, workspace=workspace, return_lse=True
    )
    monkeypatch.undo()
    assert results[0] is out
    assert results[1] is lse
    assert workspace.any()
    assert distance(out, exact(q, k, v)[0]) < 5e-3
    assert distance(lse, exact(q, k, v)[1]) < 1e-4


def test_a_workspace_that_cannot_serve_is_refused():
    call = attnjit.flash_attn_func
    assert refusal(call, *decode(), workspace=random(8)) == "workspace"
    assert refusal(call, *decode(), workspace=random(0)) == "workspace"
    assert refusal(call, *decode(), workspace=random(1 << 20)[::2]) == "workspace.strides"


def test_the_callers_buffers_are_written_under_a_tracer_and_refused_under_autograd():
    q, k, v = decode()
    buffers = {"lse": random(2, 4, 1, dtype=torch.float32), "workspace": random(1 << 20).zero_()}

    def step(q):
        return attnjit.flash_attn_func(q, k, v, refuse_simt=True, **buffers)

    out = torch.compile(step, fullgraph=True, backend="aot_eager")(q)
    assert distance(out, exact(q, k, v)[0]) < 5e-3
    assert distance(buffers["lse"], exact(q, k, v)[1]) < 1e-4
    assert buffers["workspace"].any()
    for name, value in {**buffers, "v_descale": 2.0, "out_dtype": torch.float32}.items():
        assert refusal(attnjit.flash_attn_func, q.requires_grad_(), k, v, **{name: value}) == name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sinks_and_their_gradient_have_the_models_dtype(dtype):
    inputs = [*qkv(), random(4, dtype=dtype) + 3]
    assert_matches(
        lambda q, k, v, sinks: attnjit.flash_attn_func(q, k, v, causal=True, sinks=sinks),
        lambda q, k, v, sinks: plain(q, k, v, sinks=sinks, causal=True),
        inputs,
        [random(2, 150, 4, 64)],
    )


def test_fp32_parts_merge_with_no_rounding_between():
    q, k, v = decode()
    halves = slice(0, 1000), slice(1000, None)
    parts = [
        attnjit.flash_attn_func(q, k[:, keys], v[:, keys], out_dtype=torch.float32, return_lse=True)
        for keys in halves
    ]
    out, _ = attnjit.merge_states(*zip(*parts, strict=True))
    assert out.dtype == torch.float32
    assert not torch.equal(parts[0][0], parts[0][0].bfloat16().float())
    assert distance(out, exact(q, k, v)[0]) < 2e-3


def test_descales_apply_to_16_bit_tensors_too():
    q, k, v = decode()
    by_head = torch.tensor([0.5, -2.0], device=DEVICE)
    out = attnjit.flash_attn_func(q, k, v, q_descale=0.25, k_descale=by_head, v_descale=3)
    assert distance(out, exact(q * 0.25, k * by_head[:, None], v.double() * 3)[0]) < 5e-3

    usual, misses = attnjit.flash_attn_func(q, k, v), attnjit.stats()
    assert torch.equal(attnjit.flash_attn_func(q, k, v, k_descale=1.0, v_descale=1.0), usual)
    assert attnjit.stats() == misses
    for wrong in (0.0, 1e-60, -1.0, float("nan"), "1"):
        assert refusal(attnjit.flash_attn_func, q, k, v, k_descale=wrong) == "k_descale"


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
def test_append_kv_divides_by_a_number_and_skips_padding(dtype):
    k = torch.randint(-20, 20, (5, 2, 64), device=DEVICE).bfloat16()
    k_cache, v_cache = torch.zeros(2, 2, 4, 2, 64, device=DEVICE, dtype=dtype)
    half = torch.tensor([0.5], device=DEVICE)
    attnjit.append_kv(k, -k, k_cache, v_cache, integers(6, 1, 3), k_descale=0.25, v_descale=half)
    wanted = k.new_zeros(8, 2, 64)
    wanted[[6, 1, 3]] = k[:3]
    assert torch.equal(k_cache.flatten(0, 1).bfloat16(), 4 * wanted)
    assert torch.equal(v_cache.flatten(0, 1).bfloat16(), -2 * wanted)
    too_many = integers(*range(6))
    descales = {"k_descale": 1, "v_descale": 1}
    assert "slots" in refusal(attnjit.append_kv, k, k, k_cache, v_cache, too_many, **descales)


def test_varlen_takes_num_splits_and_return_softmax_lse():
    q, k, v = (tensor.flatten(0, 1) for tensor in decode())
    call = q, k, v, integers(0, 1, 2), integers(0, 2100, 4200), 1, 2100
    ours = attnjit.flash_attn_varlen_func(*call, batch_invariant=True, return_lse=True)
    theirs = attnjit.flash_attn_varlen_func(*call, num_splits=1, return_softmax_lse=True)
    assert all(torch.equal(a, b) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("in_window", [False, True])
def test_the_tokens_of_an_image_see_each_other(in_window):
    ranges = integers(0, 0, 70, 200, 10, 65, 100, 140, 205, 900, 7, 3).view(2, 3, 2)
    keys = torch.arange(210, device=DEVICE)
    inside = (ranges[..., :1] <= keys) & (keys < ranges[..., 1:])
    together = (inside[:, :, 60:, None] & inside[:, :, None]).any(1, keepdim=True)
    behind = keys[60:, None] - keys
    seen = ((behind >= 0) & (behind <= 30)) | (together & ((behind <= 30) | (not in_window)))
    mask = {"bidirectional_ranges": ranges, "ranges_in_window": in_window, "window_size": (30, 0)}
    assert_matches(
        lambda q, k, v: attnjit.flash_attn_func(q, k, v, **mask),
        lambda q, k, v: plain(q, k, v, bias=torch.where(seen, 0, -torch.inf)),
        qkv(),
        [random(2, 150, 4, 64)],
    )
