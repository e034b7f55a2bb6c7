"""FlexAttention's meaning in plain torch, with the mods run on every score at once."""

import pytest
from device import DEVICE
from reference import random

import attnjit

torch = pytest.importorskip("torch")
flex = pytest.importorskip("torch.nn.attention.flex_attention")

FEW = 8  # Among fewer numbers, plain attention's largest error may be near zero by luck.


def qkv(q_len=150, kv_len=210, batch=2, heads=2, kv_heads=2):
    shapes = [(heads, q_len), (kv_heads, kv_len), (kv_heads, kv_len)]
    return [random(batch, *shape, 64) for shape in shapes]


def blocks(mask_mod, q_len=150, kv_len=210, batch=None, heads=None, **keywords):
    return flex.create_block_mask(mask_mod, batch, heads, q_len, kv_len, DEVICE, **keywords)


class Gathering(torch.overrides.TorchFunctionMode):
    """torch would take an index of no axes for a Python number, which vmap cannot give it."""

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        if func is torch.Tensor.__getitem__:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(map(torch.is_tensor, index)):
                index = [torch.as_tensor(x, device=DEVICE) for x in index]
                return torch.ops.aten.index(args[0], index)
        return func(*args, **(kwargs or {}))


def everywhere(mod, shape, *scores):
    for axis in reversed(range(4)):
        mod = torch.vmap(
            mod, (0,) * len(scores) + tuple(0 if i == axis else None for i in range(4))
        )
    with Gathering():
        return mod(*scores, *(torch.arange(extent, device=DEVICE) for extent in shape))


def plain(q, k, v, score_mod=None, block_mask=None, scale=None):
    """The output and the LSE, in the dtype of q."""
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if score_mod:
        wide = torch.promote_types(q.dtype, torch.float32)
        scores = everywhere(score_mod, scores.shape, scores.to(wide)).to(q.dtype)
    if block_mask:
        listed = block_mask.to_dense().bool()
        for axis, size in zip((2, 3), block_mask.BLOCK_SIZE, strict=True):
            listed = listed.repeat_interleave(size, axis).narrow(axis, 0, scores.shape[axis])
        seen = everywhere(block_mask.mask_mod, scores.shape) & listed
        scores = scores.masked_fill(~seen, -torch.inf)
    # A sink too small to count keeps NaN out of the rows that see no key.
    scores = torch.cat([scores, torch.full_like(scores[..., :1], -1e4)], -1)
    return scores.softmax(-1)[..., :-1] @ v, scores.logsumexp(-1)


def gradient_given(out, d_out, tensor, inputs, *mods):
    """The exact one of a captured tensor, if each row's delta comes from `out`, as in a kernel."""
    exact, lse = plain(*(x.detach().double() for x in inputs), *mods)
    d_lse = (d_out * (exact - out)).sum(-1).detach()
    return torch.autograd.grad([exact, lse], tensor, [d_out.double(), d_lse])[0]


def assert_matches(inputs, *mods, learned=(), attend=attnjit.flex_attention, backward=True):
    """It errs at most twice as much as plain attention in the same dtype, and gradients thrice.

    For a gradient of few numbers the output counts as given: its rounding is too few samples.
    """
    d_out = torch.randn_like(inputs[0])

    def results(function, dtype):
        leaves = [tensor.detach().to(dtype).requires_grad_(backward) for tensor in inputs]
        out = function(*leaves)
        if not backward:
            return [out]
        gradients = torch.autograd.grad(out, [*leaves, *learned], d_out.to(dtype))
        return [out, *gradients]

    dtype = inputs[0].dtype
    with torch.set_grad_enabled(backward):
        found = results(lambda *qkv: attend(*qkv, *mods, enable_gqa=True), dtype)
        exact, rounded = (
            results(lambda *qkv: plain(*qkv, *mods)[0], each) for each in (torch.float64, dtype)
        )
    unit = torch.finfo(dtype).eps * (16 if dtype == torch.float32 else 1)
    for index, (ours, truth, usual) in enumerate(zip(found, exact, rounded, strict=True)):
        assert (ours.shape, ours.dtype) == (usual.shape, usual.dtype)
        allowed = (3 if index else 2) * (usual - truth).abs().max() + unit * truth.abs().max()
        wanted = truth
        if index > len(inputs) and truth.count_nonzero() < FEW:
            tensor = learned[index - len(inputs) - 1]
            wanted = gradient_given(found[0], d_out, tensor, inputs, *mods)
        assert (ours - wanted).abs().max() <= allowed, f"result {index}"


@pytest.fixture
def same_draws(monkeypatch):
    """A GPU gets the random numbers that the emulator gets. Its own generator has others."""
    import torch._dynamo  # Its import notes which functions are torch's own.

    def on_the_cpu(draw):
        def moved(*arguments, device=DEVICE, requires_grad=False, **keywords):
            drawn = draw(*arguments, device="cpu", **keywords)
            return drawn.to(device).requires_grad_(requires_grad)

        return moved

    for name in ("rand", "randn", "randn_like"):
        monkeypatch.setattr(torch, name, on_the_cpu(getattr(torch, name)))


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each call that flex_attention makes."""
    from attnjit._flex import call

    made, attend = [], call.attend

    def record(keywords, own_names):
        made.append({name: value for name, value in keywords.items() if value is not None})
        return attend(keywords, own_names)

    monkeypatch.setattr(call, "attend", record)
    return made
