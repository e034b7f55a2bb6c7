"""What autograd records for the operators.

torch.library.register_autograd does not work under torch.func. Here an operator records at one
level of the transforms and passes the call down to the next, as torch's own operators do.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from attnjit._tensors import no_gradient, require_no_tangent
from attnjit._torch import gradients, ops
from attnjit._torch.operator import LIBRARY, Operator
from attnjit._torch.packing import label, nest, tensors_in, with_lists


def register(operator: Operator, backward: Operator | None = None) -> None:
    """`backward` is the operator that gives its gradients, if it has any."""

    def record(keys: torch.DispatchKeySet, *args: Any) -> Any:
        if forward_ad._current_level >= 0:
            for name, tensor in tensors_in(operator.unpack(args)).items():
                require_no_tangent(label(name), tensor)
        if not (torch.is_grad_enabled() and _any_requires_grad(args)):
            return _below_autograd(operator, keys, args)
        flat = operator.unpack(args)
        tensors = tensors_in(flat)
        if operator.written(flat):
            raise no_gradient(
                next(label(n) for n, tensor in tensors.items() if tensor.requires_grad)
            )
        with enable_single_level_autograd_function():
            return list(_Recorded.apply(backward, (operator, keys, args), *tensors.values()))  # type: ignore[attr-defined]

    LIBRARY.impl(operator.name, record, "Autograd", with_keyset=True)


def _any_requires_grad(args: tuple[Any, ...]) -> bool:
    values = (value for arg in args for value in (arg if type(arg) is list else (arg,)))
    return any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)


def _below_autograd(operator: Operator, keys: torch.DispatchKeySet, args: tuple[Any, ...]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator.overload.redispatch(
            keys & torch._C._after_autograd_keyset, *with_lists(args)
        )


class _Recorded(_SingleLevelFunction):
    """A gradient that attnjit cannot give is refused only when it is asked for.

    So a program that was exported for inference runs with or without torch.no_grad().
    """

    @staticmethod
    def forward(
        ctx: Any, backward: Operator | None, dispatched: tuple[Any, ...], *tensors: torch.Tensor
    ) -> Any:
        operator, _, args = dispatched
        with contextlib.ExitStack() as modes:
            if torch._C._are_functorch_transforms_active():  # The levels below record too.
                modes.enter_context(torch.enable_grad())
                modes.enter_context(forward_ad._set_fwd_grad_enabled(True))
            results = _below_autograd(*dispatched)
        flat = operator.unpack(args)
        ctx.gradients, ctx.names = backward, list(tensors_in(flat))
        if backward:
            ctx.options = {name: value for name, value in flat.items() if name not in ctx.names}
            ctx.save_for_backward(*results[:2], *tensors)
            ctx.mark_non_differentiable(*results[2:])
            ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *d_results: torch.Tensor | None) -> Any:
        needed = ctx.needs_input_grad[2:]
        if "d_out" in ctx.names:
            raise gradients.no_second_derivative()
        if not ctx.gradients:
            raise no_gradient(label(ctx.names[needed.index(True)]))
        out, lse, *tensors = ctx.saved_tensors
        call = gradients.differentiable(
            nest(ctx.options | dict(zip(ctx.names, tensors, strict=True)))
        )

        def run(*arguments: Any) -> Any:
            return ctx.gradients(ops.flat_backward(*arguments))

        upstream = gradients.upstream_of(out, lse, *d_results[:2])
        return None, None, *gradients.of_inputs(run, call, ctx.names, needed, upstream)
