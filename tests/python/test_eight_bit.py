"""The binding's 8-bit attention and conversions, against torch."""

import pytest
from device import DEVICE, EMULATED

import attnjit

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.usefixtures("gpu"),
    pytest.mark.skipif(
        not EMULATED
        and torch.cuda.is_available()
        and (torch.version.hip is not None or torch.cuda.get_device_capability() < (8, 9)),
        reason="no NVIDIA GPU with FP8",
    ),
]

E4M3 = torch.float8_e4m3fn


def random(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_attends(out, q, k, v, within):
    exact = torch.nn.functional.scaled_dot_product_attention(
        *(tensor.double().transpose(1, 2) for tensor in (q, k, v)), enable_gqa=True
    ).transpose(1, 2)
    assert (out.double() - exact).norm() / exact.norm() < within


@pytest.mark.parametrize("dtype", [E4M3, torch.float8_e5m2])
def test_every_fp8_pattern_converts_as_in_torch(dtype):
    every = torch.arange(256, device=DEVICE, dtype=torch.uint8).view(dtype)
    wide = attnjit.convert(every, torch.float32)
    torch.testing.assert_close(wide, every.float(), rtol=0, atol=0, equal_nan=True)
    back = attnjit.convert(wide, dtype).view(torch.uint8)
    assert torch.equal(back[wide.isfinite()], every.view(torch.uint8)[wide.isfinite()])


def test_quantize_fits_a_strided_tensor_to_the_range():
    x = random(33, 70).T
    stored, descale = attnjit.quantize(x, E4M3)
    assert attnjit.amax(x) == x.abs().max()
    assert torch.equal(stored.float(), (x.float() / descale).to(E4M3).float())
    assert stored.float().abs().max() == 448
    restored = attnjit.convert(stored, torch.float32, input_descale=descale)
    assert torch.equal(restored, stored.float() * descale)


def test_fp8_attention_takes_a_descale_for_each_batch_and_kv_head():
    q, k, v = (random(2, 300, heads, 128).to(E4M3) for heads in (4, 2, 2))
    scales = {name: torch.rand(2, 2, device=DEVICE) + 0.5 for name in "qkv"}
    out = attnjit.flash_attn_func(q, k, v, **{f"{n}_descale": s for n, s in scales.items()})
    assert out.dtype == torch.bfloat16
    true = [
        tensor.double() * scale.repeat_interleave(tensor.shape[2] // 2, 1)[:, None, :, None]
        for tensor, scale in zip((q, k, v), scales.values(), strict=True)
    ]
    assert_attends(out, *true, within=0.03)


@pytest.mark.usefixtures("hardware")
def test_a_graph_reads_the_descales_as_they_are_at_replay():
    q, k, v = (random(1, 200, 2, 64).to(E4M3) for _ in range(3))
    one, changing = torch.ones((), device=DEVICE), torch.ones((), device=DEVICE)
    scales = {"q_descale": changing, "k_descale": one, "v_descale": one, "out_descale": changing}
    attnjit.flash_attn_func(q, k, v, out_dtype=E4M3, **scales)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attnjit.flash_attn_func(q, k, v, out_dtype=E4M3, **scales)
    changing.fill_(0.125)
    graph.replay()
    assert_attends(out.double() / 8, q.double() / 8, k, v, within=0.05)


@pytest.mark.parametrize("dtype", [E4M3, torch.int8])
def test_a_decode_step_quantises_into_the_cache(dtype):
    q, k, v = random(2, 1, 8, 128), random(2, 500, 2, 128), random(2, 500, 2, 128)
    (k_cache, k_descale), (v_cache, v_descale) = (attnjit.quantize(x, dtype) for x in (k, v))
    whole = k_cache.double() * k_descale, v_cache.double() * v_descale
    for cache in (k_cache, v_cache):
        cache.view(torch.uint8)[:, -1] = 0
    scales = {"k_descale": k_descale, "v_descale": v_descale}
    out = attnjit.flash_attn_with_kvcache(
        q, k_cache, v_cache, k[:, -1:], v[:, -1:], cache_seqlens=499, **scales
    )
    assert torch.equal(k_cache.double() * k_descale, whole[0])
    assert_attends(out, q, *whole, within=0.004)

    slots = torch.tensor([0, 1], device=DEVICE)
    attnjit.append_kv(k[:, -1], v[:, -1], k_cache, v_cache, slots, **scales)
    assert torch.equal(v_cache[0, :2].double() * v_descale, whole[1][:, -1])


def test_a_block_mask_is_derived_from_8_bit_shapes_with_no_descale():
    q = random(1, 256, 2, 64).to(E4M3)
    assert attnjit.derive_block_mask(q, q, causal=True).flatten().tolist()[1:3] == [0, 2]


def test_what_is_missing_or_at_odds_is_named():
    wide = random(1, 8, 2, 64)
    with pytest.raises(attnjit.Error, match="k_descale is missing"):
        attnjit.flash_attn_func(wide, wide.to(E4M3), wide.to(E4M3))
    with pytest.raises(attnjit.Error, match=r"k_descale is 0\.0: pass a positive"):
        attnjit.flash_attn_func(wide, wide.to(E4M3), wide.to(E4M3), k_descale=0.0)
    with pytest.raises(attnjit.Error, match=r"out_dtype is torch\.float8_e4m3fn"):
        attnjit.flash_attn_func(wide, wide, wide, out=torch.empty_like(wide), out_dtype=E4M3)
