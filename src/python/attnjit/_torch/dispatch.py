"""Sends a call on torch tensors straight to the library, through autograd, or to an operator."""

from __future__ import annotations

from typing import Any

import torch

from attnjit import _gpu
from attnjit._call import Call, written_names
from attnjit._launch import Results, Upstream
from attnjit._options import settle
from attnjit._torch import gradients, launch, ops
from attnjit._torch.reader import PLAIN_TENSORS

_CAST = (torch.float32, torch.float16, torch.bfloat16)
_SEEDS = 2**62


def forward(call: Call) -> Results:
    is_traced = _is_traced(call)
    gradients.require_no_tangents(call)
    if torch.is_autocast_enabled(_gpu.DEVICE_TYPE):
        call = autocast(call)
    if call.get("dropout_p") and call.get("dropout_seed") is None:
        call = {**call, "dropout_seed": new_seed(call["q"])}
    has_grad_mode = torch.is_grad_enabled()
    if has_grad_mode and not is_traced and not call["q"].requires_grad:
        # The library finds out sooner than Python that no tensor requires a gradient.
        reader = launch.TORCH.reader_of_constants
        if reader and (results := launch.forward(call, reader)):
            return results
    needs_gradients = has_grad_mode and gradients.any_requires_grad(call)
    if not (needs_gradients or is_traced):
        return launch.forward(call)

    settle(call, is_traced)
    heads_first = call.pop("heads_first", False)
    if heads_first:
        call.update({name: call[name].transpose(1, 2) for name in "qkv"})
    if needs_gradients:
        call = gradients.differentiable(call)
    if is_traced:
        results = ops.forward({**call, "return_lse": True})  # A backward pass would need it.
        if not call.get("return_lse"):
            del results["lse"]
    else:
        results = gradients.forward_with_autograd(call)
    if heads_first:
        results["out"] = results["out"].transpose(1, 2)
    return results


def backward(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    is_traced = _is_traced(call)
    settle(call, is_traced)
    out, lse, d_out, d_lse = upstream
    gradients.require_no_tangents({**call, "out": out, "lse": lse, "d_out": d_out, "d_lse": d_lse})
    call = gradients.differentiable(call)
    with torch.no_grad():
        run = ops.backward if is_traced else launch.backward
        return run(call, upstream, wanted)


def new_seed(beside: torch.Tensor) -> torch.Tensor:
    """Drawn on the device, so it follows torch's seed, checkpoints and each replay of a graph."""
    return torch.randint(_SEEDS, (1,), device=beside.device)


def _is_traced(call: Call) -> bool:
    """Whether a tracer or a mode must see the call. Other calls skip torch's dispatcher."""
    return bool(
        torch.compiler.is_compiling()
        or type(call["q"]) not in PLAIN_TENSORS
        or torch._C._len_torch_dispatch_stack()  # torch has no public way to ask for its modes.
        or torch._C._is_tracing()  # torch.jit.is_tracing wraps this in two slower calls.
    )


def autocast(call: Call) -> Call:
    """As in torch, a call that writes in place is left alone: it would write into a copy."""
    if written_names(call):
        return call
    dtype = torch.get_autocast_dtype(_gpu.DEVICE_TYPE)
    cast = dict(call)
    for name in ("q", "q_rope", "k", "v", "bias"):
        tensor: Any = call.get(name)
        is_float = isinstance(tensor, torch.Tensor) and tensor.dtype in _CAST
        if is_float and not (name == "bias" and tensor.dtype == torch.float32):
            cast[name] = tensor.to(dtype)
    return cast
