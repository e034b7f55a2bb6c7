"""Attention for JAX, as a call that XLA makes on its own stream. Importing this registers it."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from attnjit._abi import Error
from attnjit._names import renamed
from attnjit._options import flag, integer, number
from attnjit.jax._transforms import attend

__all__ = ["dot_product_attention"]

_OWN_NAMES = {
    "q": "query",
    "k": "key",
    "v": "value",
    "bool_mask": "mask",
    "softmax_scale": "scale",
    "seqused_q": "query_seq_lengths",
    "seqused_k": "key_value_seq_lengths",
    "window_size": "local_window_size",
}
_FLOATS = (jnp.float16, jnp.bfloat16, jnp.float32)


def dot_product_attention(
    query: jax.typing.ArrayLike,
    key: jax.typing.ArrayLike,
    value: jax.typing.ArrayLike,
    bias: jax.typing.ArrayLike | None = None,
    mask: jax.typing.ArrayLike | None = None,
    *,
    scale: float | jax.Array | None = None,
    is_causal: bool = False,
    query_seq_lengths: jax.typing.ArrayLike | None = None,
    key_value_seq_lengths: jax.typing.ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: None = None,
    return_residual: bool = False,
    softcap: float = 0.0,
    deterministic: bool = False,
) -> Any:
    """As `jax.nn.dot_product_attention`, except that a query which sees no key gets 0.

    It returns the output, and with `return_residual` also each row's log-sum-exp, which has no
    gradient. With `deterministic`, the gradients have the same bits at every run.
    """
    if implementation is not None:
        remedy = "leave it None, or call jax.nn.dot_product_attention"
        raise Error("invalid_argument", "implementation", repr(implementation), remedy)
    rank = _array("query", query).ndim
    q, k, v = _rows("query", query), _rows("key", key), _rows("value", value)
    if isinstance(scale, jax.core.Tracer):  # The kernel's own scale is part of the program.
        if jnp.ndim(scale) != 0:
            raise Error("invalid_argument", "scale.shape", jnp.shape(scale), "pass one number")
        q, scale = (q.astype(jnp.float32) * scale).astype(q.dtype), 1.0
    arrays = {"q": q, "k": k, "v": v}
    if bias is not None:
        bias = _with_four_axes("bias", bias)
        arrays["bias"] = bias if bias.dtype == q.dtype else bias.astype(jnp.float32)
    if mask is not None:
        arrays["bool_mask"] = _with_four_axes("mask", mask)
    for name, lengths in (("seqused_q", query_seq_lengths), ("seqused_k", key_value_seq_lengths)):
        if lengths is not None:
            arrays[name] = _lengths(_OWN_NAMES[name], lengths)
    _check_shapes(arrays)
    options = {
        "softmax_scale": None if scale is None else number("scale", scale),
        "causal": flag("is_causal", is_causal),
        "window_size": _window(local_window_size),
        "offset": 0,  # JAX's masks start from the top left.
        "softcap": number("softcap", softcap),
        "deterministic": flag("deterministic", deterministic),
    }
    try:
        out, lse = attend(tuple(options.items()), arrays)
    except Error as error:
        raise renamed(error, _OWN_NAMES) from None
    added_axes = tuple(range(4 - rank))
    out = out.squeeze(added_axes)
    if not flag("return_residual", return_residual):
        return out
    return out, jax.lax.stop_gradient(lse).swapaxes(1, 2).squeeze(added_axes).astype(k.dtype)


def _array(name: str, value: Any) -> jax.Array:
    try:
        return jnp.asarray(value)
    except (TypeError, ValueError):
        raise Error("invalid_argument", name, type(value).__name__, "pass an array") from None


def _with_four_axes(name: str, value: Any) -> jax.Array:
    array = _array(name, value)
    if array.ndim > 4:
        remedy = "pass at most four axes, and use jax.vmap for more"
        raise Error("invalid_argument", f"{name}.ndim", array.ndim, remedy)
    return jnp.expand_dims(array, tuple(range(4 - array.ndim)))


def _rows(name: str, value: Any) -> jax.Array:
    array = _with_four_axes(name, value)
    if array.dtype not in _FLOATS:
        remedy = "use float16, bfloat16 or float32"
        raise Error("invalid_argument", f"{name}.dtype", array.dtype, remedy)
    return array


def _lengths(name: str, value: Any) -> jax.Array:
    array = _array(name, value)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise Error("invalid_argument", f"{name}.dtype", array.dtype, "pass integers")
    return array.astype(jnp.int32)


def _check_shapes(arrays: dict[str, jax.Array]) -> None:
    """What the library would take, as it does a cache with spare sequences, but JAX would not."""
    (batch, rows, heads, _), keys = arrays["q"].shape, arrays["k"].shape[1]
    scores = (batch, heads, rows, keys)
    for name, array in arrays.items():
        field = f"{_OWN_NAMES.get(name, name)}.shape"
        if name in ("bias", "bool_mask"):
            if any(own not in (1, whole) for own, whole in zip(array.shape, scores, strict=True)):
                remedy = f"pass an array that broadcasts to {scores}"
                raise Error("invalid_argument", field, array.shape, remedy)
        elif array.shape[:1] != (batch,):
            remedy = f"start it with {batch}, the batch size of query"
            raise Error("invalid_argument", field, array.shape, remedy)


def _window(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    name = "local_window_size"
    if not isinstance(size, (tuple, list)):
        size = size, size
    if len(size) != 2 or min(integer(name, side) for side in size) < 0:
        remedy = "pass a number of keys that is 0 or more, or one for each side"
        raise Error("invalid_argument", name, size, remedy)
    return integer(name, size[0]), integer(name, size[1])
