"""Allocates a call's results and workspace from torch, and queues it on torch's stream."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import torch

from attnjit import _abi
from attnjit._call import (
    Call,
    Upstream,
    describe,
    describe_backward,
    every_score,
    result_shapes,
    written_names,
)
from attnjit._tensors import mark_written, output_like, stream_of, target_of, view
from attnjit._torch.plans import ALIGNMENT, Plan, address_words, planned


@dataclass(frozen=True, eq=False)
class _ForwardPlan(Plan):
    written: tuple[str, ...]
    out_shape: tuple[int, ...]
    out_dtype: torch.dtype
    lse_shape: tuple[int, ...]


def forward(call: Call) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The output, and the LSE if the call asks for it."""
    plan, args = planned(call, _plan_forward)
    q, out, lse = call["q"], call.get("out"), None
    if out is None:
        out = q.new_empty(plan.out_shape, dtype=plan.out_dtype)
        args.out.data = out.data_ptr()
    if call.get("return_lse"):
        lse = q.new_empty(plan.lse_shape, dtype=torch.float32)
        args.lse.data = lse.data_ptr()
    if plan.workspace_bytes:
        workspace = q.new_empty(plan.workspace_bytes, dtype=torch.uint8)
        args.workspace, args.workspace_bytes = workspace.data_ptr(), plan.workspace_bytes
    for name in plan.written:
        mark_written(call[name])
    _abi.launch("attnjit_forward", args, stream_of(q))
    return out, lse


def backward(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    """The gradients of q, k and v, then of those among "bias" and "sinks" that are wanted."""
    finished = {**call, "out": upstream.out, "lse": upstream.lse}
    forward_plan, forward_args = planned(finished, _plan_forward)
    q = call["q"]
    deterministic = bool(call.get("deterministic") or torch.are_deterministic_algorithms_enabled())
    gradients = {f"d_{name}": torch.empty_like(call[name]) for name in ("q", "k", "v")}
    for name in wanted:
        shape = every_score(forward_args) if name == "bias" and deterministic else call[name].shape
        gradients[f"d_{name}"] = q.new_empty(shape, dtype=torch.float32)

    backward_call = {
        "forward_plan": forward_plan,
        "d_out": _with_dense_rows(upstream.d_out),
        "d_lse": upstream.d_lse,
        "score_mod_derivative": call.get("score_mod_derivative"),
        "deterministic": deterministic,
        **gradients,
    }
    plan, args = planned(backward_call, _plan_backward)
    args.forward = ctypes.pointer(forward_args)
    workspace = q.new_empty(plan.workspace_bytes, dtype=torch.uint8)
    forward_args.workspace = workspace.data_ptr()
    forward_args.workspace_bytes = plan.workspace_bytes
    _abi.launch("attnjit_backward", args, stream_of(q))

    if "bias" in wanted:
        bias = call["bias"]
        gradients["d_bias"] = gradients["d_bias"].sum_to_size(bias.shape).to(bias.dtype)
    return list(gradients.values())


def new_output(call: Call) -> torch.Tensor:
    """Or the one that the call names."""
    q, v = call["q"], call["v"]
    usual = q.dtype if q.element_size() > 1 else v.dtype if v.element_size() > 1 else torch.bfloat16
    shape = result_shapes(call)[0]
    return output_like(q, shape, call.get("out"), "out_dtype", call.get("out_dtype"), usual)


def _plan_forward(call: Call) -> _ForwardPlan:
    args = describe(call, view)
    out_shape, lse_shape = result_shapes(call)
    out = new_output(call)  # A sample, which goes back to torch's allocator.
    args.out = view("out", out)
    workspace_bytes = _abi.workspace_bytes(args, target_of(call["q"].device))  # It checks the call.
    if call.get("return_lse"):
        args.lse = view("lse", out.new_empty(lse_shape, dtype=torch.float32))
    words, written = address_words(call, args), tuple(written_names(call))
    return _ForwardPlan(args, words, workspace_bytes, written, out_shape, out.dtype, lse_shape)


def _plan_backward(call: Call) -> Plan:
    args = describe_backward(call["forward_plan"].args, call, view)
    workspace_bytes = _abi.workspace_bytes(args, target_of(call["d_q"].device))
    return Plan(args, address_words(call, args), workspace_bytes)


def _with_dense_rows(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd hands over any layout: the gradient of a sum is one element, expanded."""
    *outer, last = tensor.stride() or (0,)
    offsets = (tensor.data_ptr(), *(stride * tensor.element_size() for stride in outer))
    if last == 1 and 0 not in outer and all(offset % ALIGNMENT == 0 for offset in offsets):
        return tensor.resolve_neg()
    return tensor.clone(memory_format=torch.contiguous_format)
