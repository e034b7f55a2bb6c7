"""Which calls attnjit takes from torch. A reason to leave one is an Error, as any refusal is."""

from __future__ import annotations

import functools

import torch
from torch.utils._python_dispatch import _disable_current_modes

from attnjit import _abi, _gpu
from attnjit._abi import Error
from attnjit._query import Support, query

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# In fp32, torch's memory-efficient kernel is the faster from these head dims on.
_SLOW_FP32_GRADIENTS = 128
_SLOW_FP32_PREFILL = 257
_DECODE_ROWS = 16
# cuDNN has the matrix instructions of these GPUs, and attnjit has only Ampere's there.
_TORCHS_TARGETS = ("sm_100", "sm_103", "sm_110")

_reported: set[tuple[str, str]] = set()


def require_gain(q: torch.Tensor, v: torch.Tensor, rows: int, has_backward: bool) -> None:
    """Raises unless attnjit is the faster for this class of call, of `rows` queries a sequence."""
    dtype, dims = q.dtype, (int(q.shape[-1]), int(v.shape[-1]))
    target = _gpu.target(q.get_device()).decode()
    if dtype not in _DTYPES:
        raise declined("query.dtype", dtype, "attnjit takes bf16, fp16 and fp32")
    if dtype != torch.float32:
        if target in _TORCHS_TARGETS:
            raise declined("the GPU", target, "torch has kernels made for it")
    elif has_backward and max(dims) >= _SLOW_FP32_GRADIENTS:
        raise declined("the head dim of fp32 gradients", max(dims), "torch is faster")
    elif max(dims) >= _SLOW_FP32_PREFILL and rows > _DECODE_ROWS:
        raise declined("the head dim of fp32 prefill", max(dims), "torch is faster")
    if refusal := _support(target, dtype, dims, has_backward).refusal:
        raise Error(*refusal.args)


def declined(field: str, value: object, reason: str) -> Error:
    return Error("unsupported", field, value, reason)


def report(function: str, reason: Error) -> None:
    """Logs each kind of reason once."""
    if (function, reason.field) not in _reported:
        _reported.add((function, reason.field))
        _abi.warn(f"a call of {function} stays with torch: {reason}")


def forget() -> None:
    _reported.clear()
    _support.cache_clear()


@functools.cache
def _support(target: str, dtype: torch.dtype, dims: tuple[int, int], has_backward: bool) -> Support:
    with _disable_current_modes():  # A tracer must not see these tensors.
        q, v = (torch.empty(1, 128, 1, dim, dtype=dtype, device="meta") for dim in dims)
        return query(q, q, v, target=target, backward=has_backward, refuse_simt=True)
