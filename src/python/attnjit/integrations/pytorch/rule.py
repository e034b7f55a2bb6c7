"""Which calls attnjit takes from torch. A reason to leave one is an Error, as any refusal is."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from attnjit import _abi, _gpu
from attnjit._abi import Error
from attnjit._names import renamed
from attnjit._query import query

# From these sizes on, the GPU saves about the time that attnjit adds on a slow host: about 20 us
# without gradients, and 170 us with them.
LEAST_FLOPS = 2**34
_TRAINING_FACTOR = 4
TOO_SMALL = Error("unsupported", "the call", "small", "torch launches it sooner")

_FP32_COST = 8  # Of a product, beside one in 16 bits.
_MEMORY_BOUND_ROWS = 128  # Fewer queries take as long, since they read the same keys.
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# In fp32, torch's memory-efficient kernel is as fast at some sizes from this head dim on.
_SLOW_FP32_PREFILL = 257
_DECODE_ROWS = 16
_SLOW_DROPOUT = 64  # Up to this head dim, in 16 bits and without a mask.
SLOW_MASKED_GRADIENTS = 64  # Up to this head dim, but for the kernels of short sequences.
_SHORT_ROWS = 64
# cuDNN has the matrix instructions of these GPUs, and attnjit has only Ampere's there.
_TORCHS_TARGETS = ("sm_100", "sm_103", "sm_110")

_reported: set[tuple[str, str]] = set()


def is_small(
    sequences: int, rows: int, keys: int, dims: int, dtype: torch.dtype, trains: bool
) -> bool:
    """For an eager call. `sequences` counts each head, and `dims` sums the head dims of Q and V."""
    flops = 2 * sequences * max(rows, _MEMORY_BOUND_ROWS) * keys * dims
    if dtype is torch.float32:
        flops *= _FP32_COST
    return flops < LEAST_FLOPS * (_TRAINING_FACTOR if trains else 1)


def slower(
    device: torch.device,
    dtype: torch.dtype,
    dims: tuple[int, int],
    rows: int,
    has_backward: bool,
    only_drops: bool = False,
) -> Error | None:
    """The reason, unless attnjit is the faster for such calls, of `rows` queries a sequence.

    `only_drops` says that it has dropout and no mask.
    """
    is_slow_prefill = max(dims) >= _SLOW_FP32_PREFILL and dtype is torch.float32
    is_slow_prefill = is_slow_prefill and bool(rows > _DECODE_ROWS)  # It costs a trace a guard.
    return _reason(device.index, dtype, dims, has_backward, only_drops, is_slow_prefill)


def slower_under_mask(
    device: torch.device, dtype: torch.dtype, dims: tuple[int, int], rows: int
) -> Error | None:
    """For gradients with no dropout, under a mask that varies by query and is not learned."""
    is_narrow = max(dims) <= SLOW_MASKED_GRADIENTS and dtype is not torch.float32
    if is_narrow and has_masked_cudnn(device) and rows > _SHORT_ROWS:
        return declined("the head dim of gradients under a mask", max(dims), "torch is as fast")
    return None


def has_masked_cudnn(device: torch.device) -> bool:
    """Whether torch gives a call with a mask to cuDNN."""
    return _gpu.target(device.index).startswith(b"sm_9")


def require_gain(q: torch.Tensor, v: torch.Tensor, rows: int, has_backward: bool) -> None:
    dims = int(q.shape[-1]), int(v.shape[-1])
    require_none(slower(q.device, q.dtype, dims, rows, has_backward))


def require_none(reason: Error | None) -> None:
    if reason:
        raise Error(*reason.args)  # The reason itself is kept, and must hold no traceback.


def declined(field: str, value: object, reason: str) -> Error:
    return Error("unsupported", field, value, reason)


def refusal(
    target: str, dtype: torch.dtype, dims: tuple[int, int], **keywords: Any
) -> Error | None:
    """Why the library would not run such a call on a fast family."""
    with _disable_current_modes():  # A tracer must not see these tensors.
        q, v = (torch.empty(1, 128, 1, dim, dtype=dtype, device="meta") for dim in dims)
        return query(q, q, v, target=target, refuse_simt=True, **keywords).refusal


def report(function: str, reason: Error, own_names: Mapping[str, str] | None = None) -> None:
    """Logs each kind of reason once."""
    if (function, reason.field) not in _reported:
        _reported.add((function, reason.field))
        _abi.warn(f"a call of {function} stays with torch: {renamed(reason, own_names)}")


def forget() -> None:
    _reported.clear()
    _reason.cache_clear()


@functools.cache
def _reason(
    ordinal: int,
    dtype: torch.dtype,
    dims: tuple[int, int],
    has_backward: bool,
    only_drops: bool,
    is_slow_prefill: bool,
) -> Error | None:
    target = _gpu.target(ordinal).decode()
    if dtype not in _DTYPES:
        return declined("query.dtype", dtype, "attnjit takes bf16, fp16 and fp32")
    if dtype != torch.float32:
        if target in _TORCHS_TARGETS:
            return declined("the GPU", target, "torch has kernels made for it")
        if only_drops and max(dims) <= _SLOW_DROPOUT:
            return declined("the head dim of dropout without a mask", max(dims), "it gains little")
    elif is_slow_prefill:
        return declined("the head dim of fp32 prefill", max(dims), "torch may be as fast")
    return refusal(target, dtype, dims, backward=has_backward)
