"""What JAX's transformations do with attention: grad, vmap and shard_map."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from attnjit.jax import _ffi
from attnjit.jax._ffi import Arrays, Options, varying_like

_MAY_BROADCAST = ("bias", "bool_mask")


def _forward(options: Options, arrays: Arrays) -> tuple[jax.Array, jax.Array]:
    function = custom_vmap(partial(_ffi.forward, options))

    def mapped(size: int, is_mapped: list[Any], arrays: Arrays) -> Any:
        folded, batch = _folded(size, is_mapped[0], arrays, _MAY_BROADCAST)
        results = _forward(options, folded)
        return tuple(_unfolded(size, batch, result) for result in results), (True, True)

    function.def_vmap(mapped)
    out, lse = function(arrays)
    return out, lse


def _backward(options: Options, wants_bias: bool, arrays: Arrays) -> Arrays:
    """`arrays` has out, lse and d_out too. The gradient of the bias is in fp32."""
    function = custom_vmap(partial(_ffi.backward, options, wants_bias))

    def mapped(size: int, is_mapped: list[Any], arrays: Arrays) -> Any:
        # Each instance has its own gradient, even of a bias that they share.
        shared = ("bool_mask",) if wants_bias else _MAY_BROADCAST
        folded, batch = _folded(size, is_mapped[0], arrays, shared)
        gradients = _backward(options, wants_bias, folded)
        gradients = {name: _unfolded(size, batch, array) for name, array in gradients.items()}
        if wants_bias and arrays["bias"].shape[-4] == 1:
            gradients["bias"] = gradients["bias"].sum(1, keepdims=True)
        return gradients, dict.fromkeys(gradients, True)

    function.def_vmap(mapped)
    return dict(function(arrays))


def _folded(
    size: int, is_mapped: dict[str, bool], arrays: Arrays, may_stay: tuple[str, ...]
) -> tuple[Arrays, int]:
    """Makes one batch of all instances, so that one launch serves them. Also gives one's size."""
    batch = arrays["q"].shape[-4]

    def fold(name: str, array: jax.Array) -> jax.Array:
        if not is_mapped[name] and name in may_stay and array.shape[0] == 1:
            return array
        rest = array.shape[2 if is_mapped[name] else 1 :]
        return jnp.broadcast_to(array, (size, batch, *rest)).reshape(size * batch, *rest)

    return {name: fold(name, array) for name, array in arrays.items()}, batch


def _unfolded(size: int, batch: int, array: jax.Array) -> jax.Array:
    return array.reshape(size, batch, *array.shape[1:])


def _forward_and_keep(options: Options, primals: dict[str, Any]) -> Any:
    arrays = {name: primal.value for name, primal in primals.items()}
    out, lse = _forward(options, arrays)
    # Only arrays can be kept, so the bias is kept once more to say that its gradient is wanted.
    learned_bias = arrays["bias"] if "bias" in primals and primals["bias"].perturbed else None
    return (out, lse), (arrays, out, lse, learned_bias)


def _differentiate(options: Options, kept: Any, upstream: Any) -> tuple[dict[str, Any]]:
    arrays, out, lse, learned_bias = kept
    gradients: dict[str, Any] = dict.fromkeys(arrays)
    if not isinstance(upstream[0], SymbolicZero):
        given = {**arrays, "out": out, "lse": lse, "d_out": upstream[0]}
        found = _backward(options, learned_bias is not None, given)
        gradients |= {name: array.astype(arrays[name].dtype) for name, array in found.items()}
    return (gradients,)


_differentiable = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_differentiable.defvjp(_forward_and_keep, _differentiate, symbolic_zeros=True)


def _attend(options: Options, arrays: Arrays) -> Any:
    """The output and the LSE. A gradient that arrives at the LSE is lost, so stop it first."""
    # Done here, the cast is differentiated, which sums a shared array's gradient over the devices.
    return _differentiable(options, {name: varying_like(arrays, x) for name, x in arrays.items()})


attend = jax.jit(_attend, static_argnums=0)
