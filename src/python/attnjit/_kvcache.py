"""FlashAttention 2's interface to a KV cache."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from attnjit._abi import Error
from attnjit._attention import Result, attend
from attnjit._dlpack import namespace_of
from attnjit._extras import known
from attnjit._tensors import extent, int32, is_torch

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._call import Call
    from attnjit._extras import CommonExtras

_OWN_NAMES = {"k": "k_cache", "v": "v_cache", "k_new": "k", "v_new": "v"}


def flash_attn_with_kvcache(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    k: torch.Tensor | None = None,
    v: torch.Tensor | None = None,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    cache_seqlens: int | torch.Tensor | None = None,
    cache_batch_idx: torch.Tensor | None = None,
    cache_leftpad: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    **extras: Unpack[CommonExtras],
) -> Result:
    """Attention over the first `cache_seqlens` keys of a cache, which `block_table` may page.

    `k` and `v` are first written after those keys, in place, and attended to as well.
    """
    call: Call = {
        "q": q,
        "k": k_cache,
        "v": v_cache,
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window_size": window_size,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "block_table": block_table,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "rotary_interleaved": rotary_cos is not None and bool(rotary_interleaved),
    }
    if extras:
        call.update(known(extras))
    if num_splits not in (0, 1):
        raise Error("unsupported", "num_splits", num_splits, "pass 0 to choose, or 1 for no split")
    if num_splits == 1:
        call["batch_invariant"] = True
    if return_softmax_lse:
        call["return_lse"] = True
    if cache_seqlens is not None and extras.get("seqused_k") is not None:
        raise Error("invalid_argument", "seqused_k", "given", "pass it or cache_seqlens, not both")

    new_len = 0
    if k is not None or v is not None:
        new_len = _hand_over(k, v, cache_seqlens, call)
    if isinstance(cache_seqlens, int):
        length = int32("cache_seqlens", cache_seqlens)
        if new_len > 0:
            _require_room(length, new_len, k_cache, block_table)
        call.setdefault("max_k", length + new_len)
        call["seqused_k"] = _for_each_sequence(q, length)
    elif cache_seqlens is not None:
        call["seqused_k"] = cache_seqlens
    call["seqused_k_offset"] = new_len

    # With no mask to order them, FlashAttention rotates all queries as the first new key.
    if rotary_cos is not None and new_len > 0 and not _places_queries(call):
        call["rotary_q_positions"] = _for_each_query(q, call["seqused_k"])
    try:
        return attend(call)
    except Error as error:
        if k is None:
            raise
        field = re.sub(r"^\w+", lambda name: _OWN_NAMES.get(name[0], name[0]), error.field)
        raise Error(error.code, field, error.value, error.remedy) from None


def _hand_over(k: torch.Tensor | None, v: torch.Tensor | None, lengths: object, call: Call) -> int:
    """Returns how many keys each sequence gains."""
    if k is None:
        raise Error("invalid_argument", "k", "missing", "pass it with v")
    if lengths is None:
        raise Error("invalid_argument", "cache_seqlens", "missing", "pass it, to say where k goes")
    if any(call.get(name) is not None for name in ("k_new", "v_new", "seqused_q")):
        remedy = "with k_new or seqused_q, pass k_new alone and count it in cache_seqlens"
        raise Error("invalid_argument", "k", "given", remedy)
    call["k_new"], call["v_new"] = k, v
    return extent("k", k, 1)


def _places_queries(call: Call) -> bool:
    if call["causal"] or max(call["window_size"]) >= 0 or call.get("attention_chunk"):
        return True
    return call.get("tree_mask") is not None or call.get("rotary_q_positions") is not None


def _require_room(
    length: int, new_len: int, k_cache: torch.Tensor, block_table: torch.Tensor | None
) -> None:
    pages = 1 if block_table is None else extent("block_table", block_table, 1)
    room = pages * extent("k_cache", k_cache, 1) - new_len
    if not 0 <= length <= room:
        remedy = f"keep it from 0 to {room}, which leaves room for k"
        raise Error("invalid_argument", "cache_seqlens", length, remedy)


def _for_each_sequence(q: torch.Tensor, length: int) -> torch.Tensor:
    shape = (extent("q", q, 0),)
    if not is_torch(q):
        return namespace_of(q).full_like(q, length, dtype="int32", shape=shape)
    import torch

    return q.new_full(shape, length, dtype=torch.int32)


def _for_each_query(q: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    shape = (extent("cache_seqlens", lengths, 0), extent("q", q, 1))
    if not is_torch(q):
        return namespace_of(q).broadcast_to(lengths[:, None], shape)
    return lengths[:, None].expand(shape)
