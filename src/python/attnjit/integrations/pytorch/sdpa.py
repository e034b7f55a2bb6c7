"""The kernel of torch's scaled_dot_product_attention."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch

from attnjit import _gpu
from attnjit._abi import Error
from attnjit._attention import attend
from attnjit._call import Call
from attnjit._launch import Upstream
from attnjit._sdpa import OWN_NAMES, call_of
from attnjit._torch import dispatch, gradients, launch
from attnjit.integrations.pytorch import quantizing
from attnjit.integrations.pytorch.obstacles import is_dtensor, is_traced, obstacle
from attnjit.integrations.pytorch.rule import declined, has_masked_cudnn, report

OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
TORCHS_KEY = torch._C.DispatchKey.CompositeImplicitAutograd

_FUNCTION = "scaled_dot_product_attention"
_ALIGNED_KEYS = 8  # The kernels load a bias fastest if its rows start at multiples of 16 bytes.

_torchs = partial(OPERATOR._op_dk, TORCHS_KEY)


def attention(*args: Any, **keywords: Any) -> Any:
    query = args[0]
    if query.is_cuda or query.device.type == _gpu.DEVICE_TYPE:
        if reason := obstacle(*args[:5]):
            report(_FUNCTION, reason)
        else:
            try:
                return ours(*args, **keywords)
            except Error as error:
                report(_FUNCTION, error, OWN_NAMES)
    return _torchs(*args, **keywords)


def ours(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """For a call with no `obstacle`. It raises an Error if the library refuses that."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = _fastest_form(attn_mask, query.dtype)
    call, leading = call_of(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    is_broadcast = leading is not None
    quantizing.apply(call)

    if is_traced(query, key, value, attn_mask):
        out: torch.Tensor = attend(dict(call))
        if not is_dtensor(type(query)):
            like_torchs = launch.TORCH.output({**call, "out": _torchs_output(call, is_broadcast)})
            out = out if like_torchs.stride() == out.stride() else like_torchs.copy_(out)
    else:
        if dropout_p:
            call["dropout_seed"] = dispatch.new_seed(query)
        if (given := _torchs_output(call, is_broadcast)) is not None:
            call["out"] = given
        call["refuse_simt"] = True
        if torch.is_grad_enabled() and (query.requires_grad or gradients.any_requires_grad(call)):
            out = gradients.forward_with_autograd(call, partial(_backward, is_broadcast))["out"]
        else:
            out = launch.forward(call)["out"]
    return out if leading is None else out.reshape(*leading, *out.shape[2:])


def _fastest_form(mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A boolean mask that varies by query becomes a bias, as it does in torch.

    The kernels read such a mask score by score, which pays only if it hides whole tiles, and the
    host cannot know that.
    """
    shape, strides = mask.shape, mask.stride()
    if shape[-2] == 1:
        return mask
    if strides[-2] == 0:
        return mask.narrow(-2, 0, 1)
    for axis, stride in enumerate(strides[:-2]):
        if stride == 0:  # An expanded axis should take no memory in the bias either.
            mask = mask.narrow(axis, 0, 1)
    keys = shape[-1]
    if type(keys) is not int or keys % _ALIGNED_KEYS:  # Asking a symbol would cost a guard.
        mask = torch.constant_pad_nd(mask, (0, -keys % _ALIGNED_KEYS))
    bias = torch.where(mask.contiguous(), mask.new_zeros((), dtype=dtype), -math.inf)
    return bias[..., :keys].expand(shape)


def _torchs_output(call: Call, is_broadcast: bool) -> torch.Tensor | None:
    """The output must lie as that of the kernel that torch would pick, as the program may view it.

    None stands for the layout of the query, which a launch gives by itself.
    """
    q: torch.Tensor = call["q"]
    dim = call["v"].shape[3]
    if is_broadcast or q.stride()[3] != 1:  # Plain matrix products.
        return q.new_empty(*q.shape[:3], dim)
    has_mask = "bias" in call or "bool_mask" in call
    lacks_cudnn = has_mask and not has_masked_cudnn(q.device)
    if q.dtype is torch.float32 or dim > 256 or lacks_cudnn:  # The memory-efficient kernel.
        batch, heads, rows, _ = q.shape
        strides = rows * heads * dim, dim, heads * dim, 1
        return q.new_empty_strided((batch, heads, rows, dim), strides)
    return None


def _backward(is_broadcast: bool, call: Call, upstream: Upstream, wanted: list[str]) -> list[Any]:
    """Ours, with torch's to fall back on."""
    call["refuse_simt"] = None
    has_dropout = call["dropout_p"] > 0  # torch would drop other weights.
    try:
        if has_dropout or not torch.is_grad_enabled():
            return gradients.backward_pass(call, upstream, wanted)
        raise declined("create_graph", True, "attnjit has no second derivative")
    except Error as reason:
        if has_dropout:
            raise
        report(f"the backward pass of {_FUNCTION}", reason)
    return _torchs_gradients(is_broadcast, call, upstream.d_out, ("q", "k", "v", *wanted))


def _torchs_gradients(
    is_broadcast: bool, call: Call, d_out: torch.Tensor, names: tuple[str, ...]
) -> list[torch.Tensor | None]:
    """Runs the forward pass again, on torch's kernel."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep the gradients apart where one tensor is passed twice.
        views = {name: call[name].view_as(call[name]) for name in names}
        q, k, v = (views[name] for name in "qkv")
        mask = views.get("bias", call.get("bias", call.get("bool_mask")))
        options = {"scale": call["softmax_scale"], "enable_gqa": q.shape[1] != k.shape[1]}
        if is_broadcast:  # torch would have taken plain products, as it does at rank 5.
            q, k, v = q[None], k[None], v[None]
        out = _torchs(q, k, v, mask, 0.0, call["causal"], **options).view_as(d_out)
    needed = [view for view in views.values() if view.requires_grad]
    found = iter(torch.autograd.grad(out, needed, d_out, create_graph=keeps_graph))
    return [next(found) if view.requires_grad else None for view in views.values()]
