"""The arrays of other frameworks, such as CuPy and JAX, through DLPack. None of it needs torch."""

from __future__ import annotations

import sys
from typing import Any

from attnjit import _abi
from attnjit._abi import AlreadyRead, Error, Reader
from attnjit._call import Call
from attnjit._default_stream import DEFAULT_STREAM, finish_default_stream
from attnjit._fields import DTYPES, Tensor
from attnjit._launch import output_shape
from attnjit._tensors import is_torch, may_be_scalar, require_no_derivative

_CUDA_DEVICES = (2, 13)  # DLPack's codes for device memory and managed memory.


class DLPackArrays:
    """The Framework of one call. It holds the arrays' capsules, and so their memory."""

    reader: Reader | None = None

    def __init__(self) -> None:
        self._capsules: list[object] = []  # Each frees its own export, since none is consumed.
        self._ordinal = 0

    def read(self, name: str, array: Any) -> AlreadyRead:
        def refuse(part: str, value: object, remedy: str) -> Error:
            return Error("invalid_argument", name + part, value, remedy)

        if not hasattr(array, "__dlpack__"):
            raise refuse("", type(array).__name__, "pass a torch.Tensor, or an array with DLPack")
        if is_torch(array):
            require_no_derivative(name, array)
        device_type, ordinal = array.__dlpack_device__()
        if device_type not in _CUDA_DEVICES:
            raise refuse(".device", "no NVIDIA GPU", "move it to one")
        if name == "q":
            self._ordinal = ordinal
        self._capsules.append(array.__dlpack__(stream=DEFAULT_STREAM))
        field = Tensor()
        if _abi.read_capsule(self._capsules[-1], field, may_be_scalar(name)):
            return AlreadyRead(field)
        if not field.dtype:
            raise refuse(".dtype", array.dtype, f"use one of {', '.join(DTYPES)}")
        raise refuse(".rank", field.rank, "pass an array of the documented shape")

    def stream(self, _beside: Any, /) -> int:
        return 0  # The default stream.

    def target(self, _beside: Any, /) -> None:
        return None

    def output(self, call: Call) -> Any:
        q, v, out, dtype = call["q"], call["v"], call.get("out"), call.get("out_dtype")
        if out is not None:
            if dtype is not None and out.dtype != dtype:
                remedy = f"make it {out.dtype}, that of out"
                raise Error("invalid_argument", "out_dtype", dtype, remedy)
            return out
        if dtype is None:
            name = _abi.default_out_dtype(_dtype_name(q), _dtype_name(v))
            dtype = next((x.dtype for x in (q, v) if _dtype_name(x) == name), name)
        return self.empty(q, output_shape(call), dtype)

    def empty(self, beside: Any, shape: int | tuple[int, ...], dtype: object) -> Any:
        namespace = namespace_of(beside)
        if not hasattr(namespace, "empty_like"):
            remedy = "it has no empty_like to make results with; pass out, and ask for nothing else"
            raise Error("unsupported", "q", f"an array of {namespace.__name__}", remedy)
        return namespace.empty_like(beside, dtype=dtype, shape=shape)

    def empty_like(self, beside: Any, array: Any) -> Any:
        return self.empty(beside, array.shape, array.dtype)

    def sum_like(self, array: Any, like: Any) -> Any:
        axes = tuple(axis for axis, length in enumerate(like.shape) if length == 1)
        return array.sum(axes, keepdims=True).astype(like.dtype)

    def finish(self, _written: list[Any], /) -> None:
        # DLPack has no way to tell a framework that its memory is still in use.
        finish_default_stream(self._ordinal)


def _dtype_name(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2]


def namespace_of(array: Any) -> Any:
    """The module whose functions, named as NumPy's, make such arrays."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules[type(array).__module__.partition(".")[0]]
