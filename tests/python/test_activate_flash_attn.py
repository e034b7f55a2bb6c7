"""activate(flash_attn=True): FlashAttention's modules, and FlashAttention 3's arguments."""

import importlib
import importlib.metadata
import importlib.util
import sys
from functools import partial

import pytest
from device import DEVICE
from reference import assert_matches, distance, integers, plain, qkv, random

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def load():
    with attnjit.activate(flash_attn=True):
        yield importlib.import_module


@pytest.fixture
def v3(load):
    return load("flash_attn_interface")


def exact(*inputs, **keywords):
    return plain(*(tensor.double() for tensor in inputs), **keywords)


def test_the_packages_are_there_only_while_it_is_active():
    def versions():
        distributions = importlib.metadata.distributions()
        return {each.version for each in distributions if each.version.endswith("+attnjit")}

    with attnjit.activate():
        with attnjit.activate(flash_attn=True):
            from flash_attn import __version__
            from flash_attn_3.flash_attn_interface import flash_attn_func

            assert flash_attn_func.__module__.startswith("attnjit.")
            assert importlib.metadata.version("flash-attn") == __version__
            assert len(versions()) == 2
        assert not versions()
        assert "flash_attn_3" not in sys.modules
        assert getattr(importlib.util.find_spec("flash_attn_3"), "origin", None) != "attnjit"


def test_a_real_package_keeps_its_other_modules_and_comes_back(tmp_path, monkeypatch):
    (tmp_path / "flash_attn").mkdir()
    for name in ("__init__", "losses"):
        (tmp_path / f"flash_attn/{name}.py").write_text("REAL = True")
    monkeypatch.syspath_prepend(tmp_path)
    real = importlib.import_module("flash_attn")
    try:
        with attnjit.activate(flash_attn=True):
            assert importlib.import_module("flash_attn").__version__.endswith("+attnjit")
            assert importlib.import_module("flash_attn.losses").REAL
        assert importlib.import_module("flash_attn") is real
    finally:
        for name in ("flash_attn", "flash_attn.losses"):
            sys.modules.pop(name, None)


def test_padding_goes_and_comes_back(load):
    padding, x = load("flash_attn.bert_padding"), random(2, 4, 3)
    used, unused = integers(0, 1, 1, 0, 1, 1, 1, 0).view(2, 4), integers(0, 0, 0, 1, 0, 0, 0, 0)
    rows, indices, starts, longest, counts = padding.unpad_input(x, used, unused.view(2, 4))
    assert (starts.tolist(), starts.dtype, longest, counts.tolist()) == (
        [0, 3, 6],
        torch.int32,
        3,
        [2, 3],
    )
    kept = (used + unused.view(2, 4))[..., None]
    assert torch.equal(padding.pad_input(rows, indices, 2, 4), x * kept)


@pytest.mark.full
def test_the_passes_by_themselves_share_their_dropout(load):
    interface = load("flash_attn.flash_attn_interface")
    inputs, d_out = qkv(70, 88), random(2, 70, 4, 64)
    options = 0.25, 0.1, False, -1, -1, 0.0, None
    out, lse, _, state = interface._wrapped_flash_attn_forward(*inputs, *options, False)
    found = [torch.empty_like(tensor) for tensor in inputs]
    interface._wrapped_flash_attn_backward(d_out, *inputs, out, lse, *found, *options, False, state)
    leaves = [tensor.requires_grad_() for tensor in inputs]
    wanted = attnjit.flash_attn_func(*leaves, 0.25, 0.1, dropout_seed=state[:1])
    assert torch.equal(out, wanted)
    assert max(map(distance, found, torch.autograd.grad(wanted, leaves, d_out))) < 0.001


@pytest.mark.full
@pytest.mark.parametrize("module", ["flash_attn", "flash_attn_interface"])
def test_sinks_come_as_s_aux(load, module):
    inputs, sinks = qkv(70, 88), random(4) + 4
    found = load(module).flash_attn_func(*inputs, s_aux=sinks)
    assert distance(found, exact(*inputs, sinks=sinks)[0]) < 0.01


def test_the_scale_and_causal_come_first_and_the_lse_second(v3):
    inputs = qkv(70, 88)
    out, lse = v3.flash_attn_func(*inputs, 0.125, True, return_attn_probs=True)
    assert max(map(distance, (out, lse), exact(*inputs, causal=True))) < 0.01
    packed = torch.cat([tensor[:, :70] for tensor in inputs], 2)
    found = v3.flash_attn_qkvpacked_func(packed, None, True, num_heads_q=4)
    assert distance(found, exact(*(tensor[:, :70] for tensor in inputs), causal=True)[0]) < 0.01


def with_qv(q, k, v, qv, **keywords):
    return plain(torch.cat([q, qv], -1), torch.cat([k, v], -1), v, **keywords)[0]


@pytest.mark.full
def test_qv_adds_to_the_scores_and_has_a_gradient(v3):
    inputs, upstream = [*qkv(70, 88), random(2, 70, 4, 64)], [random(2, 70, 4, 64)]
    assert_matches(lambda *x: v3.flash_attn_func(*x[:3], qv=x[3]), with_qv, inputs, upstream)


def test_a_ragged_batch_with_unused_keys(v3):
    q, k, v = qkv(70, 88)
    starts = integers(0, 70, 140), integers(0, 88, 176)
    rows = (tensor.flatten(0, 1) for tensor in (q, k, v))
    found = v3.flash_attn_varlen_func(*rows, *starts, 70, 88, None, integers(80, 80), None, True)
    assert distance(found, exact(q, k[:, :80], v[:, :80], causal=True)[0].flatten(0, 1)) < 0.01


def test_partial_results_combine(v3):
    q, k, v = qkv(70, 88)
    parts = [exact(q, *pair) for pair in zip(k.chunk(2, 1), v.chunk(2, 1), strict=True)]
    outs, lses = (torch.stack(column).float() for column in zip(*parts, strict=True))
    out, lse = v3.flash_attn_combine(outs, lses.transpose(2, 3), out_dtype=torch.bfloat16)
    assert out.dtype == torch.bfloat16
    assert max(map(distance, (out, lse.transpose(1, 2)), exact(q, k, v))) < 0.005


@pytest.mark.full
def test_fp8_needs_no_descales(v3):
    inputs = [tensor.to(torch.float8_e4m3fn) for tensor in qkv(70, 88)]
    if not attnjit.query(*inputs, q_descale=1.0, k_descale=1.0, v_descale=1.0):
        pytest.skip("this GPU has no FP8")
    found = v3.flash_attn_func(*inputs, v_descale=torch.full((2, 2), 3.0, device=DEVICE))
    assert distance(found, 3 * exact(*inputs)[0]) < 0.06


def turned(x, angles, positions, interleaved):
    """Rotates the first 32 columns, as complex numbers."""
    head = x[..., :32].double()
    real, imaginary = (head[..., 0::2], head[..., 1::2]) if interleaved else head.chunk(2, -1)
    z = torch.complex(real, imaginary) * torch.exp(1j * angles[positions, None].double())
    head = torch.view_as_real(z).flatten(-2) if interleaved else torch.cat([z.real, z.imag], -1)
    return torch.cat([head.to(x.dtype), x[..., 32:]], -1)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_by_itself(load, interleaved):
    x, angles = random(9, 2, 64), torch.rand(20, 16, device=DEVICE) * 6
    apply = partial(load("flash_attn.layers.rotary").apply_rotary_emb, interleaved=interleaved)
    tables, ragged = (angles.cos(), angles.sin()), {"cu_seqlens": integers(0, 4, 4, 9)}
    found = apply(x, *tables, seqlen_offsets=integers(3, 0, 10), **ragged)
    assert distance(found, turned(x, angles, [3, 4, 5, 6, 10, 11, 12, 13, 14], interleaved)) < 0.001
    found = apply(x[None], *tables, seqlen_offsets=2)[0]
    assert distance(found, turned(x, angles, torch.arange(2, 11), interleaved)) < 0.001


STEPS = {
    "dense": {"q_lens": [3, 3, 3], "new_lens": [3, 3, 3], "is_dense": True},
    "dense with qv": {"q_lens": [3, 3, 3], "new_lens": [2, 2, 2], "is_dense": True, "qv": "apart"},
    "ragged": {},
    "ragged with no mask": {"causal": False},
    "ragged from other positions": {"rotary_seqlens": [7, 0, 2]},
    "ragged without pages": {"is_paged": False},
    "qv with V before K": {"qv": "v first"},
    "qv with K before V": {"qv": "k first"},
}


def check_step(
    v3,
    q_lens=(5, 1, 2),
    new_lens=(18, 0, 3),
    is_dense=False,
    is_paged=True,
    causal=True,
    qv=None,
    rotary_seqlens=None,
):
    lengths, angles = [14, 30, 0], torch.rand(48, 16, device=DEVICE) * 6
    shape = (9, 16, 2) if is_paged else (4, 48, 2)
    caches = list(random(*shape, 128).chunk(2, -1))[:: -1 if qv == "v first" else 1]
    caches = [cache.contiguous() for cache in caches] if qv in (None, "apart") else caches
    table = torch.randperm(9, device=DEVICE).int().view(3, 3) if is_paged else integers(3, 0, 1)

    def sequences():
        return [cache[table].view(3, 48, 2, 64).clone() for cache in caches]

    wanted_k, wanted_v = sequences()
    qs, qvs = ([random(length, 4, 64) for length in q_lens] for _ in range(2))
    ks, vs = ([random(length, 2, 64) for length in new_lens] for _ in range(2))
    wanted = []
    for index, (old, first) in enumerate(zip(lengths, rotary_seqlens or lengths, strict=True)):
        end, positions = old + new_lens[index], torch.arange(first, 48)
        wanted_k[index, old:end] = turned(ks[index], angles, positions[: end - old], True)
        wanted_v[index, old:end] = vs[index]
        q = turned(qs[index], angles, positions[: q_lens[index] if causal else 1], True)
        inputs = [x[None].double() for x in (q, wanted_k[index, :end], wanted_v[index, :end])]
        out = with_qv(*inputs, qvs[index][None], causal=causal) if qv else None
        wanted.append((plain(*inputs, causal=causal)[0] if out is None else out)[0])

    join = torch.stack if is_dense else torch.cat
    keywords = {"page_table" if is_paged else "cache_batch_idx": table, "causal": causal}
    if not is_dense:
        keywords["cu_seqlens_q"] = integers(0, *q_lens).cumsum(0).int()
        keywords["cu_seqlens_k_new"] = integers(0, *new_lens).cumsum(0).int()
        keywords["max_seqlen_q"] = max(q_lens)
    if rotary_seqlens:
        keywords["rotary_seqlens"] = integers(*rotary_seqlens)
    new = join(ks), join(vs), join(qvs) if qv else None
    found = v3.flash_attn_with_kvcache(
        join(qs), *caches, *new, angles.cos(), angles.sin(), integers(*lengths), **keywords
    )
    found_k, found_v = sequences()
    assert torch.equal(found_v, wanted_v)
    return max(distance(found, join(wanted)), distance(found_k, wanted_k))


@pytest.mark.parametrize("name", STEPS)
def test_a_step_rotates_appends_and_attends(v3, name):
    assert check_step(v3, **STEPS[name]) < 0.01


def test_qv_reads_a_cache_of_whole_rows_in_place():
    from attnjit.integrations.flash_attn.v3_operands import joined

    cache, q, qv = random(4, 16, 1, 576), random(2, 1, 8, 64), random(2, 1, 8, 512)
    _, k, v = joined(q, cache[..., 512:], cache[..., :512], qv)
    assert (k.shape, k.data_ptr(), v.data_ptr()) == (cache.shape, *[cache.data_ptr()] * 2)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_k_and_v_may_take_turns_in_one_pool(v3, is_ragged):
    (q, k, v), pool = qkv(1, 1), random(5, 16, 2, 64)
    wanted, table = pool.clone(), integers(2, 0)
    wanted[table, 5], wanted[table + 1, 5] = k[:, 0], v[:, 0]
    keywords = {"cache_seqlens": 5, "page_table": table[:, None]}
    keywords["cu_seqlens_k_new"] = integers(0, 1, 2) if is_ragged else None
    new = [tensor[:, 0] if is_ragged else tensor for tensor in (k, v)]
    found = v3.flash_attn_with_kvcache(q, pool[:-1], pool[1:], *new, **keywords)
    assert torch.equal(pool, wanted)
    assert distance(found, exact(q, pool[table, :6], pool[table + 1, :6])[0]) < 0.01

    rows_apart = pool.flatten(0, 1)[3:67].view_as(pool[1:])
    with pytest.raises(attnjit.Error, match="overlaps"):
        v3.flash_attn_with_kvcache(q, pool[:-1], rows_apart, *new, **keywords)


def test_a_padding_sequence_of_transformers_writes_nothing(v3):
    """Its length is -1, and so are its pages."""
    q, k, v = qkv(1, 1)
    caches = [random(2, 16, 2, 64) for _ in range(2)]
    wanted = [cache.clone() for cache in caches]
    wanted[0][1, 5], wanted[1][1, 5] = k[0, 0], v[0, 0]
    pages = {"cache_seqlens": integers(5, -1), "page_table": integers(1, -1)[:, None]}
    found = v3.flash_attn_with_kvcache(q, *caches, k, v, causal=True, **pages)
    assert all(map(torch.equal, caches, wanted))
    assert distance(found[:1], exact(q[:1], *(cache[1:, :6] for cache in wanted))[0]) < 0.01
    assert not found[1].any()


@pytest.mark.parametrize(
    ("field", "keywords"),
    [
        ("qv.shape", lambda: {"qv": random(2, 1, 4, 32)}),
        ("v", lambda: {"k": random(2, 2, 64), "cu_seqlens_k_new": integers(0, 1, 2)}),
        ("page_table.dtype", lambda: {"page_table": integers(0, 1)[:, None].float()}),
    ],
)
def test_a_mistake_is_named_as_flash_attention_3_names_it(v3, field, keywords):
    with pytest.raises(attnjit.Error) as caught:
        v3.flash_attn_with_kvcache(*qkv(1, 16), cache_seqlens=3, **keywords())
    assert caught.value.field == field
