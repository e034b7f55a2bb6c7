"""The binding's cache writes, masks, mods and merges, against torch in fp64."""

import runpy

import pytest
from device import DEVICE, EMULATED

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


def random(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.float16)


def integers(*values):
    return torch.tensor(values, device=DEVICE, dtype=torch.int32)


def probabilities(q, k, seen, added=0):
    k = k.double().repeat_interleave(q.shape[2] // k.shape[2], 2)
    scores = torch.einsum("bihd,bjhd->bhij", q.double(), k) * q.shape[3] ** -0.5 + added
    return scores.masked_fill(~seen, -torch.inf).softmax(-1).nan_to_num()


def assert_attends(out, q, k, v, seen, added=0):
    v = v.double().repeat_interleave(q.shape[2] // v.shape[2], 2)
    exact = torch.einsum("bhij,bjhd->bihd", probabilities(q, k, seen, added), v)
    assert (out - exact).abs().max() < 4e-3


def rotated(x, angles, interleaved):
    """`angles` is [batch, length, pairs]."""
    pairs = angles.shape[-1]
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = torch.complex(x[..., first].double(), x[..., second].double())
    turned = turned * torch.exp(1j * angles.double())[:, :, None]
    result = x.clone()
    result[..., first], result[..., second] = turned.real.half(), turned.imag.half()
    return result


@pytest.mark.parametrize(("causal", "interleaved"), [(True, True), (False, False)])
def test_kvcache_appends_and_rotates_as_flash_attention_does(causal, interleaved):
    q, k, v = random(2, 3, 4, 64), random(2, 3, 2, 64), random(2, 3, 2, 64)
    k_cache, v_cache = random(3, 200, 2, 64), random(3, 200, 2, 64)
    lengths, places, pads = integers(150, 20), integers(2, 0), integers(7, 0)
    angles = torch.rand(200, 16, device=DEVICE) * 6
    positions = lengths[:, None] + torch.arange(3, device=DEVICE)
    want_k, want_v = k_cache.clone(), v_cache.clone()
    want_k[places[:, None], positions] = rotated(k, angles[positions], interleaved)
    want_v[places[:, None], positions] = v

    out = attnjit.flash_attn_with_kvcache(
        *(q, k_cache, v_cache, k, v, angles.cos(), angles.sin(), lengths, places, pads),
        causal=causal,
        rotary_interleaved=interleaved,
    )
    assert (k_cache - want_k).abs().max() < 4e-3
    assert torch.equal(v_cache, want_v)
    assert lengths.tolist() == [150, 20]
    keys = torch.arange(200, device=DEVICE)
    last = positions if causal else positions[:, -1:]
    seen = (keys >= pads[:, None, None]) & (keys <= last[..., None])
    q = rotated(q, angles[positions if causal else positions[:, :1]], interleaved)
    assert_attends(out, q, k_cache[places], v_cache[places], seen[:, None])


def test_a_chain_in_a_padded_cache_is_rotated_as_plain_tokens_are():
    q, k, v, cache = (
        random(1, 3, 4, 64),
        random(1, 3, 2, 64),
        random(1, 3, 2, 64),
        random(2, 1, 64, 2, 64),
    )
    angles = torch.rand(64, 32, device=DEVICE) * 6
    tables = angles.cos(), angles.sin()
    chain = {
        "tree_mask": integers(1, 3, 7).view(1, 3, 1),
        "tree_positions": integers(20, 21, 22)[None],
    }
    plain, tree = (
        attnjit.flash_attn_with_kvcache(
            q, *cache.clone(), k, v, *tables, 30, cache_leftpad=integers(10), **mask
        )
        for mask in ({"causal": True}, chain)
    )
    assert torch.equal(plain, tree)


def test_kvcache_refuses_what_cannot_fit_by_its_own_names():
    q, cache, table = random(1, 2, 1, 64), random(2, 1, 40, 1, 64), random(16, 32)
    for field, change in {
        "cache_seqlens": {"cache_seqlens": 39},
        "rotary_cos.shape[0]": {"rotary_cos": table, "rotary_sin": table},
        "k.dtype": {"k": q.float()},
        "v_cache.shape[1]": {"v_cache": cache[1, :, :39]},
    }.items():
        given = {"k_cache": cache[0], "v_cache": cache[1], "k": q, "v": q, "cache_seqlens": 20}
        with pytest.raises(attnjit.Error) as caught:
            attnjit.flash_attn_with_kvcache(q, **given | change)
        assert caught.value.field == field


def test_append_kv_fills_slots_and_rotates_q():
    q, k, v = random(3, 4, 64), random(3, 2, 64), random(3, 2, 64)
    k_cache, v_cache = random(4, 16, 2, 64).zero_(), random(4, 16, 2, 64).zero_()
    angles, positions = torch.rand(9, 32, device=DEVICE), torch.tensor([8, 0, 3], device=DEVICE)
    want_q, want_k = (rotated(t[None], angles[positions][None], True)[0] for t in (q, k))
    tables = {"rotary_cos": angles.cos(), "rotary_sin": angles.sin(), "rotary_positions": positions}
    attnjit.append_kv(k, v, k_cache, v_cache, integers(17, -1, 63).long(), q=q, **tables)
    assert (q - want_q).abs().max() < 4e-3
    assert (k_cache.flatten(0, 1)[[17, 63]] - want_k[[0, 2]]).abs().max() < 4e-3
    assert torch.equal(v_cache.flatten(0, 1)[[17, 63]], v[[0, 2]])
    assert v_cache.flatten(0, 1).flatten(1).any(1).sum() == 2


def test_mla_decode_reads_v_from_k():
    q, pool = random(2, 2, 128, 576), random(8, 64, 1, 576)
    table, lengths = integers(*range(7, -1, -1)).view(2, 4), integers(250, 70)
    out = attnjit.flash_attn_with_kvcache(
        q, pool, pool[..., :512], cache_seqlens=lengths, block_table=table, causal=True
    )
    k = pool[table].flatten(1, 2)
    seen = torch.arange(256, device=DEVICE) < (lengths[:, None] + integers(-1, 0))[..., None]
    assert_attends(out, q, k, k[..., :512], seen[:, None])


def test_every_shaped_mask_and_mod_reaches_the_kernel():
    q, k, v = random(1, 32, 4, 64), random(1, 256, 2, 64), random(1, 256, 2, 64)
    shapes = [(32, 256), (4, 32, 256), (32, 32), (2, 4)]
    bits, booleans, tree, cells = (torch.rand(shape, device=DEVICE) < 0.8 for shape in shapes)
    shifts, table = torch.arange(32, device=DEVICE), torch.randn(256, device=DEVICE)
    out = attnjit.flash_attn_func(
        *(q, k, v),
        bit_mask=(bits.view(-1, 8) << shifts[:8]).sum(1).to(torch.uint8),
        bool_mask=booleans[None],
        tree_mask=(tree << shifts).sum(1).int().view(1, 32, 1),
        block_mask=cells[None, None],
        block_mask_size=(16, 64),
        score_mod="return score + weight * table(key);",
        mask_mod="return key % period != 0;",
        mod_inputs={"weight": 0.5, "table": table, "period": 5},
    )
    seen = bits & booleans & cells.repeat_interleave(16, 0).repeat_interleave(64, 1)
    seen[..., -32:] &= tree
    seen[..., ::5] = False
    assert_attends(out, q, k, v, seen, table / 2)


def test_a_wrong_mod_is_blamed_by_its_own_line():
    q = random(1, 8, 1, 64)
    with pytest.raises(attnjit.Error, match="score_mod is wrong at line 2") as caught:
        attnjit.flash_attn_func(q, q, q, score_mod="float x = 1;\nreturn scor * x;")
    # The emulator's compiler quotes only the word.
    assert ("scor" if EMULATED else "return scor * x;") in caught.value.remedy


def test_merged_shards_and_written_probabilities_match():
    q, k, v = random(2, 50, 4, 64), random(2, 300, 2, 64), random(2, 300, 2, 64)
    everything = torch.tensor(True, device=DEVICE)
    shards = zip(k.split(128, 1), v.split(128, 1), strict=True)
    parts = [attnjit.flash_attn_func(q, *kv, return_lse=True) for kv in shards]
    merged, merged_lse = attnjit.merge_states(*zip(*parts, strict=True))
    assert_attends(merged, q, k, v, everything)
    _, lse, nothing = attnjit.flash_attn_func(q, k, v, return_attn_probs=True)
    assert nothing is None
    weights = torch.empty(2, 4, 50, 300, device=DEVICE)
    attnjit.flash_attn_func(q, k, v, probabilities=weights)
    assert (lse - merged_lse).abs().max() < 1e-3
    assert (weights - probabilities(q, k, everything)).abs().max() < 1e-5


def test_the_document_example_keeps_documents_apart(root):
    attend = runpy.run_path(root / "examples/document_mask.py")["document_attention"]
    q, k, v = (random(2, 700, 2, 64) for _ in range(3))
    document = (torch.rand(2, 700, device=DEVICE) < 0.006).cumsum(1).int()
    seen = (document[:, :, None] == document[:, None]).tril()
    assert_attends(attend(q, k, document)(q, k, v), q, k, v, seen[:, None])


def test_the_neighbourhood_example_sees_a_square(root):
    attend = runpy.run_path(root / "examples/neighbourhood_mask.py")["neighbourhood_attention"]
    q, k, v = (random(1, 30, 21, 2, 64) for _ in range(3))

    def along(size):
        places = torch.arange(size, device=DEVICE)
        return (places.clamp(3, size - 4)[:, None] - places).abs() <= 3

    seen = torch.kron(along(30).int(), along(21).int()).bool()
    assert (seen.sum(1) == 49).all()
    out = attend(q, k, v, radius=3)
    assert_attends(*(t.flatten(1, 2) for t in (out, q, k, v)), seen)


def test_q_may_come_as_two_tensors():
    q, k, v = random(2, 3, 4, 64), random(2, 200, 2, 64), random(2, 200, 2, 64)
    rest, rope, lengths = q[..., :48].contiguous(), q[..., 48:], integers(200, 20)
    seen = torch.arange(200, device=DEVICE) < lengths[:, None, None, None]
    out = attnjit.flash_attn_with_kvcache(rest, k, v, cache_seqlens=lengths, q_rope=rope)
    assert_attends(out, q, k, v, seen)

    rest, rope, k_rows, v_rows = (tensor.flatten(0, 1) for tensor in (rest, rope, k, v))
    starts = integers(0, 3, 6), integers(0, 200, 400)
    with torch.autocast(DEVICE, torch.float16):
        out = attnjit.flash_attn_varlen_func(
            rest.float(), k_rows, v_rows, *starts, 3, 200, seqused_k=lengths, q_rope=rope.float()
        )
    assert_attends(out.view_as(q), q, k, v, seen)
