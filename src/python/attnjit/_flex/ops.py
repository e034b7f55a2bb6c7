"""The operators through which a compiled graph keeps a BlockMask's form between its runs.

Each takes the mask's lists, inputs, block size and expression, and then the rest of the call.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from attnjit import _gpu
from attnjit._call import Call
from attnjit._flex import call as calls
from attnjit._flex.expression import Node, from_json, to_json
from attnjit._flex.masks import Mask, add_mask
from attnjit._launch import Upstream
from attnjit._torch import launch, packing
from attnjit._torch.autocast import autocast

_CALL = f"Tensor[] lists, Tensor[] inputs, int[] size, str mask, {packing.SCHEMA}"
_UPSTREAM = "Tensor out, Tensor lse, Tensor d_out, Tensor d_lse"
_LIBRARY = torch.library.Library("attnjit", "FRAGMENT")


@functools.lru_cache(maxsize=512)
def _expression(text: str) -> Node:
    return from_json(packing.unescaped(text))


def attention(call: Call, mask: Mask) -> tuple[torch.Tensor, torch.Tensor]:
    if torch.is_autocast_enabled(_gpu.DEVICE_TYPE):
        call = autocast(call)
    flat = packing.flatten({**call, "heads_first": None})
    text = packing.escaped(to_json(mask.expression))
    shape = list(mask.lists), list(mask.inputs()), list(mask.size), text
    out, lse = torch.ops.attnjit.flex_attention(*shape, *packing.pack(flat, []))
    return out, lse


def _unpacked(*args: Any) -> tuple[Call, Mask]:
    lists, inputs, size, text, *packed = packing.with_lists(args)
    call = {**packing.nest(packing.unpack([], *packed)), "heads_first": True}
    return call, Mask(lists, (size[0], size[1]), _expression(text), inputs, lambda: inputs, text)


def _as_promised(tensor: torch.Tensor, promised: torch.Tensor) -> torch.Tensor:
    """Compiled code counts on the strides that the fake gave, whatever form the mask takes."""
    axes = zip(tensor.shape, tensor.stride(), promised.stride(), strict=True)
    is_same = all(extent == 1 or own == other for extent, own, other in axes)
    return tensor if is_same else promised.copy_(tensor)


def _forward(*args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    call, mask = _unpacked(*args)
    promised = launch.TORCH.output(call)
    with torch.no_grad():
        out, lse = calls.run(call, mask, wants_lse=True, may_keep=not _gpu.is_capturing())
    return _as_promised(out, promised), lse


def _fake_forward(*args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    call, _ = _unpacked(*args)
    q = call["q"]
    return launch.TORCH.output(call), q.new_empty(q.shape[:3], dtype=torch.float32)


def _backward(
    out: torch.Tensor,
    lse: torch.Tensor,
    d_out: torch.Tensor,
    d_lse: torch.Tensor,
    wanted: str,
    *args: Any,
) -> list[torch.Tensor]:
    call, mask = _unpacked(*args)
    inputs = [call[name] for name in "qkv"]
    if documents := add_mask(call, mask, may_keep=not _gpu.is_capturing()):
        documents.fold(call)
        out, d_out = map(documents.folded, (out, d_out))
        lse, d_lse = map(documents.folded_lse, (lse, d_lse))
    else:
        call.update({name: call[name].transpose(1, 2) for name in "qkv"})
        out, d_out = out.transpose(1, 2), d_out.transpose(1, 2)
    call = {name: call[name] for name in call.keys() - {"heads_first", "out_like_q"}}
    with torch.no_grad():
        gradients = launch.backward(call, Upstream(out, lse, d_out, d_lse), wanted.split())
    for place, (tensor, own) in enumerate(zip(inputs, gradients, strict=False)):
        unfolded = documents.unfolded(own, len(tensor)) if documents else own.transpose(1, 2)
        gradients[place] = _as_promised(unfolded, torch.empty_like(tensor))
    return gradients


def _fake_backward(*args: Any) -> list[torch.Tensor]:
    wanted, flat = args[4].split(), packing.unpack([], *args[9:])
    others = [flat[name].new_empty(flat[name].shape) for name in wanted]
    return [torch.empty_like(flat[name]) for name in "qkv"] + others


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    lists, mask_inputs, ctx.size, ctx.mask, tensors, *ctx.rest = inputs
    ctx.counts = len(lists), len(mask_inputs)
    ctx.save_for_backward(*output, *lists, *mask_inputs, *tensors)


def _differentiate(ctx: Any, d_out: torch.Tensor, d_lse: torch.Tensor) -> Any:
    out, lse, *saved = ctx.saved_tensors
    first, second = ctx.counts[0], sum(ctx.counts)
    lists, inputs, tensors = saved[:first], saved[first:second], saved[second:]
    names = ctx.rest[2].split()[: len(tensors)]
    needed = zip(names, ctx.needs_input_grad[4], strict=True)
    wanted = [name for name, is_needed in needed if is_needed and name not in ("q", "k", "v")]
    call = lists, inputs, ctx.size, ctx.mask, tensors, *ctx.rest
    upstream = out, lse, d_out, d_lse
    gradients = torch.ops.attnjit.flex_attention_backward(*upstream, " ".join(wanted), *call)
    by_name = dict(zip(("q", "k", "v", *wanted), gradients, strict=True))
    # torch takes an empty list for one of tensors, and wants a list of gradients for it.
    rest: list[Any] = [[] if part == [] else None for part in ctx.rest]
    return [None] * first, [None] * len(inputs), None, None, [*map(by_name.get, names)], *rest


def _define(name: str, schema: str, real: Any, fake: Any) -> None:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"attnjit::{name}", fake, lib=_LIBRARY)


_define("flex_attention", f"({_CALL}) -> (Tensor, Tensor)", _forward, _fake_forward)
_define(
    "flex_attention_backward",
    f"({_UPSTREAM}, str wanted, {_CALL}) -> Tensor[]",
    _backward,
    _fake_backward,
)
torch.library.register_autograd(
    "attnjit::flex_attention", _differentiate, setup_context=_save, lib=_LIBRARY
)
