"""The masks of transformers, as descriptions that take no memory for each score."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from transformers import masking_utils

from attnjit import _gpu
from attnjit._torch.lazy_mask import AttnjitMask
from attnjit._torch.model_support import reads_boolean_masks

_NO_SKIPS = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}


def create_mask(**arguments: Any) -> AttnjitMask | torch.Tensor:
    """Takes the arguments of `eager_mask`, and leaves to it any pattern that is not known here."""
    padding = arguments.get("attention_mask")
    if isinstance(padding, AttnjitMask):
        return padding
    mask = _described(arguments.get("mask_function", masking_utils.causal_mask_function))
    # Models forbid both skips when they compute with their mask. Packing forbids them too.
    if mask is None or (mask.documents is None and not any(map(arguments.get, _NO_SKIPS))):
        is_boolean = reads_boolean_masks(arguments.get("config"))
        make = masking_utils.sdpa_mask if is_boolean else masking_utils.eager_mask
        tensor: torch.Tensor = make(**{**arguments, **_NO_SKIPS})
        return tensor

    mask.arguments = {**arguments, **_NO_SKIPS, "config": None}
    mask.device = arguments.get("device")
    kv_offset, kv_length = arguments.get("kv_offset", 0), arguments["kv_length"]
    mask.offset = arguments.get("q_offset", 0) - kv_offset
    if mask.chunk:
        mask.key_start = (mask.key_start + kv_offset) % mask.chunk
    if isinstance(mask.offset, torch.Tensor):
        mask.arguments["q_offset"] = mask.offset + kv_offset  # A static cache moves its own on.
        mask.offset = mask.offset.to(torch.int32).reshape(1).repeat(arguments["batch_size"])
    if padding is not None:
        mask.from_padding_mask = True
        padding = masking_utils.prepare_padding_mask(padding, kv_length, kv_offset)
        real_keys = padding[:, kv_offset : kv_offset + kv_length]
        if is_traced() or not real_keys.all():
            mask.real_keys = real_keys
    # Models make a cross-attention mask with any length that it does not depend on.
    if mask.causal or mask.window != (-1, -1) or mask.chunk or mask.documents is not None:
        mask.q_length, mask.kv_length = arguments["q_length"], kv_length
    elif mask.real_keys is not None:
        mask.kv_length = kv_length
    return mask


def is_traced() -> bool:
    """Whether the host may not read a tensor."""
    return bool(torch.compiler.is_compiling() or _gpu.is_capturing())


def _described(function: Callable[..., Any]) -> AttnjitMask | None:
    mask = AttnjitMask()
    for maker, captured in _factors(function):
        if maker == "causal":
            mask.causal = True
        elif maker == "sliding_window_overlay" and mask.window == (-1, -1):
            mask.window = (captured["sliding_window"] - 1, -1)
        elif maker == "sliding_window_bidirectional_overlay" and mask.window == (-1, -1):
            mask.window = (captured["sliding_window"], captured["sliding_window"])
        elif maker == "chunked_overlay" and not mask.chunk and not is_traced():
            # Chunks count from each row's first real token, and a call has one start for all.
            starts = -captured["left_padding"] % captured["chunk_size"]
            if (starts != starts[0]).any():
                return None
            mask.chunk, mask.key_start = captured["chunk_size"], int(starts[0].item())
        elif maker == "packed_sequence_mask_function" and mask.documents is None:
            mask.documents = captured["packed_sequence_mask"]
        else:
            return None
    # Packed documents count their chunks by their own positions.
    return None if mask.chunk and mask.documents is not None else mask


def _factors(function: Callable[..., Any]) -> list[tuple[str, dict[str, Any]]]:
    """transformers joins closures with `and_masks`. This lists each one's maker and variables."""
    if function is masking_utils.bidirectional_mask_function:
        return []
    if function is masking_utils.causal_mask_function:
        return [("causal", {})]
    # torch.compile cannot look into a closure.
    if torch.compiler.is_compiling() or inspect.getmodule(function) is not masking_utils:
        return [("unknown", {})]
    maker = function.__qualname__.partition(".")[0]
    captured = dict(inspect.getclosurevars(function).nonlocals)
    if maker == "and_masks":
        return [factor for part in captured["mask_functions"] for factor in _factors(part)]
    if maker == "remap_positions_for_packed_sequence":  # It keeps distances within a document.
        return _factors(captured["mask_function"])
    return [(maker, captured)]
