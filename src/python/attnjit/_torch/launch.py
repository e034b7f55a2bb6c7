"""torch's side of a launch: its allocator, its stream and its record of changed tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from ctypes import Structure
from typing import Any

import torch

from attnjit import _abi, _gpu, _launch
from attnjit._abi import AlreadyRead, Error, Reader
from attnjit._call import Call, fill
from attnjit._fields import DTYPES
from attnjit._launch import Upstream
from attnjit._tensors import require_no_derivative
from attnjit._torch import reader

# By the dtypes of q and v. It is a table because torch.compile cannot trace a call to the library.
OUT_DTYPES = {
    (getattr(torch, q), getattr(torch, v)): getattr(torch, _abi.default_out_dtype(q, v))
    for q in DTYPES
    for v in DTYPES
}


class TorchTensors:
    """The Framework of calls on torch tensors."""

    def __init__(self) -> None:
        self.reader: Reader | None = reader.through_table()
        self.reader_of_constants = reader.through_table("requires_grad")

    def read(self, name: str, tensor: torch.Tensor) -> AlreadyRead:
        return reader.read(name, tensor)

    def stream(self, beside: torch.Tensor) -> int:
        return _gpu.stream(beside.get_device())

    def target(self, beside: torch.Tensor) -> bytes:
        return _gpu.target(beside.get_device())

    def output(self, call: Call) -> torch.Tensor:
        q: torch.Tensor = call["q"]
        out: torch.Tensor | None = call.get("out")
        v, dtype = call["v"], call.get("out_dtype")
        if out is None and dtype is None:
            q_dtype = q.dtype
            dtype = OUT_DTYPES.get((q_dtype, v.dtype), q_dtype)
            if "heads_first" in call or "out_like_q" in call:
                return _laid_out_like(q, v.shape[-1], dtype)
            # torch takes longer to parse a shape than to allocate.
            if dtype == q_dtype and q.shape[-1] == v.shape[-1] and "kv_format" not in call:
                return torch.empty_like(q, memory_format=torch.contiguous_format)
        else:
            check_dtype("out_dtype", dtype, out)
        return q.new_empty(size=_launch.output_shape(call), dtype=dtype) if out is None else out

    def empty(self, beside: torch.Tensor, shape: int | tuple[int, ...], dtype: str) -> torch.Tensor:
        size = (shape,) if isinstance(shape, int) else shape
        return beside.new_empty(
            size=size, dtype=getattr(torch, dtype)
        )  # The keyword parses faster.

    def empty_like(self, _beside: torch.Tensor, array: torch.Tensor, /) -> torch.Tensor:
        return torch.empty_like(array)

    def sum_like(self, array: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        return array.sum_to_size(like.shape).to(like.dtype)

    def finish(self, written: Iterable[torch.Tensor | None]) -> None:
        """Tells autograd what has changed."""
        for tensor in written:
            if tensor is not None and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)


TORCH = TorchTensors()
forward = functools.partial(_launch.forward, TORCH)


def backward(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    if torch.are_deterministic_algorithms_enabled():
        call = {**call, "deterministic": True}
    out, lse, d_out, d_lse = upstream
    # Autograd hands over any layout: the gradient of a sum is one element, expanded.
    if d_out.stride() != out.stride() or d_out.storage_offset() or d_out.is_neg():
        upstream = Upstream(out, lse, _with_dense_rows(d_out), d_lse)
    return _launch.backward(TORCH, call, upstream, wanted)


def fill_constants(args: Structure, tensors: Call, **own_names: str) -> int:
    """As `fill`, for the functions that have no derivative."""
    stream = fill(TORCH, args, tensors, **own_names)
    for name, tensor in tensors.items():
        if tensor is not None:
            require_no_derivative(own_names.get(name, name), tensor)
    return stream


def run_writing(
    function: str, args: Structure, stream: int, written: Iterable[torch.Tensor | None]
) -> None:
    """Launches a call that needs no workspace, and tells autograd what it changes."""
    _abi.launch(function, args, stream)
    TORCH.finish(written)


def check_dtype(name: str, dtype: Any, out: object) -> None:
    """`name` is the argument that asks for an output of `dtype`. That and `out` may be None."""
    if dtype is None:
        return
    if not isinstance(dtype, torch.dtype):
        raise Error("invalid_argument", name, repr(dtype), "pass a torch.dtype")
    if dtype not in reader.DTYPE_CODES:
        raise Error("invalid_argument", name, dtype, "pass a float of 8, 16 or 32 bits, or int8")
    if isinstance(out, torch.Tensor) and out.dtype != dtype:
        raise Error("invalid_argument", name, dtype, f"make it {out.dtype}, the dtype of out")


def _laid_out_like(q: torch.Tensor, dim: int, dtype: torch.dtype) -> torch.Tensor:
    """As the output of torch's own attention, which callers may view as they could view q."""
    strides = q.stride()
    if strides[-1] == 1 and q.shape[-1] == dim:
        return torch.empty_like(q) if dtype == q.dtype else torch.empty_like(q, dtype=dtype)
    last = len(strides) - 1
    order = [*sorted(range(last), key=lambda axis: -strides[axis]), last]
    return torch.empty_permuted((*q.shape[:-1], dim), order, dtype=dtype, device=q.device)


def _with_dense_rows(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.resolve_neg()
    is_as_new = tensor.is_contiguous() and tensor.storage_offset() == 0  # A copy would be the same.
    if is_as_new or _abi.has_dense_rows(reader.read("d_out", tensor)):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
