"""The `indices` of sparse models: for each query, the keys that an indexer has chosen.

A query sees a key only if it is chosen and the mask lets it. Some releases of transformers put
the choice into the mask, and others choose hidden keys where a query sees too few.
"""

from __future__ import annotations

import torch

from attnjit._abi import Error
from attnjit._call import Call
from attnjit._torch.model_masks import is_traced

_TILE_ROWS = 128  # About so many rows of Q share each read of a key in a masked call.
_OPERANDS = ("q", "k", "v", "sinks", "bias")
_OF_ANY_CALL = ("k", "v", "softmax_scale", "softcap", "sinks")


def checked_indices(indices: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    if indices.dim() != 3 or indices.shape[:2] != q.shape[:2]:
        remedy = f"attnjit needs [{q.shape[0]}, {q.shape[1]}, n]: a list for each query"
        raise Error("invalid_argument", "indices.shape", list(indices.shape), remedy)
    return indices.to(q.device, torch.int64)


def as_key_lists(call: Call, indices: torch.Tensor) -> Call | None:
    """The sparse call that equals a masked one, if there is one and it reads fewer keys.

    K and V come expanded for each head, so that is mostly in decode.
    """
    (batch, queries, heads, _), (_, keys, kv_heads, _) = call["q"].shape, call["k"].shape
    sharing = min(queries, max(_TILE_ROWS * kv_heads // heads, 1))
    mask = call["bias"] if call.get("bool_mask") is None else call["bool_mask"]
    if sharing * indices.shape[-1] >= keys or mask.shape[1] != 1 or _needs_masked_call(call):
        return None

    indices = indices.sort().values
    is_kept = (indices >= 0) & (indices < keys)
    is_kept[..., 1:] &= indices.diff() != 0  # A mask counts a repeated key once.
    found = mask[:, 0].expand(batch, queries, keys).gather(-1, indices.clamp(0, keys - 1))
    if found.is_floating_point():
        is_hidden = found <= torch.finfo(found.dtype).min
        if is_traced() or found.masked_fill(is_hidden, 0).any():
            return None  # It may be a true bias, and lists have none.
        found = ~is_hidden
    first_slots = torch.arange(batch, device=indices.device)[:, None, None] * keys
    slots = (indices + first_slots).where(is_kept & found, -1).int().flatten(0, 1)
    kept = {name: call[name] for name in _OF_ANY_CALL}
    return {**kept, "q": call["q"].flatten(0, 1), "key_indices": slots[:, None]}


def hide_unchosen(call: Call, indices: torch.Tensor) -> Call:
    """What to change in a masked call. It keeps its one tensor, and so its kernels."""
    keys = call["k"].shape[1]
    places = indices.where((indices >= 0) & (indices < keys), keys)
    chosen = indices.new_zeros((*indices.shape[:2], keys + 1), dtype=torch.bool)
    chosen = chosen.scatter_(-1, places, True)[:, None, :, :keys]
    if call["bias"] is not None:
        return {"bias": call["bias"].where(chosen, -torch.inf)}
    return {"bool_mask": chosen if call.get("bool_mask") is None else chosen & call["bool_mask"]}


def _needs_masked_call(call: Call) -> bool:
    """Sparse attention has no gradients and no dropout, and only one tensor is put into lists."""
    tensors = (call[name] for name in _OPERANDS if call[name] is not None)
    has_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    has_both = call["bias"] is not None and call.get("bool_mask") is not None
    is_described = "causal" in call or "mask_mod" in call
    return bool(
        has_gradients or has_both or is_described or call["dropout_p"] or call["return_lse"]
    )
