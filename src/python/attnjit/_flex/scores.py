"""Turns a traced score_mod into keywords: built-in options where it is a sum of them, else C++."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from attnjit._abi import Error
from attnjit._call import Call
from attnjit._flex.evaluation import along, evaluate, gather
from attnjit._flex.expression import INDICES, Node, in_order, name
from attnjit._flex.mods import Mod
from attnjit._flex.programs import MOST_INPUTS, Program, add_program
from attnjit._flex.terms import BuiltIn, Product, built_in, implies_causal

_HEAD = name("head")
_LEFT_FOR_MASK = 3  # Of the call's inputs.


def add_score_mod(call: Call, mod: Mod, mask: Node | None, may_keep: bool) -> None:
    """`may_keep` tells that a tensor which this makes may serve later calls."""
    q, k, trace = call["q"], call["k"], mod.trace
    inputs = mod.inputs(q.device)
    form = built_in(trace, mask is not None and implies_causal(mask))
    if form and _suits(form, call, inputs):
        _add_built_in(call, form, inputs, may_keep)
        return
    needs_gradients = torch.is_grad_enabled() and any(
        tensor.requires_grad for tensor in (q, k, call["v"], *inputs)
    )
    if needs_gradients and trace.no_derivative:
        raise Error(*trace.no_derivative)
    program = Program("score_mod", trace.result)
    if needs_gradients:
        program = Program("score_mod", trace.result, trace.slope, tuple(trace.slopes.items()))
    add_program(call, program, inputs, MOST_INPUTS - (_LEFT_FOR_MASK if mask else 0))


def _suits(form: BuiltIn, call: Call, inputs: Sequence[torch.Tensor]) -> bool:
    q = call["q"]
    if form.product:
        vectors = (inputs[x.value[0]] for x in (form.product.of_query, form.product.of_key))
        return call["softmax_scale"] != 0 and all(x.dtype == q.dtype for x in vectors)
    if form.bias is None:
        return True
    bias, extents = inputs[form.bias.value[0]], _extents(call)
    pairs = zip(form.bias.args, bias.shape, strict=True)
    covers = all(extent >= extents[x.value] for x, extent in pairs)
    return covers and bias.dtype in (torch.float32, q.dtype)


def _extents(call: Call) -> dict[str, int]:
    return dict(zip(INDICES, (*call["q"].shape[:3], call["k"].shape[2]), strict=True))


def _add_built_in(
    call: Call, form: BuiltIn, inputs: Sequence[torch.Tensor], may_keep: bool
) -> None:
    q = call["q"]
    if form.factor != 1 or form.product:
        scale = call["softmax_scale"]
        call["softmax_scale"] = form.factor * (int(q.shape[3]) ** -0.5 if scale is None else scale)
    if form.softcap:
        call["softcap"] = form.softcap
    if form.slope:
        shape = q.shape[0], q.shape[1]
        if may_keep and not inputs:
            call["alibi_slopes"] = _constant_slopes(form.slope, *shape, q.device)
        else:
            call["alibi_slopes"] = _slopes(form.slope, *shape, q.device, inputs)
        call["offset"] = 0
    if form.bias:
        call["bias"] = _bias(form.bias, inputs[form.bias.value[0]], _extents(call))
    if form.product:
        _widen_heads(call, form.product, inputs)


def _slopes(
    slope: Node, batch: int, heads: int, device: torch.device | str, inputs: Sequence[torch.Tensor]
) -> torch.Tensor:
    indices = {"batch": along(0, batch, device), "head": along(1, heads, device)}
    slopes = evaluate(slope, indices, inputs).detach().expand(batch, heads, 1)[..., 0]
    return (slopes if "batch" in slope.names else slopes[0]).contiguous()


@functools.lru_cache(maxsize=64)
def _constant_slopes(slope: Node, batch: int, heads: int, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):  # A later call may save them for its backward pass.
        return _slopes(slope, batch, heads, "cpu", []).to(device)


def _bias(read: Node, tensor: torch.Tensor, extents: dict[str, int]) -> torch.Tensor:
    axes = [x.value for x in read.args]
    tensor = tensor.permute([axes.index(axis) for axis in INDICES if axis in axes])
    return tensor[tuple(slice(extents[axis]) if axis in axes else None for axis in INDICES)]


def _widen_heads(call: Call, product: Product, inputs: Sequence[torch.Tensor]) -> None:
    """As further columns of Q and K, the vectors meet in the tensor cores."""
    q = call["q"]
    group = q.shape[1] // call["k"].shape[1]
    uses = [x for x in in_order([product.of_key]) if _HEAD in x.args]
    divisors = [x.args[1].value if x.op == "floordiv" else None for x in uses]
    if group > 1 and not all(type(x) is int and x > 0 and x % group == 0 for x in divisors):
        call.update({name: call[name].repeat_interleave(group, 1) for name in "kv"})
        group = 1

    def columns(read: Node, beside: torch.Tensor, axis: str, step: int) -> torch.Tensor:
        batch, head, row = (along(i, beside.shape[i], q.device) for i in range(3))
        indices = {"batch": batch, "head": head * step, axis: row}
        leading = [evaluate(x, indices, inputs) for x in read.args[:-1]]
        vectors = gather(inputs[read.value[0]][..., : product.length], leading)
        return vectors.expand(*beside.shape[:3], product.length)

    of_query = columns(product.of_query, q, "query", 1) * (product.factor / call["softmax_scale"])
    call["q"] = torch.cat([q, of_query], 3)
    call["k"] = torch.cat([call["k"], columns(product.of_key, call["k"], "key", group)], 3)
