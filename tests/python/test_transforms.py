"""torch.func, dispatch modes and tracers, each beside what torch's own attention does there."""

from functools import partial
from unittest.mock import Mock

import pytest
from device import DEVICE
from reference import distance, integers, qkv, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

attend = partial(attnjit.flash_attn_func, causal=True, deterministic=True)
ours = partial(attnjit.scaled_dot_product_attention, is_causal=True)
torchs = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)


def small():
    return qkv(20, 30)


def stacked(count=3):
    return [torch.stack(parts) for parts in zip(*(small() for _ in range(count)), strict=True)]


def looped(function, in_dims, *inputs):
    """What vmap means."""
    count = next(t.shape[d] for t, d in zip(inputs, in_dims, strict=True) if d is not None)
    results = [
        function(
            *(t if d is None else t.select(d, i) for t, d in zip(inputs, in_dims, strict=True))
        )
        for i in range(count)
    ]
    return [torch.stack(parts) for parts in zip(*results, strict=True)]


def assert_near(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert distance(ours, theirs) < 0.01


def loss(q, k, v, bias=None, sinks=None):
    out, lse = attend(q, k, v, bias=bias, sinks=sinks, return_lse=True)
    return out.float().square().sum() + lse.sum()


def by_autograd(*inputs):
    return with_gradients(loss, inputs, [torch.ones((), device=DEVICE)])[1:]


@pytest.fixture
def launches(monkeypatch):
    spy = Mock(wraps=attnjit._abi.forward)
    monkeypatch.setattr(attnjit._abi, "forward", spy)
    return spy


@pytest.mark.parametrize("in_dims", [(0, 0, 0), (0, None, None), (None, None, 0), (2, 1, None)])
def test_vmap_joins_the_batches_into_one_launch(in_dims, launches):
    inputs = [
        t[0] if d is None else t.movedim(0, d) for t, d in zip(stacked(), in_dims, strict=True)
    ]
    function = partial(attend, return_lse=True)
    wanted = looped(function, in_dims, *inputs)
    one_call = launches.call_count // 3
    launches.reset_mock()
    assert_near(torch.vmap(function, in_dims)(*inputs), wanted)
    assert launches.call_count == one_call


def test_vmap_nests_and_autograd_sees_through_it():
    inputs = [tensor.unflatten(0, (2, 2)) for tensor in stacked(4)]
    upstream = [torch.randn_like(inputs[0])]
    found = with_gradients(torch.vmap(torch.vmap(attend)), inputs, upstream)
    flat = with_gradients(attend, [t.flatten(0, 2) for t in inputs], [upstream[0].flatten(0, 2)])
    assert_near([tensor.flatten(0, 2) for tensor in found], flat)


def test_grad_and_vjp_give_the_gradients_of_autograd():
    inputs = small()
    wanted = by_autograd(*inputs)
    assert all(map(torch.equal, torch.func.grad(loss, (0, 1, 2))(*inputs), wanted))
    total, pull_back = torch.func.vjp(loss, *inputs)
    assert all(map(torch.equal, pull_back(torch.ones_like(total)), wanted))


@pytest.mark.parametrize("learnt", [(0, 1, 2), (0, 3), (4,)], ids=["qkv", "bias", "sinks"])
@pytest.mark.parametrize("bias_batch", [1, 2])
def test_each_sample_gets_its_own_gradient_of_what_all_share(learnt, bias_batch):
    q, k, v = stacked()
    inputs = q, k[0], v, random(bias_batch, 4, 20, 30), random(4, dtype=torch.float32)
    in_dims = 0, None, 0, None, None
    wanted = looped(by_autograd, in_dims, *inputs)
    found = torch.vmap(torch.func.grad(loss, learnt), in_dims)(*inputs)
    assert_near(found, [wanted[index] for index in learnt])


@pytest.mark.parametrize(
    "jacobian",
    [
        lambda function, q: torch.func.jacrev(function)(q),
        partial(torch.autograd.functional.jacobian, vectorize=True),
    ],
    ids=["jacrev", "vectorize"],
)
def test_a_jacobian_is_that_of_one_row_after_another(jacobian):
    q, k, v = small()

    def corner(q):
        return attend(q, k, v)[:, -1, 0, :2]

    assert_near([jacobian(corner, q)], [torch.autograd.functional.jacobian(corner, q)])


def test_transforms_compile():
    inputs = stacked()
    function = torch.vmap(torch.func.grad(loss, (0, 1, 2)))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*inputs), function(*inputs)))


@pytest.mark.parametrize(
    ("derive", "refusal"),
    [
        (lambda f, q: torch.func.jvp(f, (q,), (q,)), "q is a dual tensor"),
        (lambda f, q: torch.func.jvp(torch.vmap(f), (q[None],), (q[None],)), "q is a dual tensor"),
        (lambda f, q: torch.func.jvp(torch.func.grad(f), (q,), (q,)), "q is a dual tensor"),
        (lambda f, q: torch.func.grad(lambda x: torch.func.grad(f)(x).sum())(q), "no second"),
    ],
    ids=["jvp", "jvp of vmap", "jvp of grad", "grad of grad"],
)
def test_a_derivative_that_attention_lacks_is_refused_and_not_zero(derive, refusal):
    q, k, v = small()
    with pytest.raises(attnjit.Error, match=refusal):
        derive(lambda q: loss(q, k, v), q)


@pytest.mark.full
def test_vmap_draws_dropout_as_its_randomness_says():
    q, k, v = small()
    dropping = partial(torch.vmap, lambda q: attnjit.flash_attn_func(q, k, v, 0.3))
    twice = q.expand(2, *q.shape)
    assert torch.equal(*dropping(randomness="same")(twice))
    assert not torch.equal(*dropping(randomness="different")(twice))
    with pytest.raises(RuntimeError, match="randomness"):
        dropping()(twice)


@pytest.mark.full
def test_a_mod_under_vmap_sees_the_batch_of_its_own_call():
    def function(q, k, v):
        return (attnjit.flash_attn_func(q, k, v, mask_mod="return key > 9 * batch;"),)

    inputs = stacked()
    assert_near(torch.vmap(function)(*inputs), looped(function, (0, 0, 0), *inputs))


@pytest.mark.full
def test_each_sample_gets_its_own_gradient_of_a_mods_tensor():
    def total(q, gain):
        mod = {"score_mod": "return score * gain(head);", "mod_inputs": {"gain": gain}}
        derivative = "gain.derivative(head) += score; return gain(head);"
        out = attnjit.flash_attn_func(q, k, v, **mod, score_mod_derivative=derivative)
        return out.float().square().sum()

    def by_autograd(*inputs):
        return with_gradients(total, inputs, [torch.ones((), device=DEVICE)])[1:]

    inputs, (_, k, v) = (stacked()[0], random(4, dtype=torch.float32)), small()
    found = torch.vmap(torch.func.grad(total, (0, 1)), (0, None))(*inputs)
    assert_near(found, looped(by_autograd, (0, None), *inputs))


@pytest.mark.full
def test_vmap_writes_each_cache_and_refuses_a_shared_one():
    def step(q, k_cache, v_cache):
        return attnjit.flash_attn_with_kvcache(q, k_cache, v_cache, *new, cache_seqlens=lengths)

    (q, *new), lengths = qkv(1, 1), integers(7, 20)
    q, caches = torch.stack([q, -q]), stacked(2)[1:]
    copies = [cache.clone() for cache in caches]
    wanted = torch.stack([step(*parts) for parts in zip(q, *copies, strict=True)])
    assert torch.equal(torch.vmap(step)(q, *caches), wanted)
    assert all(map(torch.equal, caches, copies))
    with pytest.raises(attnjit.Error, match="k_cache is not mapped"):
        torch.vmap(step, (0, None, 0))(q, caches[0][0], caches[1])


def test_merging_and_conversions_map():
    def function(out, lse):
        merged = attnjit.merge_states([out, -out], [lse, lse * 2])
        return *merged, attnjit.amax(out), attnjit.convert(out, torch.float32)

    inputs = stacked()[0], random(3, 2, 4, 20, dtype=torch.float32)
    assert all(map(torch.equal, torch.vmap(function)(*inputs), looped(function, (0, 0), *inputs)))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
@pytest.mark.parametrize("v_dim", [64, 128])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_output_has_the_layout_of_the_query(order, v_dim, requires_grad):
    def laid_out(dim, device):
        return torch.empty_permuted((2, 4, 20, dim), order, dtype=torch.bfloat16, device=device)

    for device in [DEVICE, "meta"] if v_dim == 64 else ["meta"]:
        q, v = laid_out(64, device).normal_(), laid_out(v_dim, device).normal_()
        out = ours(q.requires_grad_(requires_grad), q, v)
        assert out.stride() == v.stride()
        assert out.is_meta or distance(out.detach(), torchs(q, q, v).detach()) < 0.01


def test_meta_tensors_get_results_gradients_and_refusals():
    q, k, v = (tensor.to("meta").requires_grad_() for tensor in qkv(dims=(192, 128)))
    out, lse = attnjit.flash_attn_func(q, k, v, dropout_p=0.1, return_lse=True)
    assert (out.shape, lse.shape, out.device) == ((2, 150, 4, 128), (2, 4, 150), q.device)
    assert torch.autograd.grad(out.sum(), v)[0].shape == v.shape
    with pytest.raises(attnjit.Error) as caught:
        attnjit.flash_attn_func(q, k[..., :64], v)
    assert caught.value.field.startswith("k.shape")


def counted(function):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        result = function()
    return result, counter.get_total_flops()


def test_flops_are_counted_as_for_torchs_flash_attention():
    from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count

    q, k, v = (tensor.requires_grad_() for tensor in small())
    shapes = [(2, 4, length, 64) for length in (20, 30, 30)]
    assert counted(lambda: attend(q, k, v))[1] == sdpa_flop_count(*shapes)
    out = attend(q, k, v)  # Only the backward pass is watched.
    assert counted(out.sum().backward)[1] == sdpa_backward_flop_count(shapes[0], *shapes)

    rows = [tensor.detach().flatten(0, 1) for tensor in (q, k, v)]
    starts = integers(0, 15, 40), integers(0, 30, 60)
    ragged = partial(attnjit.flash_attn_varlen_func, *rows, *starts, 25, 30, causal=True)
    assert counted(ragged)[1] == sdpa_flop_count(*shapes)


def by_make_fx(function, inputs, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(*inputs)


@pytest.mark.filterwarnings("ignore")  # torch.jit is deprecated, and warns of each shape it reads.
@pytest.mark.parametrize(
    "trace",
    [
        by_make_fx,
        partial(by_make_fx, tracing_mode="symbolic"),
        partial(by_make_fx, pre_dispatch=True),
        lambda function, inputs: torch.jit.trace(function, inputs, check_trace=False),
        lambda function, _: torch.fx.symbolic_trace(function),
        lambda function, _: torch.func.functionalize(function),
    ],
    ids=["make_fx", "symbolic", "pre_dispatch", "jit.trace", "symbolic_trace", "functionalize"],
)
def test_a_trace_records_the_call_and_not_its_result(trace):
    def function(q, k, v):
        heads_first = [tensor.transpose(1, 2) for tensor in (attend(q, k, v), k, v)]
        return ours(*heads_first, enable_gqa=True)

    traced, inputs = trace(function, tuple(small())), small()
    assert torch.equal(traced(*inputs), function(*inputs))


def test_a_traced_call_follows_autocast():
    inputs = small()
    traced = by_make_fx(lambda q, k, v: attend(q, k, v), inputs)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert torch.equal(traced(inputs[0].float(), *inputs[1:]), attend(*inputs))


@pytest.mark.parametrize("name", ["q", "k", "v", "bias", "d_out"])
def test_a_subclass_with_no_memory_may_be_any_tensor(name):
    from torch.testing._internal.two_tensor import TwoTensor

    def function(q, k, v, bias, d_out):
        return attnjit.backward(d_out, q, k, v, out, lse, **options(bias)).q

    def options(bias):
        return {"bias": bias, "sinks": sinks, "causal": True, "deterministic": True}

    plain = dict(zip("qkv", small(), strict=True), bias=random(2, 4, 20, 30))
    sinks = random(4, dtype=torch.float32)
    out, lse = attend(**plain, sinks=sinks, return_lse=True)
    plain["d_out"] = torch.randn_like(out)
    given = plain | {name: TwoTensor(plain[name], plain[name].clone())}
    assert torch.equal(function(**given).b, function(**plain))
    d_out = given.pop("d_out")
    q = given.pop("q").detach().requires_grad_()
    found = attend(q, **given, sinks=sinks)
    assert torch.equal(getattr(found, "b", found), out)
    assert torch.equal(torch.autograd.grad(found, q, d_out)[0].b, function(**plain))


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.full)])
def test_jagged_nested_tensors_are_a_ragged_batch(compiled):
    offsets = integers(0, 15, 40).long()

    def nested(*rows):
        tensors = [torch.nested.nested_tensor_from_jagged(t, offsets) for t in rows]
        return function(*(tensor.transpose(1, 2) for tensor in tensors)).transpose(1, 2).values()

    def apart(*rows):
        sequences = zip(*(t.transpose(0, 1).split([15, 25], 1) for t in rows), strict=True)
        return torch.cat([torchs(*sequence) for sequence in sequences], 1).transpose(0, 1)

    function = torch.compile(ours, fullgraph=True, backend="aot_eager") if compiled else ours
    *inputs, d_out = random(4, 40, 4, 64)
    assert_near(with_gradients(nested, inputs, [d_out]), with_gradients(apart, inputs, [d_out]))
