"""The kernel of torch's scaled_dot_product_attention."""

from __future__ import annotations

import math
import sys
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.backends import cuda

from attnjit import _gpu
from attnjit._abi import Error
from attnjit._attention import attend
from attnjit._call import Call
from attnjit._launch import Upstream
from attnjit._sdpa import OWN_NAMES, call_of
from attnjit._torch import dispatch, launch, ops, tracing
from attnjit._torch.reader import PLAIN_TENSORS
from attnjit.integrations.pytorch.rule import TOO_SMALL, declined, is_small, report, require_gain

OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
TORCHS_KEY = torch._C.DispatchKey.CompositeImplicitAutograd

_FUNCTION = "scaled_dot_product_attention"
_TRACED_TENSORS = (*PLAIN_TENSORS, FakeTensor, FunctionalTensor)
_INPUTS = ("q", "k", "v", "bias", "bool_mask", "dropout_seed")
_BIAS = _INPUTS.index("bias")
_ALIGNED_KEYS = 8  # The kernels load a bias fastest if its rows start at multiples of 16 bytes.


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *args: Any, **keywords: Any
) -> torch.Tensor:
    if query.is_cuda or query.device.type == _gpu.DEVICE_TYPE:
        if _is_small(query, value):  # Such a call cannot spare the time of an exception.
            report(_FUNCTION, TOO_SMALL)
        else:
            try:
                return ours(query, key, value, *args, **keywords)
            except Error as reason:
                report(_FUNCTION, reason, OWN_NAMES)
    return _torchs(query, key, value, *args, **keywords)


def _is_small(query: torch.Tensor, value: torch.Tensor) -> bool:
    """A compiled call has no size yet."""
    if type(query) not in PLAIN_TENSORS or query.is_nested or value.is_nested:
        return False
    q, v = query.shape, value.shape
    if len(q) < 2 or len(v) < 2:
        return False
    *leading, rows, dim = q
    return is_small(math.prod(leading), rows, v[-2], dim + v[-1], query.dtype)


def _torchs(*args: Any, **keywords: Any) -> torch.Tensor:
    out: torch.Tensor = OPERATOR._op_dk(TORCHS_KEY, *args, **keywords)
    return out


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
    """Raises an Error for a call that is better left to torch."""
    tensors = (query, key, value) if attn_mask is None else (query, key, value, attn_mask)
    require_usual_context()
    is_traced = _check_kinds(tensors)
    _require_agreement(query, key, value, attn_mask, dropout_p)
    has_backward = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    # A checkpoint runs a call without gradients and then with them, and both must drop alike.
    drops = dropout_p > 0
    require_gain(query, value, query.shape[-2], has_backward or drops, drops and attn_mask is None)
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = _fastest_form(attn_mask, query.dtype)
    call, leading = call_of(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)

    if is_traced:
        out: torch.Tensor = attend(dict(call))
        if not _is_dtensor(query):
            like_torchs = launch.TORCH.output(_with_torchs_layout(call, leading is not None))
            out = out if like_torchs.stride() == out.stride() else like_torchs.copy_(out)
    else:
        if drops:
            call["dropout_seed"] = dispatch.new_seed(query)
        call["refuse_simt"] = True
        if has_backward:
            inputs = [call.pop(name, None) for name in _INPUTS]
            out = _Attention.apply(call, leading is not None, *inputs)
        else:
            out = launch.forward(_with_torchs_layout(call, leading is not None))["out"]
    return out if leading is None else out.reshape(*leading, *out.shape[2:])


def require_usual_context() -> None:
    if not (
        cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    ):
        raise declined("sdpa_kernel", "in force", "it allows no fused kernel")
    if forward_ad._current_level >= 0:
        raise declined("forward-mode differentiation", "in force", "attnjit has none")
    if torch._C._functorch.peek_interpreter_stack() is not None:
        raise declined("a transform of torch.func", "in force", "it has rules for torch's kernels")


def _check_kinds(tensors: tuple[torch.Tensor, ...]) -> bool:
    """Returns whether a tracer or a mode must see the call."""
    is_traced, device = torch._C._len_torch_dispatch_stack() > 0, tensors[0].device
    for tensor in tensors:
        if type(tensor) not in PLAIN_TENSORS:
            if _is_dtensor(tensor):
                _require_whole_sequences(tensor)
            elif type(tensor) not in _TRACED_TENSORS:
                reason = "a subclass knows only torch's operators"
                raise declined("a tensor's type", type(tensor).__name__, reason)
            is_traced = True
        if tensor.is_nested or tensor.layout != torch.strided or tensor.device != device:
            raise declined("a tensor", "nested, sparse or elsewhere", "attnjit takes none such")
        if tensor.dim() < 2 or tensor.numel() == 0:
            raise declined("a tensor's shape", list(tensor.shape), "it has no rows")
    return is_traced


def _is_dtensor(tensor: torch.Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # A build of torch may lack it.
    return module is not None and type(tensor) is module.DTensor


def _require_whole_sequences(tensor: Any) -> None:
    """torch's context parallelism shards them, in an order that only its own rules know."""
    if any(getattr(each, "dim", -1) >= tensor.dim() - 2 for each in tensor.placements):
        reason = "attnjit takes shards of the batch or of the heads"
        raise declined("a DTensor's placement", tensor.placements, reason)


def _require_agreement(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None, dropout_p: float
) -> None:
    """attnjit takes some calls that torch refuses, and in a trace would refuse others too late."""
    (*_, rows, dim), (*_, keys, k_dim) = q.shape, k.shape
    agrees = q.dtype == k.dtype == v.dtype and dim == k_dim and keys == v.shape[-2]
    if agrees and mask is not None:
        *_, mask_rows, mask_keys = mask.shape
        agrees = (
            mask.dtype in (torch.bool, torch.float32, q.dtype)
            and (mask_rows == 1 or mask_rows == rows)
            and (mask_keys == 1 or mask_keys == keys)
        )
    if not agrees:
        raise declined("a dtype or a length", "not the same in all tensors", "they must agree")
    if not 0 <= dropout_p < 1:
        raise declined("dropout_p", dropout_p, "attnjit takes a rate below 1")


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


def _with_torchs_layout(call: Call, is_broadcast: bool) -> Call:
    """The output must lie as that of the kernel that torch would pick, as the program may view it.

    The call gets an `out` unless that is the layout of the query, which a launch gives by itself.
    """
    q: torch.Tensor = call["q"]
    (batch, heads, rows, _), dim = q.shape, call["v"].shape[-1]
    if is_broadcast or q.stride(-1) != 1:  # Plain matrix products.
        return {**call, "out": q.new_empty(batch, heads, rows, dim)}
    has_mask = call.get("bias") is not None or call.get("bool_mask") is not None
    lacks_cudnn = has_mask and not _gpu.target(q.get_device()).startswith(b"sm_9")
    if q.dtype == torch.float32 or dim > 256 or lacks_cudnn:  # The memory-efficient kernel.
        strides = rows * heads * dim, dim, heads * dim, 1
        return {**call, "out": q.new_empty_strided((batch, heads, rows, dim), strides)}
    return call


class _Attention(torch.autograd.Function):
    """Unlike the package's own, it has torch's backward pass to fall back on."""

    @staticmethod
    def forward(ctx: Any, options: Call, is_broadcast: bool, *inputs: torch.Tensor | None) -> Any:
        call = {**options, **dict(zip(_INPUTS, inputs, strict=True))}
        call["return_lse"] = True
        out, lse = launch.forward(_with_torchs_layout(call, is_broadcast)).values()
        ctx.options = {name: options[name] for name in ("dropout_p", "softmax_scale", "causal")}
        ctx.is_broadcast = is_broadcast
        ctx.save_for_backward(out, lse, *inputs)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor) -> Any:
        saved = ctx.saved_tensors  # A checkpoint gives them only once.
        has_dropout = ctx.options["dropout_p"] > 0  # torch would drop other weights.
        try:
            if has_dropout or not torch.is_grad_enabled():
                return _our_gradients(ctx, d_out, *saved)
            raise declined("create_graph", True, "attnjit has no second derivative")
        except Error as reason:
            if has_dropout:
                raise
            report(f"the backward pass of {_FUNCTION}", reason)
        return _torchs_gradients(ctx, d_out, *saved[2:])


def _our_gradients(
    ctx: Any, d_out: torch.Tensor, out: torch.Tensor, lse: torch.Tensor, *inputs: Any
) -> tuple[torch.Tensor | None, ...]:
    call = {**ctx.options, **dict(zip(_INPUTS, inputs, strict=True))}
    call["offset"] = 0 if call["causal"] else None
    call.update({name: call[name].transpose(1, 2) for name in "qkv"})
    upstream = Upstream(out.transpose(1, 2), lse, d_out.transpose(1, 2), None)
    wants_bias = ctx.needs_input_grad[2 + _BIAS]
    is_traced = torch.is_grad_enabled() or tracing.is_gradient_traced(upstream)
    run = ops.backward if is_traced else launch.backward
    gradients = run(call, upstream, ["bias"] if wants_bias else [])
    d_qkv = (gradient.transpose(1, 2) for gradient in gradients[:3])
    return None, None, *d_qkv, gradients[3] if wants_bias else None, None, None


def _torchs_gradients(
    ctx: Any, d_out: torch.Tensor, *inputs: Any
) -> tuple[torch.Tensor | None, ...]:
    """Runs the forward pass again, on torch's kernel."""
    keeps_graph, needed = torch.is_grad_enabled(), ctx.needs_input_grad[2:]
    with torch.enable_grad():
        # Views keep the gradients apart where one tensor is passed twice.
        views: list[Any] = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        q, k, v, bias, bool_mask, _ = views
        options = {"scale": ctx.options["softmax_scale"], "enable_gqa": q.shape[1] != k.shape[1]}
        mask = bool_mask if bias is None else bias
        if ctx.is_broadcast:  # torch would have taken plain products, as it does at rank 5.
            q, k, v = q[None], k[None], v[None]
        out = _torchs(q, k, v, mask, 0.0, ctx.options["causal"], **options).view_as(d_out)
    wanted = [view for view, is_needed in zip(views, needed, strict=True) if is_needed]
    gradients = iter(torch.autograd.grad(out, wanted, d_out, create_graph=keeps_graph))
    return None, None, *(next(gradients) if is_needed else None for is_needed in needed)
