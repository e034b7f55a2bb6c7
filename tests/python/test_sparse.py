"""sparse_attention, in each way that a call can run. The calls share one kernel."""

import pytest
from device import DEVICE

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

TOKENS, HEADS, KV_HEADS, DIM, PAGE = 3, 8, 2, 64, 16


def random(*shape):
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def draw(end, *shape):
    return torch.randint(-1, end, shape, device=DEVICE, dtype=torch.int32)


@pytest.fixture
def call():
    """Pages of a pool, of which each token sees one only in part, and rows of a second cache."""
    pages = draw(6, TOKENS, KV_HEADS, 5)
    pages[:, :, 0] = 6
    return {
        "q": random(TOKENS, HEADS, DIM),
        "k": random(7, PAGE, KV_HEADS, DIM),
        "v": random(7, PAGE, KV_HEADS, DIM),
        "key_indices": pages,
        "key_block_size": PAGE,
        "last_keys": torch.arange(TOKENS, device=DEVICE, dtype=torch.int32) + 6 * PAGE,
        "extra_k": random(50, KV_HEADS, DIM),
        "extra_v": random(50, KV_HEADS, DIM),
        "extra_key_indices": draw(50, TOKENS, 1, 20),
        "extra_key_counts": draw(20, TOKENS) + 1,
        "sinks": random(HEADS),
    }


def expected(call):
    """As dense attention, in which each key weighs as often as it is named."""
    slots, rows = torch.arange(7 * PAGE, device=DEVICE), torch.arange(50, device=DEVICE)
    times = (call["key_indices"][..., None] == slots // PAGE).sum(2)
    times *= slots <= call["last_keys"][:, None, None]
    counts = rows[:20] < call["extra_key_counts"][:, None, None]
    extra = ((call["extra_key_indices"][..., None] == rows) & counts[..., None]).sum(2)
    times = torch.cat([times, extra.expand(-1, KV_HEADS, -1)], -1)
    group = HEADS // KV_HEADS
    k, v = (
        torch.cat([call[name].flatten(0, 1), call[f"extra_{name}"]]).repeat_interleave(group, 1)
        for name in "kv"
    )
    scores = torch.einsum("thd,jhd->thj", call["q"].double(), k.double()) / 8
    weights = scores.exp() * times.repeat_interleave(group, 1)
    total = weights.sum(-1) + call["sinks"].double().exp()
    return torch.einsum("thj,jhd->thd", weights, v.double()) / total[..., None], total.log().T


def assert_right(results, call):
    out, lse = expected(call)
    torch.testing.assert_close(results[0].double(), out, atol=1e-2, rtol=1e-2)
    torch.testing.assert_close(results[1].double(), lse, atol=1e-3, rtol=0)


def attend(call):
    return attnjit.sparse_attention(**call, return_lse=True)


def test_it_matches_dense_attention_over_the_named_keys(call):
    assert_right(attend(call), call)


def test_it_compiles_as_one_graph(call):
    assert_right(torch.compile(attend, fullgraph=True, backend="aot_eager")(call), call)


@pytest.mark.usefixtures("hardware")
def test_a_graph_follows_the_lists_as_they_change(call):
    attend(call)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = attend(call)
    call["key_indices"][:, :, 1:] = draw(6, TOKENS, KV_HEADS, 4)
    call["extra_key_counts"].fill_(7)
    graph.replay()
    assert_right(results, call)


def test_a_query_takes_the_same_words(call):
    assert attnjit.query(**call, target="sm_80").family == "warp"
    assert attnjit.query(**call, target="sm_90a").family == "hopper"
    assert attnjit.query(**call, target="sm_90a", backward=True).refusal.field == "key_indices"


def test_its_flops_are_those_of_the_lists(call):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        attend(call)
    assert counter.get_total_flops() == 4 * TOKENS * HEADS * DIM * (5 * PAGE + 20)


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("key_indices", lambda call: {"q": call["q"].requires_grad_()}),
        ("key_indices", lambda call: {"extra_k": call["extra_k"].requires_grad_()}),
        ("key_indices", lambda _: {"key_indices": None}),
        ("key_indices.dtype", lambda call: {"key_indices": call["key_indices"].long()}),
        ("causal", lambda _: {"causal": True}),
        ("topk", lambda _: {"topk": 5}),
        ("extra_v", lambda _: {"extra_v": None}),
        ("q.rank", lambda call: {"q": call["q"][None]}),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(call, field, change):
    with pytest.raises(attnjit.Error) as refusal:
        attend(call | change(call))
    assert refusal.value.field == field
