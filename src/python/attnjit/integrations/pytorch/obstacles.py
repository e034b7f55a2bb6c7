"""What keeps a call of scaled_dot_product_attention with torch.

Every call is judged, so an eager one's verdict is kept by the outlines of its tensors, and is
returned, since an exception would take longer.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from typing import Any, NamedTuple

import torch
from torch._C import _get_flash_sdp_enabled, _len_torch_dispatch_stack
from torch._C._functorch import peek_interpreter_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.backends import cuda

from attnjit import _gpu
from attnjit._abi import Error
from attnjit._torch.reader import PLAIN_TENSORS
from attnjit.integrations.pytorch import rule
from attnjit.integrations.pytorch.rule import TOO_SMALL, declined

_TRACED_TENSORS = (*PLAIN_TENSORS, FakeTensor, FunctionalTensor)
_EAGER_TYPES = frozenset((*PLAIN_TENSORS, type(None)))


class _Outline(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    layout: torch.layout
    requires_grad: bool


_outline = operator.attrgetter(*_Outline._fields)


def obstacle(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
) -> Error | None:
    if reason := in_context():
        return reason
    if q.is_nested or k.is_nested or v.is_nested or (mask is not None and mask.is_nested):
        return declined("a tensor", "nested", "attnjit takes none such")
    outlines = _outline(q), _outline(k), _outline(v), None if mask is None else _outline(mask)
    if is_traced(q, k, v, mask):  # Such a call has no size yet.
        reasons = (_in_type(tensor) for tensor in (q, k, v, mask) if tensor is not None)
        return next(filter(None, reasons), None) or _in_outlines(
            outlines, dropout_p, torch.is_grad_enabled(), is_eager=False
        )
    reason = _in_kept_outlines(outlines, dropout_p, torch.is_grad_enabled())
    return None if reason is TOO_SMALL and _gpu.is_capturing() else reason


def in_context() -> Error | None:
    if not (
        _get_flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    ):
        return declined("sdpa_kernel", "in force", "it allows no fused kernel")
    if forward_ad._current_level >= 0:
        return declined("forward-mode differentiation", "in force", "attnjit has none")
    if peek_interpreter_stack() is not None:
        return declined("a transform of torch.func", "in force", "it has rules for torch's kernels")
    return None


def is_traced(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None) -> bool:
    """Whether a tracer, a mode or a subclass must see the call."""
    kinds = type(q), type(k), type(v), type(mask)
    return _len_torch_dispatch_stack() > 0 or not _EAGER_TYPES.issuperset(kinds)


def is_dtensor(kind: type) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # A build of torch may lack it.
    return module is not None and kind is module.DTensor


def forget() -> None:
    rule.forget()
    _in_kept_outlines.cache_clear()


def _in_type(tensor: Any) -> Error | None:
    if type(tensor) in _TRACED_TENSORS:
        return None
    if not is_dtensor(type(tensor)):
        reason = "a subclass knows only torch's operators"
        return declined("a tensor's type", type(tensor).__name__, reason)
    # torch's context parallelism shards sequences, in an order that only its own rules know.
    if any(getattr(each, "dim", -1) >= tensor.dim() - 2 for each in tensor.placements):
        reason = "attnjit takes shards of the batch or of the heads"
        return declined("a DTensor's placement", tensor.placements, reason)
    return None


def _in_outlines(
    outlines: tuple[Any, ...], dropout_p: float, has_grad_mode: bool, is_eager: bool = True
) -> Error | None:
    q, k, v, *masks = tensors = [_Outline(*each) for each in outlines if each]
    for tensor in tensors:
        if tensor.layout != torch.strided or tensor.device != q.device:
            return declined("a tensor", "sparse or elsewhere", "attnjit takes none such")
        if len(tensor.shape) < 2 or math.prod(tensor.shape) == 0:
            return declined("a tensor's shape", list(tensor.shape), "it has no rows")
    if not _agree(q, k, v, masks):
        return declined("a dtype or a length", "not the same in all tensors", "they must agree")
    if not 0 <= dropout_p < 1:
        return declined("dropout_p", dropout_p, "attnjit takes a rate below 1")

    # A checkpoint runs a call without gradients and then with them, and both must drop alike.
    drops = dropout_p > 0
    trains = drops or (has_grad_mode and any(tensor.requires_grad for tensor in tensors))
    (*leading, rows, dim), (*_, keys, v_dim) = q.shape, v.shape
    dims = int(dim), int(v_dim)
    if reason := rule.slower(q.device, q.dtype, dims, rows, trains, drops and not masks):
        return reason
    is_masked = any(mask.shape[-2] != 1 and not mask.requires_grad for mask in masks)
    is_masked_training = trains and not drops and is_masked
    if is_masked_training and (reason := rule.slower_under_mask(q.device, q.dtype, dims, rows)):
        return reason
    is_small = is_eager and rule.is_small(
        math.prod(leading), rows, keys, sum(dims), q.dtype, trains
    )
    return TOO_SMALL if is_small else None


_in_kept_outlines = functools.lru_cache(maxsize=1024)(_in_outlines)


def _agree(q: _Outline, k: _Outline, v: _Outline, masks: list[_Outline]) -> bool:
    """attnjit takes some calls that torch refuses, and in a trace would refuse others too late."""
    (*_, rows, dim), (*_, keys, k_dim) = q.shape, k.shape
    if not (q.dtype == k.dtype == v.dtype and dim == k_dim and keys == v.shape[-2]):
        return False
    return all(
        mask.dtype in (torch.bool, torch.float32, q.dtype)
        and (mask.shape[-2] == 1 or mask.shape[-2] == rows)
        and (mask.shape[-1] == 1 or mask.shape[-1] == keys)
        for mask in masks
    )
