"""Describes a call to the library while JAX traces, and leaves XLA a call of the library's handler.

src/python/xla_handler.cpp is the other half. The workspace is one more result, so that it comes
from XLA's own memory.
"""

from __future__ import annotations

from ctypes import POINTER, Structure
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from attnjit import _abi
from attnjit._abi import AlreadyRead, Error, Reader
from attnjit._call import Call, describe
from attnjit._fields import DTYPES, ForwardArgs, Tensor
from attnjit._launch import Upstream, describe_backward, new_results, output_shape

Arrays: TypeAlias = dict[str, Any]  # By the names of their fields in the C ABI.
Options: TypeAlias = tuple[tuple[str, Any], ...]  # The other keywords, in a form that has a hash.

HANDLER = "attnjit_attention"
_ARRAY_SPACING = 1 << 48

for _platform in ("CUDA", "ROCM"):
    jax.ffi.register_ffi_target(HANDLER, jax.ffi.pycapsule(_abi.xla_handler), platform=_platform)


def gpu_target() -> bytes:
    """That of JAX's first GPU, since a tracer has no device."""
    device = jax.local_devices()[0]
    if device.platform != "gpu":
        remedy = "install JAX with support for your GPU, or call jax.nn.dot_product_attention"
        raise Error("unsupported", "JAX's platform", device.platform, remedy)
    capability = str(device.compute_capability)  # Such as "9.0" or "gfx942".
    is_amd = capability.startswith("gfx")
    return (capability if is_amd else "sm_" + capability.replace(".", "")).encode()


class _Outlines:
    """The Framework of arrays that have no memory yet. XLA will lay them out row by row."""

    reader: Reader | None = None

    def __init__(self) -> None:
        self._count = 0

    def read(self, name: str, array: Any) -> AlreadyRead:
        if array.dtype.name not in DTYPES:
            raise Error("invalid_argument", f"{name}.dtype", array.dtype, "use the documented one")
        # With equal addresses, the library would take V for a part of K.
        self._count += 1
        tensor = Tensor(self._count * _ARRAY_SPACING, DTYPES[array.dtype.name], len(array.shape))
        stride = 1
        for axis in reversed(range(tensor.rank)):
            tensor.shape[axis], tensor.strides[axis] = array.shape[axis], stride
            stride *= max(array.shape[axis], 1)
        return AlreadyRead(tensor)

    def stream(self, _beside: Any, /) -> int:
        return 0

    def output(self, call: Call) -> Any:
        return jax.ShapeDtypeStruct(output_shape(call), call["q"].dtype)

    def empty(self, _beside: Any, shape: int | tuple[int, ...], dtype: str) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    def empty_like(self, _beside: Any, array: Any, /) -> Any:
        return jax.ShapeDtypeStruct(array.shape, array.dtype)


def forward(options: Options, arrays: Arrays) -> tuple[jax.Array, jax.Array]:
    outlines: Any = _Outlines()
    call = {**dict(options), **arrays}
    results = new_results(outlines, {**call, "return_lse": True})
    args, _ = describe(outlines, {**call, **results})
    support = _abi.query(args, gpu_target())
    args.workspace_bytes = support.workspace_bytes if support.uses_workspace else 0
    found = _call({"forward": args}, arrays, results)
    return found["out"], found["lse"]


def backward(options: Options, wants_bias: bool, arrays: Arrays) -> Arrays:
    """`arrays` has out, lse and d_out too. Each gradient goes by the name of its array."""
    outlines: Any = _Outlines()
    call = {**dict(options), **arrays}
    upstream = Upstream(call.pop("out"), call.pop("lse"), call.pop("d_out"), None)
    args, results = describe_backward(outlines, call, upstream, ["bias"] if wants_bias else [])
    forward_args = ForwardArgs.from_buffer_copy(args.forward.contents)
    forward_args.workspace_bytes = _abi.query(args, gpu_target()).workspace_bytes
    args.forward = POINTER(ForwardArgs)()  # An address would make each trace another program.
    found = _call({"forward": forward_args, "backward": args}, arrays, results)
    gradients = {name.removeprefix("d_"): found[name] for name in results}
    if wants_bias:  # A deterministic call has given one for every score.
        axes = tuple(axis for axis, length in enumerate(arrays["bias"].shape) if length == 1)
        gradients["bias"] = gradients["bias"].sum(axes, keepdims=True)
    return gradients


def varying_like(arrays: Arrays, array: jax.Array) -> jax.Array:
    """Tells shard_map that `array` differs between devices wherever one of `arrays` does."""

    def axes(of: jax.Array) -> frozenset[Any]:
        return frozenset(jax.typeof(of).manual_axis_type.varying)

    lacking = frozenset().union(*map(axes, arrays.values())) - axes(array)
    return jax.lax.pcast(array, tuple(sorted(lacking)), to="varying") if lacking else array


def _call(structs: dict[str, Structure], arrays: Arrays, results: Arrays) -> Arrays:
    if size := structs["forward"].workspace_bytes:
        results = {**results, "workspace": jax.ShapeDtypeStruct((size,), jnp.uint8)}
    attributes: dict[str, Any] = {}
    for name, struct in structs.items():
        fields = [getattr(type(struct), field, None) for field in (*arrays, *results)]
        places = [-1 if field is None else field.offset for field in fields]
        attributes[name] = np.frombuffer(bytes(struct), np.uint8)
        attributes[f"{name}_places"] = np.array(places, np.int64)
    found = jax.ffi.ffi_call(HANDLER, list(results.values()))(*arrays.values(), **attributes)
    return {name: varying_like(arrays, x) for name, x in zip(results, found, strict=True)}
