"""flex_attention's arguments, the forms that its mods take, and its refusals."""

import pytest
from device import DEVICE
from flex_reference import assert_matches, blocks, calls, flex, plain, qkv, same_draws  # noqa: F401
from reference import distance, random

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")
full = pytest.mark.full

ALWAYS = {"q", "k", "v", "heads_first", "return_lse", "offset"}


def causal(_b, _h, i, j):
    return i >= j


def integers(*shape, high):
    return torch.randint(high, shape, device=DEVICE)


def options(call):
    return set(call) - ALWAYS


@pytest.mark.parametrize(
    ("mask_mod", "lengths", "expected"),
    [
        (causal, (150, 210), {"causal"}),
        (lambda b, h, i, j: i + 60 >= j, (150, 210), {"causal"}),
        (lambda b, h, i, j: i - 60 > j, (210, 150), {"window_size"}),
        (lambda b, h, i, j: (i - j).abs() < 40, (150, 210), {"window_size"}),
        (lambda b, h, i, j: j > i + 20, (150, 210), {"window_size"}),
        (lambda b, h, i, j: (j < i - 5) & (j > i - 50), (150, 210), {"window_size"}),
        (lambda b, h, i, j: i >= 0, (128, 256), {"window_size"}),
        (lambda b, h, i, j: i // 48 == j // 48, (200, 200), {"window_size", "attention_chunk"}),
        pytest.param(
            lambda b, h, i, j: (j < 33) | (j <= i),
            (150, 210),
            {"causal", "bidirectional_ranges"},
            marks=full,
        ),
    ],
)
def test_a_mask_that_is_built_in_needs_no_blocks(mask_mod, lengths, expected, calls):
    assert_matches(qkv(*lengths), None, blocks(mask_mod, *lengths), backward=False)
    assert options(calls[0]) == expected


@pytest.mark.parametrize("block_size", [128, (64, 32)])
def test_any_other_mask_is_packed_once(block_size, calls):
    seen = integers(2, 4, 150, 210, high=3) > 0
    block_mask = blocks(
        lambda b, h, i, j: seen[b, h, i, j] & (i + 50 > j) | (j < 64),
        batch=2,
        heads=4,
        BLOCK_SIZE=block_size,
    )
    for _ in range(2):
        assert_matches(qkv(heads=4), None, block_mask)
    assert options(calls[0]) == {"block_mask", "block_mask_size", "packed_mask"}
    assert calls[1]["packed_mask"] is calls[0]["packed_mask"]


def test_blocks_that_are_not_listed_stay_hidden_whatever_the_mod_says():
    counts, indices = torch.tensor([[[1, 1]]]), torch.tensor([[[[0, 1], [1, 0]]]])
    lists = (x.to(DEVICE, torch.int32) for x in (counts, indices))
    block_mask = flex.BlockMask.from_kv_blocks(*lists, mask_mod=causal)
    assert_matches(qkv(256, 256), None, block_mask, backward=False)


@pytest.mark.parametrize(
    ("layout", "cuts", "is_ragged"),
    [
        ("heads first", [[130], [130]], True),
        ("rows first", [[130], [130]], True),
        ("rows first", [[130], [170]], True),
        ("heads first", [[130], [170]], False),
    ],
)
def test_documents_run_as_a_ragged_batch_where_that_needs_no_copy(layout, cuts, is_ragged, calls):
    cuts = torch.tensor(cuts, device=DEVICE)
    document = (torch.arange(300, device=DEVICE) >= cuts).int()
    block_mask = blocks(
        lambda b, h, i, j: (document[b, i] == document[b, j]) & (i >= j), 300, 300, 2
    )
    inputs = qkv(300, 300, heads=4)
    if layout == "rows first":
        inputs = [x.transpose(1, 2).contiguous().transpose(1, 2) for x in inputs]
    assert_matches(inputs, None, block_mask)
    assert ("cu_seqlens_q" in calls[0]) == is_ragged
    out, lse = attnjit.flex_attention(*inputs, None, block_mask, enable_gqa=True, return_lse=True)
    assert out.stride() == inputs[0].stride()
    assert distance(lse, plain(*(x.double() for x in inputs), None, block_mask)[1]) < 1e-3


@pytest.mark.parametrize("by_head", [False, True])
def test_blocks_whose_halves_differ_are_cut_in_two(by_head, calls):
    def mod(_b, h, i, j):
        return ((i // 64 + j // 128 + (h if by_head else 0)) % 2 == 0) & ((i < 64) | (j % 3 > 0))

    assert_matches(qkv(150, 256), None, blocks(mod, 150, 256, heads=2 if by_head else None))
    assert calls[0]["block_mask_size"] == (64, 128)
    assert calls[0]["block_mask"][0, 0].tolist() == [[2, 0], [0, 1], [1, 0]]


def test_documents_may_have_values_of_another_width(calls):
    q, k, v = qkv(300, 300)
    block_mask = blocks(lambda b, h, i, j: (i < 130) == (j < 130), 300, 300)
    assert_matches([q, k, v[..., :32].contiguous()], None, block_mask, backward=False)
    assert "cu_seqlens_q" in calls[0]


def test_a_small_table_that_each_score_picks_from_sums_its_gradient_in_copies(calls):
    table, picks = random(2, 5, dtype=torch.float32).requires_grad_(), integers(2, 40, 210, high=5)

    def mod(score, b, h, i, j):
        return score * table[h, 0] + table[h, picks[b, i, j] - 2]

    assert_matches(qkv(40, 210), mod, None, learned=[table])
    assert [x.shape for x in calls[0]["mod_inputs"].values() if x.requires_grad] == [(64, 2, 5)]


def test_a_decode_step_runs_its_mask_in_the_kernel_and_one_kernel_serves_all_offsets(calls):
    inputs = qkv(1, 210)
    for offset in (100, 101, 150, 209):
        block_mask = blocks(lambda b, h, i, j, offset=offset: i + offset >= j, 1, 210)
        assert_matches(inputs, None, block_mask, backward=False)
    assert len({call["mask_mod"] for call in calls[1:]}) == 1


def scored(name):
    """A score_mod, whether it goes with a causal mask, the options for it, and what it learns."""
    slopes = torch.rand(2, device=DEVICE) / 8
    bias = random(4, 256, 256).requires_grad_()
    table = torch.randn(2, 360, device=DEVICE, requires_grad=True)
    gain = torch.tensor(0.3, device=DEVICE, requires_grad=True)
    mod = {"score_mod", "score_mod_derivative", "mod_inputs"}
    return {
        "scale": (lambda s, b, h, i, j: s / 2, False, {"softmax_scale"}, []),
        "softcap": (
            lambda s, b, h, i, j: 2 * (s / 3).tanh(),
            False,
            {"softcap", "softmax_scale"},
            [],
        ),
        "ALiBi": (
            lambda s, b, h, i, j: s + slopes[h] * (j - i),
            True,
            {"alibi_slopes", "causal"},
            [],
        ),
        "ALiBi both ways": (
            lambda s, b, h, i, j: s - (i - j).abs() * 2.0 ** -(h + 3),
            False,
            {"alibi_slopes"},
            [],
        ),
        "bias": (lambda s, b, h, i, j: s + bias[h, j, i], False, {"bias"}, [bias]),
        "table": (
            lambda s, b, h, i, j: s * gain.exp() + table[h, j - i],
            False,
            mod,
            [table, gain],
        ),
        "no ALiBi": (lambda s, b, h, i, j: s + slopes[h] * (j - i), False, mod, []),
        "learned slopes": (
            lambda s, b, h, i, j: s + table[h, 0] * (j - i) / 64,
            True,
            {*mod, "causal"},
            [table],
        ),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "scale",
        *(
            pytest.param(name, marks=full)
            for name in (
                "table",
                "softcap",
                "ALiBi",
                "ALiBi both ways",
                "bias",
                "no ALiBi",
                "learned slopes",
            )
        ),
    ],
)
@pytest.mark.usefixtures("same_draws")
def test_a_score_mod_takes_the_built_in_options_that_it_equals(name, calls):
    score_mod, is_causal, expected, learned = scored(name)
    assert_matches(qkv(), score_mod, blocks(causal) if is_causal else None, learned=learned)
    assert options(calls[0]) == expected


@full
@pytest.mark.usefixtures("same_draws")
def test_a_mod_may_read_any_number_of_tensors_with_any_number_of_axes():
    """The smallest tables share a tensor. This head dim takes simt, which compiles soonest."""
    tables = [torch.randn(2, 3 + n, device=DEVICE).div(4).requires_grad_(n < 3) for n in range(9)]
    deep = torch.randn(2, 2, 3, 4, 5, device=DEVICE, requires_grad=True)

    def score_mod(s, b, h, i, j):
        return s + deep[b, h, i % 3, j % 4, -1] + sum(x[h, (i + j) % 5 - 3] for x in tables)

    inputs = [random(2, 2, length, 600) for length in (40, 70, 70)]
    assert_matches(inputs, score_mod, learned=[*tables[:3], deep])


@full
def test_a_mod_may_give_anything_past_the_ends():
    assert_matches(qkv(), lambda s, b, h, i, j: s * (149.5 - i).sqrt() / 9 + (210 - j).log())


@full
def test_a_mod_whose_derivative_is_its_own_is_not_taken_for_a_built_in_one(calls):
    bias = torch.randn(150, 210, device=DEVICE, requires_grad=True)
    q, k, v = qkv()
    with torch.no_grad():
        attnjit.flex_attention(q, k, v, lambda s, b, h, i, j: s.detach() + bias[i, j])
        attnjit.flex_attention(q, k, v, lambda s, b, h, i, j: s + bias[i, j].detach())
    assert all("score_mod" in call for call in calls)


def test_the_lse_has_a_gradient_and_one_batch_of_keys_serves_all():
    q, k, v = (x.requires_grad_() for x in (qkv()[0], *qkv(batch=1)[1:]))
    lse = attnjit.flex_attention(q, k, v, scale=0.2, return_lse=True)[1]
    exact = plain(q.double(), k.double(), v.double(), scale=0.2)[1]
    found, expected = (torch.autograd.grad(x.sum(), [q, k]) for x in (lse, exact))
    assert max(map(distance, (lse.detach(), *found), (exact.detach(), *expected))) < 0.01


@pytest.mark.skipif(not hasattr(flex, "AuxRequest"), reason="torch is too old")
def test_return_aux_gives_the_lse_and_refuses_max_scores():
    inputs = qkv()
    _, aux = attnjit.flex_attention(*inputs, return_aux=flex.AuxRequest(lse=True))
    assert torch.equal(aux.lse, attnjit.flex_attention(*inputs, return_lse=True)[1])
    with pytest.raises(attnjit.Error, match=r"return_aux\.max_scores"):
        attnjit.flex_attention(*inputs, return_aux=flex.AuxRequest(max_scores=True))


def test_kernel_options_draw_a_warning():
    with pytest.warns(UserWarning, match="kernel_options"):
        attnjit.flex_attention(*qkv(), kernel_options={"BLOCK_M": 64})


def test_checkpoints_see_nothing_of_the_trace():
    from torch.utils.checkpoint import checkpoint

    def attend(*inputs, **keywords):
        return checkpoint(attnjit.flex_attention, *inputs, use_reentrant=False, **keywords)

    assert_matches(qkv(), lambda s, b, h, i, j: s * 0.75, attend=attend)


@pytest.mark.parametrize(
    ("score_mod", "what"),
    [
        (lambda s, b, h, i, j: s if i > j else -s, "branches on a tensor"),
        (lambda s, b, h, i, j: s + [1, 2][h], "calls __index__"),
        (lambda s, b, h, i, j: s + torch.ones(3).sum().item(), "calls item"),
        (lambda s, b, h, i, j: torch.digamma(s), "calls aten.digamma"),
        (lambda s, b, h, i, j: s + torch.rand(()), "calls rand"),
        (lambda s, b, h, i, j: s + torch.rand_like(s), "calls rand_like"),
        (lambda s, b, h, i, j: s + torch.ones(9)[i : i + 2].sum(), "slices by a tensor"),
        (lambda s, b, h, i, j: (s * torch.ones(50, 50)).sum(), "computes with all of a tensor"),
        (lambda s, b, h, i, j: s + torch.ones(3).add_(1)[h], "changes a captured tensor"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_the_users_line(score_mod, what):
    with pytest.raises(attnjit.Error, match=what) as refusal:
        attnjit.flex_attention(*qkv(), score_mod)
    assert refusal.value.field == "score_mod"
    assert f"{__file__}:{score_mod.__code__.co_firstlineno}" in refusal.value.value


def test_a_gradient_that_would_be_lost_is_refused():
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda _ctx, x, y: x * y)
        backward = staticmethod(lambda _ctx, gradient: (gradient, gradient))

    gain = torch.ones((), device=DEVICE, requires_grad=True)
    with pytest.raises(attnjit.Error, match=r"autograd\.Function"):
        attnjit.flex_attention(*qkv(), lambda s, b, h, i, j: Product.apply(s, gain))


@pytest.mark.parametrize(
    ("keywords", "field"),
    [
        (lambda: {"query": random(2, 150, 64)}, "query.rank"),
        (lambda: {"query": random(2, 4, 150, 64)}, "key.shape[1]"),
        (lambda: {"query": random(3, 2, 150, 64)}, "key.shape[0]"),
        (lambda: {"score_mod": "return score;"}, "score_mod"),
        (lambda: {"score_mod": lambda s, b, h, i, j: None}, "score_mod"),
        (lambda: {"block_mask": causal}, "block_mask"),
        (lambda: {"block_mask": blocks(causal, 150, 200)}, "block_mask.seq_lengths"),
        (lambda: {"block_mask": blocks(causal, heads=3)}, "block_mask.shape[1]"),
    ],
)
def test_a_wrong_argument_is_named(keywords, field):
    arguments = dict(zip(("query", "key", "value"), qkv(), strict=True))
    with pytest.raises(attnjit.Error) as refusal:
        attnjit.flex_attention(**{**arguments, **keywords()})
    assert refusal.value.field == field


@pytest.mark.usefixtures("hardware")
def test_a_cuda_graph_follows_a_block_mask_that_changes_in_place():
    document = torch.zeros(300, device=DEVICE, dtype=torch.int32)

    def mask_mod(_b, _h, i, j):
        return (document[i] == document[j]) & (i >= j)

    inputs, block_mask = qkv(300, 300), blocks(mask_mod, 300, 300)
    attnjit.flex_attention(*inputs, None, block_mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attnjit.flex_attention(*inputs, None, block_mask)
    document[100:] = 1
    changed = blocks(mask_mod, 300, 300)
    for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
        getattr(block_mask, name).copy_(getattr(changed, name))
    graph.replay()
    assert distance(out, plain(*(x.double() for x in inputs), None, changed)[0]) < 0.01
