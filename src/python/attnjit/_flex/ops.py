"""The operators through which a compiled graph keeps a BlockMask's form between its runs.

Each takes a call with the mask's lists, inputs, block size and expression among its keywords.
"""

from __future__ import annotations

import functools

import torch

from attnjit import _gpu
from attnjit._call import Call
from attnjit._flex import call as calls
from attnjit._flex.expression import from_json, to_json
from attnjit._flex.masks import Mask, add_mask
from attnjit._launch import Results, Upstream
from attnjit._torch import launch, op_gradients, ops
from attnjit._torch.autocast import autocast
from attnjit._torch.operator import Operator
from attnjit._torch.packing import flatten

_expression = functools.lru_cache(maxsize=512)(from_json)


def attention(call: Call, mask: Mask) -> tuple[torch.Tensor, torch.Tensor]:
    if torch.is_autocast_enabled(_gpu.DEVICE_TYPE):
        call = autocast(call)
    parts = {"mask_lists": mask.lists, "mask_inputs": mask.inputs(), "mask_size": mask.size}
    call = {**call, **{name: tuple(part) for name, part in parts.items()}}
    out, lse = _FORWARD(flatten({**call, "mask_expression": to_json(mask.expression)}))
    return out, lse


def _take_mask(call: Call) -> Mask:
    lists, size, text = (call.pop(f"mask_{name}") for name in ("lists", "size", "expression"))
    inputs = call.pop("mask_inputs", ())
    return Mask(lists, size, _expression(text), inputs, lambda: inputs, text)


def _as_promised(tensor: torch.Tensor, promised: torch.Tensor) -> torch.Tensor:
    """Compiled code counts on the strides that the fake gave, whatever form the mask takes."""
    axes = zip(tensor.shape, tensor.stride(), promised.stride(), strict=True)
    is_same = all(extent == 1 or own == other for extent, own, other in axes)
    return tensor if is_same else promised.copy_(tensor)


def _forward(call: Call) -> Results:
    mask, promised = _take_mask(call), launch.TORCH.output(call)
    with torch.no_grad():
        out, lse = calls.run(call, mask, wants_lse=True, may_keep=not _gpu.is_capturing())
    return {"out": _as_promised(out, promised), "lse": lse}


def _backward(call: Call) -> Results:
    (out, lse, d_out, d_lse), wanted = ops.take_upstream(call)
    inputs = [call[name] for name in "qkv"]
    if documents := add_mask(call, _take_mask(call), may_keep=not _gpu.is_capturing()):
        documents.fold(call)
        out, d_out = map(documents.folded, (out, d_out))
        lse, d_lse = (x if x is None else documents.folded(x).contiguous() for x in (lse, d_lse))
    with torch.no_grad():
        gradients = launch.backward(call, Upstream(out, lse, d_out, d_lse), wanted)
    if documents:
        for place, tensor in enumerate(inputs):
            unfolded = documents.unfolded(gradients[place], len(tensor))
            gradients[place] = _as_promised(unfolded, torch.empty_like(tensor))
    return dict(zip((*ops.INPUTS, *wanted), gradients, strict=True))


_FORWARD = Operator("flex_attention", _forward, ops.new_outputs, ops.INPUTS)
_BACKWARD = Operator("flex_attention_backward", _backward, ops.new_gradients, ops.BACKWARD_INPUTS)
op_gradients.register(_FORWARD, _BACKWARD)
op_gradients.register(_BACKWARD)
