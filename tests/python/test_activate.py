"""activate(): torch's own scaled_dot_product_attention on attnjit, and the calls that it leaves."""

from functools import partial

import pytest
from device import DEVICE, EMULATED
from reference import assert_accurate, assert_matches, distance, random, with_gradients

import attnjit
from attnjit import _abi, _gpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

sdpa = torch.nn.functional.scaled_dot_product_attention


def plain(*args, **keywords):
    # By default it widens 16 bits, and would not show the error of plain attention in them.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return sdpa(*args, **keywords)


def qkv(lead=(2, 2), kv_lead=None, dim=64, dtype=torch.bfloat16):
    shapes = [(*lead, 70, dim), *[(*(kv_lead or lead), 88, dim)] * 2]
    return [random(*shape, dtype=dtype) for shape in shapes]


def seen(*shape):
    return torch.rand(shape, device=DEVICE) < 0.7


CALLS = {
    "plain": lambda: (qkv(), {"scale": 0.2}),
    "causal and grouped": lambda: (qkv((2, 4), (2, 2)), {"is_causal": True, "enable_gqa": True}),
    "rank 3": lambda: (qkv((3,)), {}),
    "broadcast": lambda: (qkv((2, 2, 2), (2, 1)), {}),
    "boolean mask": lambda: (qkv(), {"attn_mask": seen(2, 1, 70, 88)}),
    "mask of the keys": lambda: (qkv(), {"attn_mask": seen(2, 1, 1, 88).expand(2, 2, 70, 88)}),
    "expanded mask": lambda: (qkv(), {"attn_mask": seen(70, 88).expand(2, 2, 70, 88)}),
    "fp32": lambda: (qkv((1, 1), dim=128, dtype=torch.float32), {}),
    "learned bias": lambda: ([*qkv(), random(1, 2, 70, 88)], {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_both_passes_run_on_attnjit(name, launches):
    inputs, keywords = CALLS[name]()
    upstream = [torch.randn_like(plain(*inputs, **keywords))]
    attnjit.activate()
    assert_matches(partial(sdpa, **keywords), partial(plain, **keywords), inputs, upstream)
    assert launches == {"forward": 1, "backward": 1}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_under_autocast(mode, launches):
    with mode(), torch.autocast(DEVICE, torch.bfloat16), attnjit.activate():
        inputs = qkv()
        found = sdpa(*(tensor.float() for tensor in inputs))
    assert torch.equal(found, attnjit.scaled_dot_product_attention(*inputs))
    assert launches["forward"] == 2


@pytest.mark.parametrize("hidden", ["-inf", "least"])
def test_a_float_mask_may_hide_keys_and_whole_rows(hidden, launches):
    inputs, visible = qkv(), seen(1, 2, 70, 88)
    visible[..., 5, :] = False
    low = -torch.inf if hidden == "-inf" else torch.finfo(torch.bfloat16).min
    mask = torch.where(visible, 0, low).bfloat16()
    with attnjit.activate():
        found = sdpa(*inputs, mask)
    assert launches["forward"] == 1
    assert distance(found, plain(*(tensor.double() for tensor in (*inputs, mask)))) < 0.01


@pytest.mark.parametrize("keys", [88, 77])
def test_a_boolean_mask_may_hide_whole_rows(keys, launches):
    q, k, v = qkv()
    inputs, upstream = [q, k[..., :keys, :], v[..., :keys, :]], [random(2, 2, 70, 64)]
    mask = seen(70, keys)
    mask[5] = False
    with attnjit.activate():
        found = with_gradients(partial(sdpa, attn_mask=mask), inputs, upstream)
    assert_accurate(found, partial(plain, attn_mask=mask), inputs, upstream)
    assert not found[0][..., 5, :].any()
    assert launches == {"forward": 1, "backward": 1}


def test_only_a_mask_that_varies_by_query_becomes_a_bias_with_aligned_rows():
    from attnjit.integrations.pytorch.sdpa import _fastest_form

    of_keys = _fastest_form(seen(2, 1, 1, 77).expand(2, 4, 70, 77), torch.float16)
    assert (of_keys.dtype, of_keys.shape) == (torch.bool, (2, 4, 1, 77))
    bias = _fastest_form(seen(77, 70).mT.expand(2, 4, 70, 77), torch.float16)
    assert (bias.dtype, bias.shape) == (torch.float16, (2, 4, 70, 77))
    assert bias.stride() == (0, 0, 80, 1)


@pytest.mark.parametrize(("trains", "factor"), [(False, 1), (True, 4)])
def test_a_small_call_stays_with_torch_unless_it_is_captured(
    trains, factor, launches, reasons, monkeypatch
):
    inputs = [tensor.requires_grad_(trains) for tensor in qkv()]
    size = 2 * 4 * 128 * 88 * (64 + 64) // factor
    for least, captures, count in ((size + 1, False, 0), (size, False, 1), (size + 1, True, 2)):
        monkeypatch.setattr("attnjit.integrations.pytorch.rule.LEAST_FLOPS", least)
        monkeypatch.setattr(_gpu, "is_capturing", partial(bool, captures))
        with attnjit.activate():
            sdpa(*inputs)
        assert launches["forward"] == count
    assert ["the call is small" in message for message in reasons] == [True]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)], ids=str)
@pytest.mark.parametrize("has_gradients", [False, True])
def test_the_output_has_the_order_of_the_query_in_memory(order, has_gradients, launches):
    q = torch.empty_permuted((2, 2, 70, 64), (*order, 3), device=DEVICE, dtype=torch.bfloat16)
    q.normal_().requires_grad_(has_gradients)
    torchs = sdpa(q, q, q)
    with attnjit.activate():
        found = sdpa(q, q, q)
    assert launches["forward"] == 1
    assert distance(found.detach(), torchs.detach()) < 0.01
    assert found.stride() == (q if EMULATED else torchs).stride()


def test_a_with_undoes_only_what_it_did(launches):
    inputs = qkv()

    def is_active():
        before = launches["forward"]
        sdpa(*inputs)
        return launches["forward"] > before

    with attnjit.activate():
        with attnjit.activate():
            assert is_active()
        assert is_active()
    assert not is_active()
    attnjit.activate()
    attnjit.activate()
    assert is_active()
    attnjit.deactivate()
    attnjit.deactivate()
    assert not is_active()


def test_torchs_registry_names_ends_and_restarts_it(launches):
    registry = torch.nn.attention
    if not hasattr(registry, "restore_flash_attention_impl"):
        pytest.skip("this torch has no such registry")
    inputs = qkv()
    attnjit.activate()
    assert registry.current_flash_attention_impl() == "attnjit"
    registry.restore_flash_attention_impl()
    sdpa(*inputs)
    assert launches["forward"] == 0
    registry.activate_flash_attention_impl("attnjit")
    sdpa(*inputs)
    assert launches["forward"] == 1
    attnjit.deactivate()
    assert registry.current_flash_attention_impl() is None


@pytest.mark.parametrize("starts_active", [False, True])
def test_a_backward_pass_drops_what_its_forward_pass_dropped(starts_active, launches):
    q, k, _ = (tensor[..., :64, :] for tensor in qkv())
    v = torch.eye(64, device=DEVICE, dtype=q.dtype).repeat(2, 2, 1, 1).requires_grad_()
    switches = [attnjit.deactivate, attnjit.activate]
    switches[starts_active]()
    weights = sdpa(q, k, v, torch.ones_like(seen(1, 64)), dropout_p=0.5)
    switches[not starts_active]()
    d_out = torch.randn_like(weights)
    weights.backward(d_out)
    assert 0.45 < (weights == 0).float().mean() < 0.55
    assert distance(v.grad, weights.detach().double().mT @ d_out.double()) < 0.01
    assert launches["forward"] == launches["backward"] == starts_active


def test_dropout_follows_torchs_seed_through_a_checkpoint(launches):
    from torch.utils.checkpoint import checkpoint

    inputs, upstream = qkv(), [random(2, 2, 70, 64)]
    attend, results = partial(sdpa, attn_mask=seen(1, 88), dropout_p=0.3), []
    attnjit.activate()
    for function in (attend, partial(checkpoint, attend, use_reentrant=False)):
        torch.manual_seed(1)
        results.append(with_gradients(function, inputs, upstream))
    assert max(map(distance, *results)) < 0.001
    assert launches == {"forward": 3, "backward": 2}
    assert not torch.equal(attend(*inputs), results[0][0])


@pytest.mark.parametrize(("dim", "dtype"), [(64, torch.bfloat16), (512, torch.float32)])
def test_dropout_that_trains_on_torch_stays_there_without_gradients(dim, dtype, launches, reasons):
    """The first pass of a reentrant checkpoint has none, and must drop what the second drops."""
    with attnjit.activate(), torch.no_grad():
        sdpa(*qkv(dim=dim, dtype=dtype), dropout_p=0.3)
    assert launches["forward"] == 0
    assert f"is {dim}" in reasons[0]


def test_a_second_derivative_is_torchs(launches, reasons):
    def penalty_gradient(x):
        x = x.detach().requires_grad_()
        (first,) = torch.autograd.grad(sdpa(x, x, x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0]

    x = random(1, 1, 3, 70, 64) / 2  # At rank 5 torch takes plain products, which have one.
    wanted = penalty_gradient(x.double())
    attnjit.activate()
    assert distance(penalty_gradient(x), wanted) < 0.03
    assert launches["forward"] == 1
    assert "create_graph is True" in reasons[0]


def test_dropout_allows_a_graph_of_the_gradients_and_a_batch_of_them(launches):
    inputs, upstream = with_leaves(qkv()), random(2, 2, 2, 70, 64)
    with attnjit.activate():
        out = sdpa(*inputs, seen(1, 88), dropout_p=0.3)
    gradient = partial(torch.autograd.grad, out, inputs[0], retain_graph=True)
    (wanted,) = gradient(upstream[1])
    assert distance(gradient(upstream[1], create_graph=True)[0].detach(), wanted) < 0.001
    assert distance(gradient(upstream, is_grads_batched=True)[0][1], wanted) < 0.001
    assert launches["backward"] >= 3


def test_a_backward_pass_that_fails_falls_back(launches, reasons, monkeypatch):
    def fail(*_):
        raise attnjit.Error("unsupported", "the compiler", "missing", "install one")

    monkeypatch.setattr(_abi, "backward", fail)
    inputs, upstream = [*qkv(), random(1, 2, 70, 88)], [random(2, 2, 70, 64)]
    with attnjit.activate():
        found = with_gradients(sdpa, inputs, upstream)
    assert_accurate(found, plain, inputs, upstream)
    assert launches["forward"] == 1
    assert "the compiler is missing" in reasons[0]


def with_leaves(inputs):
    return [tensor.requires_grad_() for tensor in inputs]


def tangent(q, k, v):
    from torch.autograd import forward_ad

    with forward_ad.dual_level():
        return forward_ad.unpack_dual(sdpa(forward_ad.make_dual(q, q), k, v)).tangent


class Subclass(torch.Tensor):
    pass


# By what the log says: a function, and its inputs.
LEFT = {
    "query.dtype is torch.float64": lambda: (sdpa, qkv(dtype=torch.float64)),
    "fp32 prefill is 512": lambda: (sdpa, qkv(dim=512, dtype=torch.float32)),
    "640": lambda: (sdpa, qkv(dim=640)),
    "sdpa_kernel": lambda: (plain, qkv()),
    "forward-mode": lambda: (tangent, qkv((1, 1, 3))),
    "torch.func": lambda: (torch.func.grad(lambda *inputs: sdpa(*inputs).sum()), qkv((3,))),
    "Subclass": lambda: (sdpa, [tensor.as_subclass(Subclass) for tensor in qkv()]),
    "dropout_p is 1": lambda: (partial(sdpa, dropout_p=1.0), qkv((3,))),
    "shape is [0": lambda: (sdpa, qkv((0, 2))),
}


@pytest.mark.parametrize("reason", LEFT)
def test_a_call_stays_with_torch_and_the_log_says_why_once(reason, launches, reasons):
    function, inputs = LEFT[reason]()
    wanted = function(*inputs)
    attnjit.activate()
    for _ in range(2):
        found = function(*inputs)
        # On CUDA, torch answers an empty batch with None.
        assert found is None if wanted is None else torch.equal(found, wanted)
    assert launches["forward"] == 0
    assert [reason in message for message in reasons] == [True], reasons


@pytest.mark.parametrize(
    ("mask_rows", "trains", "count"), [(70, True, 0), (70, False, 1), (1, True, 1)]
)
def test_narrow_heads_under_a_mask_train_on_cudnn(mask_rows, trains, count, launches, monkeypatch):
    from attnjit.integrations.pytorch import rule

    monkeypatch.setattr(rule, "SLOW_MASKED_GRADIENTS", 64)
    inputs = [tensor.requires_grad_(trains) for tensor in qkv()]
    with attnjit.activate():
        sdpa(*inputs, seen(mask_rows, 88))
    assert launches["forward"] == (count if rule.has_masked_cudnn(inputs[0].device) else 1)


def test_a_gpu_for_which_torch_has_better_instructions(launches, reasons, monkeypatch):
    monkeypatch.setattr(_gpu, "target", lambda _ordinal: b"sm_100")
    with attnjit.activate():
        sdpa(*qkv())
    assert launches["forward"] == 0
    assert "the GPU is sm_100" in reasons[0]


def test_a_kernel_that_may_not_be_compiled_is_left_and_reaches_the_runtimes_log(launches, tmp_path):
    inputs, events = qkv(), []
    wanted = sdpa(*inputs)
    runtime = _abi._runtime()
    attnjit.configure(cache_dir=tmp_path, compile="forbid", log=events.append)
    try:
        with attnjit.activate():
            assert torch.equal(sdpa(*inputs), wanted)
    finally:
        _abi._shared["runtime"] = runtime
    assert launches["forward"] == 0
    assert events[-1].kind == "warning"
    assert events[-1].message.startswith("a call of scaled_dot_product_attention stays with torch")


MISTAKES = {
    "dtypes": lambda q, k, v: sdpa(q, k.half(), v),
    "heads": lambda q, k, v: sdpa(q.repeat(1, 2, 1, 1), k, v),
    "a long mask": lambda q, k, v: sdpa(q, k, v, random(2, 2, 70, 96)),
    "a mask of integers": lambda q, k, v: sdpa(q, k, v, seen(70, 88).byte()),
}


@pytest.mark.usefixtures("launches", "reasons")
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_torchs_error(name):
    messages = []
    for switch in (attnjit.deactivate, attnjit.activate):
        switch()
        with pytest.raises(RuntimeError) as caught:
            MISTAKES[name](*qkv())
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def block(q, k, v, mask):
    return sdpa(q * 2, k, v, mask).flatten(0, 1) + sdpa(q, k, v).view(4, -1, 64)


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, pytest.param(torch.inference_mode, marks=pytest.mark.full)]
)
def test_a_compiled_function_keeps_the_kernels_that_it_was_compiled_with(mode, launches):
    torch.compiler.reset()
    compiled = torch.compile(block, backend="aot_eager", fullgraph=True, dynamic=True)
    inputs, mask = with_leaves(qkv()), seen(2, 1, 70, 88)
    wanted = block(*(tensor.double() for tensor in inputs), mask)
    with mode():
        with attnjit.activate():
            compiled(*inputs, mask)
        found = compiled(*inputs, mask)
    assert distance(found.detach(), wanted.detach()) < 0.01
    assert launches["forward"] == 4
    if mode is torch.enable_grad:
        d_out = torch.randn_like(found)
        gradients = (torch.autograd.grad(out, inputs, d_out.to(out)) for out in (found, wanted))
        assert max(map(distance, *gradients)) < 0.02
        assert launches["backward"] == 2


@pytest.mark.full
def test_inductors_caches_keep_the_two_apart(launches, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    inputs, counts = qkv(), []
    for switch in (attnjit.deactivate, attnjit.activate) * 2:
        switch()
        torch.compiler.reset()
        found = torch.compile(lambda *inputs: sdpa(*inputs).flatten(0, 1), fullgraph=True)(*inputs)
        assert distance(found, plain(*inputs).flatten(0, 1)) < 0.02
        counts.append(launches["forward"])
    assert counts == [0, 1, 1, 2]


@pytest.mark.usefixtures("launches")
def test_an_exported_program_holds_torchs_operator():
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return sdpa(*inputs)

    with attnjit.activate():
        code = torch.export.export(Model(), tuple(qkv())).graph_module.code
    assert "aten.scaled_dot_product_attention" in code
    assert "attnjit" not in code
