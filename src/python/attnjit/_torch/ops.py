"""The operators of attention, as tracers, modes and transforms see them.

Saved programs name them, and count on the order and the layout of their results.
"""

from __future__ import annotations

import torch

from attnjit._call import FORWARD_KEYWORDS, Call, written_names
from attnjit._fields import RETURNED
from attnjit._launch import Results, Upstream, new_results, result_names
from attnjit._options import settle
from attnjit._torch import launch, outlines
from attnjit._torch.operator import InPlaceOperator, Operator, require_known
from attnjit._torch.packing import Flat, flatten, tensors_in


def forward(call: Call) -> Results:
    if "heads_first" in call:
        results = forward(_rows_first(call))
        return {**results, "out": results["out"].transpose(-3, -2)}
    if not written_names(call):
        tensors = ATTENTION(flatten({**call, "return_lse": None}))
        names = result_names({**call, "return_lse": True})
        return {name: tensors[names.index(name)] for name in result_names(call)}
    # An operator may not return its arguments, so here all results are written in place.
    results = new_results(launch.TORCH, call)
    ATTENTION_INTO(flatten({**call, **results, **dict.fromkeys((*RETURNED, "out_dtype"))}))
    return results


def backward(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    if "heads_first" not in call:
        return ATTENTION_BACKWARD(flat_backward(call, upstream, wanted))
    out, lse, d_out, d_lse = upstream
    upstream = Upstream(out.transpose(-3, -2), lse, d_out.transpose(-3, -2), d_lse)
    gradients = backward(_rows_first(call), upstream, wanted)
    return [gradient.transpose(-3, -2) for gradient in gradients[:3]] + gradients[3:]


def flat_backward(call: Call, upstream: Upstream, wanted: list[str]) -> Flat:
    out, lse, d_out, d_lse = upstream
    whole = {**call, **dict.fromkeys(RETURNED), "out": out, "lse": lse, "d_out": d_out}
    return flatten({**whole, "d_lse": d_lse, "wanted": " ".join(wanted)})


def take_upstream(call: Call) -> tuple[Upstream, list[str]]:
    """Removes from a call what `flat_backward` has added to it."""
    upstream = Upstream(*(call.pop(name, None) for name in Upstream._fields))
    return upstream, call.pop("wanted").split()


def _rows_first(call: Call) -> Call:
    """The operators' rules know only one order of the axes."""
    moved = {**call, **{name: call[name].transpose(-3, -2) for name in "qkv"}, "out_like_q": True}
    del moved["heads_first"]
    return moved


def _runnable(call: Call) -> Call:
    """Finishes what a tracer could not do, such as reading the numbers in tensors."""
    require_known(call, FORWARD_KEYWORDS)
    settle(call)
    return call


def _attention(call: Call) -> Results:
    return launch.forward({**_runnable(call), "return_lse": True})  # A backward pass needs it.


def new_outputs(call: Call) -> Results:
    return new_results(launch.TORCH, {**call, "return_lse": True})


def _check_outline(call: Call) -> None:
    """Refuses meta and fake tensors as it would real ones. A compiled call waits until it runs."""
    is_compiled = getattr(getattr(call["q"], "fake_mode", None), "shape_env", None) is not None
    has_numbers_to_read = any(tensor.dim() == 0 for tensor in tensors_in(flatten(call)).values())
    if not (is_compiled or has_numbers_to_read):
        outlines.check(_runnable(call))


def _gradients(call: Call) -> Results:
    upstream, wanted = take_upstream(call)
    gradients = launch.backward(_runnable(call), upstream, wanted)
    return dict(zip(("q", "k", "v", *wanted), gradients, strict=True))


def new_gradients(call: Call) -> Results:
    """Each goes by the name of its tensor."""
    flat = flatten(call)
    others = {name: flat[name].new_empty(flat[name].shape) for name in call["wanted"].split()}
    return {name: torch.empty_like(call[name]) for name in "qkv"} | others


INPUTS = ("q", "k", "v")
BACKWARD_INPUTS = (*INPUTS, "out", "lse", "d_out")
ATTENTION = Operator("attention", _attention, new_outputs, INPUTS, _check_outline)
ATTENTION_INTO = InPlaceOperator(
    "attention_into", lambda call: launch.forward(_runnable(call)), written_names
)
ATTENTION_BACKWARD = Operator("attention_backward", _gradients, new_gradients, BACKWARD_INPUTS)
