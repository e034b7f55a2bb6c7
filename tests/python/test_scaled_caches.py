"""Caches with scales, in the pools of the engines. torch decodes their bytes independently."""

import pytest
from device import DEVICE

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

E4M3 = torch.float8_e4m3fn
PAGES, PAGE, HEADS, DIM, KEYS = 4, 16, 2, 64, 53


def random(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def poisoned(*shape):
    return torch.full(shape, 255, device=DEVICE, dtype=torch.uint8)


def distance(result, exact):
    return float((result.double() - exact.double()).norm() / exact.double().norm())


def times(codes, scales):
    groups = codes.float().unflatten(-1, (scales.shape[-1], -1))
    return (groups * scales.float()[..., None]).flatten(-2)


def from_nvfp4(rows, scales):
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=DEVICE)
    nibbles = torch.stack((rows % 16, rows // 16), -1).flatten(-2).long()
    return times(torch.cat((magnitudes, -magnitudes))[nibbles], scales.view(E4M3))


def from_mla(pool):
    record = pool.shape[-1]
    rows, scales = pool[..., :512], pool[..., 512:528]
    if record == 584:
        page = pool.flatten(1)
        rows = page[:, : PAGE * 576].unflatten(1, (PAGE, 1, 576))
        scales = page[:, PAGE * 576 :].unflatten(1, (PAGE, 1, 8))
        assert not scales.flatten(0, 1)[:KEYS, :, 7].any()
        codes = times(rows[..., :448].view(E4M3), 2.0 ** (scales[..., :7].float() - 127))
        return torch.cat((codes, rows[..., 448:].view(torch.bfloat16).float()), -1)
    if record == 528:
        return times(rows.view(E4M3), 2.0 ** (scales.float() - 127))
    codes = times(rows.view(E4M3), scales.view(torch.float32))
    return torch.cat((codes, pool[..., 528:].view(torch.bfloat16).float()), -1)


def vllm_token_pool():
    """Each head of each token is K, its scale, V and its scale."""
    pool = poisoned(PAGES, HEADS, PAGE, 2, DIM + 4).transpose(1, 2)
    rows, scales = pool[..., :DIM].view(torch.int8), pool[..., DIM:].view(torch.float32)[..., 0]
    return rows.unbind(3), scales.unbind(3)


def vllm_nvfp4_pool():
    """Each page is K, its scales, V and its scales."""
    pool = poisoned(PAGES, 2, HEADS * PAGE * (DIM // 2 + DIM // 16))
    parts = pool.tensor_split([HEADS * PAGE * DIM // 2], -1)
    return [part.unflatten(-1, (HEADS, PAGE, -1)).transpose(2, 3).unbind(1) for part in parts]


def slots(first=0):
    return torch.arange(first, KEYS, device=DEVICE)


def paging(keys=KEYS):
    table = torch.arange(PAGES, device=DEVICE, dtype=torch.int32)[None]
    return {"block_table": table, "cache_seqlens": keys}


def assert_attends(out, q, k, v):
    k, v = (pool.flatten(0, 1)[None, :KEYS] for pool in (k, v))
    exact = torch.nn.functional.scaled_dot_product_attention(
        *(tensor.double().transpose(1, 2) for tensor in (q, k, v)), enable_gqa=True
    )
    assert distance(out, exact.transpose(1, 2)) < 0.005


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_token_scales_lie_between_the_rows_of_a_pool():
    caches, scales = vllm_token_pool()
    stored = {"kv_format": "token_scales", "k_scales": scales[0], "v_scales": scales[1]}
    q, k, v = random(1, 1, 4, DIM), random(KEYS, HEADS, DIM), random(KEYS, HEADS, DIM)
    attnjit.append_kv(k[:-1], v[:-1], *caches, slots()[:-1], **stored)
    last = k[None, -1:], v[None, -1:]
    out = attnjit.flash_attn_with_kvcache(q, *caches, *last, **paging(KEYS - 1), **stored)
    for new, cache, scale in zip((k, v), caches, scales, strict=True):
        wanted = (new.double().abs().amax(-1) / 127).float()
        assert torch.equal(scale.flatten(0, 1)[:KEYS], wanted)
        assert torch.equal(cache.flatten(0, 1)[:KEYS], (new / wanted[..., None]).round().char())
    assert_attends(out, q, *(times(c, s[..., None]) for c, s in zip(caches, scales, strict=True)))


def test_nvfp4_has_two_columns_in_a_byte_and_a_scale_for_the_tensor():
    caches, scales = vllm_nvfp4_pool()
    stored = {"kv_format": "nvfp4", "k_scales": scales[0], "v_scales": scales[1]}
    stored |= {"k_descale": 0.01, "v_descale": 0.01}
    q, k, v = random(1, 2, 4, DIM), random(KEYS, HEADS, DIM), random(KEYS, HEADS, DIM)
    attnjit.append_kv(k, v, *caches, slots(), **stored)
    decoded = [0.01 * from_nvfp4(*pair) for pair in zip(caches, scales, strict=True)]
    for new, pool in zip((k, v), decoded, strict=True):
        assert distance(pool.flatten(0, 1)[:KEYS], new) < 0.11
    assert_attends(attnjit.flash_attn_with_kvcache(q, *caches, **paging(), **stored), q, *decoded)


@pytest.mark.parametrize("record", [656, 584, 528])
def test_mla_rows_are_written_as_the_engines_read_them(record):
    pool, k = poisoned(PAGES, PAGE, 1, record), random(KEYS, 1, 576 if record == 656 else 512)
    attnjit.append_kv(k, None, pool, None, slots(), kv_format=f"mla_{record}")
    assert distance(from_mla(pool).flatten(0, 1)[:KEYS], k) < 0.03
    assert (pool[3, KEYS % PAGE + 1] == 255).all()


def test_mla_rows_are_both_k_and_v():
    pool, q = poisoned(PAGES, PAGE, 1, 584), random(1, 1, 4, 512)
    attnjit.append_kv(random(KEYS, 1, 512), None, pool, None, slots(), kv_format="mla_584")
    out = attnjit.flash_attn_with_kvcache(q, pool, pool[..., :512], **paging(), kv_format="mla_584")
    assert_attends(out, q, from_mla(pool), from_mla(pool))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kv_format": "nvpf4"}, "kv_format.*nvfp4"),
        ({"kv_format": 4}, "kv_format.*its name"),
        ({"kv_format": None}, "kv_format.*missing.*k_scales"),
        ({"v_scales": None}, "v_scales.*missing.*4 bytes"),
        ({"kv_format": "token_scales"}, "k.dtype.*uint8.*int8"),
        ({"kv_format": "mla_656", "k_scales": None}, r"k.shape\[3\].*656"),
    ],
)
def test_a_wrong_description_of_a_cache_is_refused_by_name(changes, message):
    caches, scales = vllm_nvfp4_pool()
    stored = {"kv_format": "nvfp4", "k_scales": scales[0], "v_scales": scales[1]}
    support = attnjit.query(random(PAGES, 1, 4, DIM), *caches, **stored | changes)
    with pytest.raises(attnjit.Error, match=message):
        raise support.refusal
