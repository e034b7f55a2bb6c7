"""The operators of attention, as tracers, modes and transforms see them.

Saved programs name them, and count on the order and the layout of their results.
"""

from __future__ import annotations

import torch

from attnjit._call import PLACES, Call, written_names
from attnjit._fields import RETURNED
from attnjit._launch import Results, Upstream, new_results, result_names
from attnjit._options import settle
from attnjit._torch import launch, outlines
from attnjit._torch.operator import InPlaceOperator, Operator, require_known
from attnjit._torch.packing import flatten, tensors_in


def forward(call: Call) -> Results:
    if not written_names(call):
        tensors = ATTENTION(flatten({**call, "return_lse": None}))
        names = result_names({**call, "return_lse": True})
        return {name: tensors[names.index(name)] for name in result_names(call)}
    # An operator may not return its arguments, so here all results are written in place.
    results = new_results(launch.TORCH, call)
    ATTENTION_INTO(flatten({**call, **results, **dict.fromkeys((*RETURNED, "out_dtype"))}))
    return results


def backward(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    out, lse, d_out, d_lse = upstream
    whole = {**call, **dict.fromkeys(RETURNED), "out": out, "lse": lse, "d_out": d_out}
    return ATTENTION_BACKWARD(flatten({**whole, "d_lse": d_lse, "wanted": " ".join(wanted)}))


def _runnable(call: Call) -> Call:
    """Finishes what a tracer could not do, such as reading the numbers in tensors."""
    require_known(call, PLACES)
    settle(call)
    return call


def _attention(call: Call) -> Results:
    return launch.forward({**_runnable(call), "return_lse": True})  # A backward pass needs it.


def _new_results(call: Call) -> Results:
    return new_results(launch.TORCH, {**call, "return_lse": True})


def _check_outline(call: Call) -> None:
    """Refuses meta and fake tensors as it would real ones. A compiled call waits until it runs."""
    is_compiled = getattr(getattr(call["q"], "fake_mode", None), "shape_env", None) is not None
    has_numbers_to_read = any(tensor.dim() == 0 for tensor in tensors_in(flatten(call)).values())
    if not (is_compiled or has_numbers_to_read):
        outlines.check(_runnable(call))


def _gradients(call: Call) -> Results:
    upstream = Upstream(*(call.pop(name, None) for name in Upstream._fields))
    wanted = call.pop("wanted").split()
    gradients = launch.backward(_runnable(call), upstream, wanted)
    return dict(zip(("q", "k", "v", *wanted), gradients, strict=True))


def _new_gradients(call: Call) -> Results:
    """Each goes by the name of its tensor."""
    flat = flatten(call)
    others = {name: flat[name].new_empty(flat[name].shape) for name in call["wanted"].split()}
    return {name: torch.empty_like(call[name]) for name in "qkv"} | others


ATTENTION = Operator("attention", _attention, _new_results, ("q", "k", "v"), _check_outline)
ATTENTION_INTO = InPlaceOperator(
    "attention_into", lambda call: launch.forward(_runnable(call)), written_names
)
ATTENTION_BACKWARD = Operator(
    "attention_backward", _gradients, _new_gradients, ("q", "k", "v", "out", "lse", "d_out")
)
