"""Sends a call on torch tensors straight to the library, through autograd, or to an operator."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad

import attnjit._torch.rules  # noqa: F401
from attnjit import _gpu
from attnjit._call import Call
from attnjit._launch import Results, Upstream, result_names
from attnjit._options import settle
from attnjit._torch import gradients, launch, ops, tracing
from attnjit._torch.autocast import autocast
from attnjit._torch.reader import PLAIN_TENSORS

_SEEDS = 2**62


def forward(call: Call) -> Results:
    q = call["q"]
    is_traced = tracing.is_watched() or type(q) not in PLAIN_TENSORS or q.is_meta
    if is_traced and isinstance(q, torch.fx.Proxy):
        proxy: Any = q.tracer.create_proxy("call_function", _forward_of_a_copy, (call,), {})
        return {name: proxy[name] for name in result_names(call)}
    if forward_ad._current_level >= 0 and not is_traced:  # An operator looks for itself.
        gradients.require_no_tangents(call)
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(_gpu.DEVICE_TYPE):
        call = autocast(call)
    if call.get("dropout_p") and call.get("dropout_seed") is None:
        call = {**call, "dropout_seed": new_seed(q)}
    has_grad_mode = torch.is_grad_enabled()
    if not (is_traced or (has_grad_mode and q.requires_grad)):
        # The library finds out sooner than Python that no tensor is a subclass or needs a gradient.
        reader = launch.TORCH.reader_of_constants if has_grad_mode else launch.TORCH.reader
        if reader and (results := launch.forward(call, reader)):
            return results
    is_traced = is_traced or tracing.has_subclass(call)
    needs_gradients = has_grad_mode and (q.requires_grad or gradients.any_requires_grad(call))
    if not (needs_gradients or is_traced):
        return launch.forward(call)

    settle(call, is_traced)
    if needs_gradients:
        call = gradients.differentiable(call)
    return ops.forward(call) if is_traced else gradients.forward_with_autograd(call)


def _forward_of_a_copy(call: Call) -> Results:
    """A graph of torch.fx keeps its arguments."""
    return forward(dict(call))


def backward(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    out, lse, d_out, d_lse = upstream
    whole = {**call, "out": out, "lse": lse, "d_out": d_out, "d_lse": d_lse}
    is_traced = tracing.is_traced(call["q"], whole)
    settle(call, is_traced)
    if not is_traced:
        gradients.require_no_tangents(whole)
    call = gradients.differentiable(call)
    if not is_traced:
        return launch.backward(call, upstream, wanted)
    with torch.no_grad():
        return ops.backward(call, upstream, wanted)


def new_seed(beside: torch.Tensor) -> torch.Tensor:
    """Drawn on the device, so it follows torch's seed, checkpoints and each replay of a graph."""
    return torch.randint(_SEEDS, (1,), device=beside.device)
