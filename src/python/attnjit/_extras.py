"""The keywords that every attention function takes, beyond FlashAttention 2's."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, TypedDict

from attnjit import _structs
from attnjit._abi import Error
from attnjit._tensors import int32, view, written_view

if TYPE_CHECKING:
    from collections.abc import Mapping

    import torch

_TOP_LEFT = 1


class CommonExtras(TypedDict, total=False):
    bias: torch.Tensor | None
    sinks: torch.Tensor | None
    attention_chunk: int
    key_start: int
    sink_tokens: int
    prefix: int | torch.Tensor
    offset: int | torch.Tensor | None
    alibi_heads: int
    alibi_first_head: int
    seqused_q: torch.Tensor | None
    seqused_k: torch.Tensor | None
    max_k: int
    page_starts: torch.Tensor | None
    last_page_lengths: torch.Tensor | None
    fault: torch.Tensor | None
    batch_invariant: bool
    sm_margin: int
    return_lse: bool
    out: torch.Tensor | None
    tree_mask: torch.Tensor | None
    tree_positions: torch.Tensor | None
    bit_mask: torch.Tensor | None
    bit_mask_starts: torch.Tensor | None
    bool_mask: torch.Tensor | None
    block_mask: torch.Tensor | None
    block_mask_size: tuple[int, int] | None
    score_mod: str | None
    mask_mod: str | None
    mod_inputs: Mapping[str, torch.Tensor | float] | None
    k_new: torch.Tensor | None
    v_new: torch.Tensor | None
    rotary_q_positions: torch.Tensor | None
    rotary_k_positions: torch.Tensor | None
    scores: torch.Tensor | None
    probabilities: torch.Tensor | None
    q_descale: torch.Tensor | None
    k_descale: torch.Tensor | None
    v_descale: torch.Tensor | None
    out_descale: torch.Tensor | None
    q_descale_block: int
    k_descale_block: int
    out_dtype: torch.dtype | None


class Extras(CommonExtras, total=False):
    """With those that flash_attn_with_kvcache has among its own arguments."""

    cache_batch_idx: torch.Tensor | None
    cache_leftpad: torch.Tensor | None
    rotary_cos: torch.Tensor | None
    rotary_sin: torch.Tensor | None
    rotary_interleaved: bool


def set_extras(args: _structs.ForwardArgs, extras: Mapping[str, Any]) -> None:
    args.rotary_interleaved = extras.get("rotary_cos") is not None  # FlashAttention's default.
    for name, value in extras.items():
        if name not in Extras.__annotations__:
            known = ", ".join(Extras.__annotations__)
            raise Error("invalid_argument", name, "an unknown keyword", f"use one of {known}")
        if value is None or name in ("out", "out_dtype", "return_lse"):
            continue
        if name == "block_mask_size":
            args.block_mask_queries, args.block_mask_keys = block_mask_size(value)
        elif name == "mod_inputs":
            inputs = [_mod_input(*item) for item in value.items()]
            args.mod_inputs = (_structs.ModInput * len(inputs))(*inputs)
            args.mod_input_count = len(inputs)
        elif name in ("score_mod", "mask_mod"):
            setattr(args, name, _text(name, value))
        elif name in ("scores", "probabilities"):
            setattr(args, name, written_view(name, value))
        else:
            _set_plain(args, name, value)


def block_mask_size(size: tuple[int, int]) -> tuple[int, int]:
    if not isinstance(size, tuple | list) or len(size) != 2 or min(size) < 1:
        remedy = "pass the queries and keys of a cell, as in (128, 128)"
        raise Error("invalid_argument", "block_mask_size", size, remedy)
    return int32("block_mask_size", size[0]), int32("block_mask_size", size[1])


def _set_plain(args: _structs.ForwardArgs, name: str, value: Any) -> None:
    import torch

    field = "chunk" if name == "attention_chunk" else name
    if name == "offset":
        args.mask_alignment = _TOP_LEFT
    if isinstance(value, torch.Tensor):
        field = {"offset": "offsets", "prefix": "prefixes"}.get(field, field)
    is_tensor = isinstance(getattr(args, field), _structs.Tensor)
    setattr(args, field, view(name, value) if is_tensor else int32(name, value))


def _text(name: str, value: object) -> bytes:
    if not isinstance(value, str) or "\0" in value:
        raise Error("invalid_argument", name, repr(value), "pass C++ text, in a str")
    return value.encode()


def _mod_input(name: str, value: Any) -> _structs.ModInput:
    field = f"mod_inputs[{name!r}]"
    if not isinstance(value, numbers.Real):
        return _structs.ModInput(_text(field, name), view(field, value))
    dtype = _structs.DTYPES["int32" if isinstance(value, numbers.Integral) else "float32"]
    return _structs.ModInput(_text(field, name), _structs.Tensor(dtype=dtype), float(value))
