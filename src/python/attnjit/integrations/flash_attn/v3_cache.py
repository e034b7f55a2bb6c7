"""FlashAttention 3's interface to a KV cache."""

from __future__ import annotations

from typing import Any

import torch

import attnjit
from attnjit._abi import Error
from attnjit._attention import Result
from attnjit._names import renamed
from attnjit._options import int32, pair
from attnjit._tensors import require_torch
from attnjit.integrations.flash_attn.rotary import places, rotated
from attnjit.integrations.flash_attn.v3_operands import joined, scales_and_sinks

_OWN_NAMES = {
    "block_table": "page_table",
    "seqused_k": "cache_seqlens",
    "sinks": "s_aux",
}


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    qv: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    page_table: torch.Tensor | None = None,
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k_new: torch.Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: torch.Tensor | None = None,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: torch.Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
    *,
    s_aux: torch.Tensor | None = None,
    **extras: Any,
) -> Result:
    """As FlashAttention 2's, but the queries and the new keys may each be ragged.

    Rotary positions start at `rotary_seqlens`, or else at `cache_seqlens`.
    """
    del scheduler_metadata, pack_gqa
    require_torch(q=q, k_cache=k_cache, v_cache=v_cache)
    keywords: dict[str, Any] = {
        "block_table": page_table,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window_size": window_size,
        "attention_chunk": attention_chunk,
        "softcap": softcap,
        "num_splits": num_splits,
        "sm_margin": sm_margin,
        "return_softmax_lse": return_softmax_lse,
    }
    keywords |= scales_and_sinks(q, q_descale, k_descale, v_descale, s_aux) | extras
    try:
        if cu_seqlens_q is cu_seqlens_k_new is rotary_seqlens is qv is None:  # One fused call.
            inputs = q, k_cache, v_cache, k, v, rotary_cos, rotary_sin, cache_seqlens
            return attnjit.flash_attn_with_kvcache(
                *inputs, rotary_interleaved=rotary_interleaved, **keywords
            )

        batch = q.shape[0] if cu_seqlens_q is None else cu_seqlens_q.shape[0] - 1
        lengths = _for_each_sequence(cache_seqlens, batch, q)
        if k is not None or v is not None or rotary_cos is not None or rotary_sin is not None:
            k, v, lengths = _required(k=k, v=v, cache_seqlens=lengths)
            k_places = places(k, cu_seqlens_k_new)
            if rotary_cos is not None or rotary_sin is not None:
                cos, sin = _required(rotary_cos=rotary_cos, rotary_sin=rotary_sin)
                first = lengths if rotary_seqlens is None else rotary_seqlens
                k = rotated(k, cos, sin, first[k_places[0]] + k_places[1], rotary_interleaved)
                sequences, rows = places(q, cu_seqlens_q)
                # With no mask to order them, all queries are rotated as the first new key.
                is_ordered = causal or attention_chunk or max(pair("window_size", window_size)) >= 0
                positions = first[sequences] + (rows if is_ordered else 0)
                q = rotated(q, cos, sin, positions, rotary_interleaved)
            slots = _slots(*k_places, lengths, k_cache.shape[1], page_table, cache_batch_idx)
            _write(k, v, k_cache, v_cache, slots)
            lengths = lengths + (
                k.shape[1] if cu_seqlens_k_new is None else cu_seqlens_k_new.diff()
            )

        q, k_cache, v_cache = joined(q, k_cache, v_cache, qv)
        if cu_seqlens_q is None:
            return attnjit.flash_attn_with_kvcache(
                q, k_cache, v_cache, cache_seqlens=lengths, **keywords
            )
        if page_table is None and cache_batch_idx is None:
            k_cache, v_cache = k_cache[:batch], v_cache[:batch]
        bounds = max_seqlen_q or 0, keywords.pop("max_k", 0)
        return attnjit.flash_attn_varlen_func(
            q, k_cache, v_cache, cu_seqlens_q, None, *bounds, seqused_k=lengths, **keywords
        )
    except Error as error:
        raise renamed(error, _OWN_NAMES) from None


def _for_each_sequence(
    lengths: int | torch.Tensor | None, batch: int, beside: torch.Tensor
) -> torch.Tensor | None:
    if lengths is None or isinstance(lengths, torch.Tensor):
        return lengths
    return beside.new_full((batch,), int32("cache_seqlens", lengths), dtype=torch.int32)


def _required(**tensors: torch.Tensor | None) -> list[torch.Tensor]:
    given = [tensor for tensor in tensors.values() if tensor is not None]
    for name, tensor in tensors.items():
        if tensor is None:
            remedy = f"to append or rotate, pass all of {', '.join(tensors)}"
            raise Error("invalid_argument", name, "missing", remedy)
    return given


def _slots(
    sequences: torch.Tensor,
    rows: torch.Tensor,
    lengths: torch.Tensor,
    page_size: int,
    page_table: torch.Tensor | None,
    cache_batch_idx: torch.Tensor | None,
) -> torch.Tensor:
    """Where each new token goes. It is negative for padding, and past a sequence's room."""
    keys = (lengths[sequences] + rows).long()
    owners = (sequences if cache_batch_idx is None else cache_batch_idx[sequences]).long()
    columns = 1 if page_table is None else page_table.shape[1]
    if page_table is not None:
        owners = page_table[owners, (keys // page_size).clamp(0, columns - 1)].long()
    has_room = (rows >= 0) & (keys >= 0) & (keys < columns * page_size)
    return torch.where(has_room, owners * page_size + keys % page_size, -1).flatten()


def _write(
    k: torch.Tensor,
    v: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    slots: torch.Tensor,
) -> None:
    attnjit.append_kv(k.flatten(0, -3), v.flatten(0, -3), k_cache, v_cache, slots)
