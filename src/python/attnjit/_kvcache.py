"""FlashAttention 2's interface to a KV cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._attention import Result, attend
from attnjit._dlpack import namespace_of
from attnjit._fields import MAX_EXTENT
from attnjit._options import flag, integer, is_unsplit, known, pair
from attnjit._tensors import extent, is_array, is_torch

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._call import Call
    from attnjit._fields import CommonExtras

_CACHE_NAMES = {"k": "k_cache", "v": "v_cache"}
_NAMES_WITH_LENGTHS = {**_CACHE_NAMES, "seqused_k": "cache_seqlens"}
_NAMES_WITH_NEW_KEYS = {**_NAMES_WITH_LENGTHS, "k_new": "k", "v_new": "v"}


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
    `num_splits=1` forbids splitting the keys. Any other number leaves the count to attnjit.
    """
    if block_table is None and cache_batch_idx is None:
        k_cache, v_cache = _first_sequences(q, k_cache, v_cache)
        if extras.get("k_scales") is not None:
            scales = _first_sequences(q, extras["k_scales"], extras.get("v_scales"))
            extras["k_scales"], extras["v_scales"] = scales
    interleaved = flag("rotary_interleaved", rotary_interleaved)
    call: Call = {
        "q": q,
        "k": k_cache,
        "v": v_cache,
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window_size": window_size,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "block_table": None if block_table is None else _dense(block_table),
        "cache_batch_idx": None if cache_batch_idx is None else _dense(cache_batch_idx),
        "cache_leftpad": None if cache_leftpad is None else _dense(cache_leftpad),
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "rotary_interleaved": rotary_cos is not None and interleaved,
    }
    if extras:
        call.update(known(extras))
    if is_unsplit(num_splits):
        call["batch_invariant"] = True
    if flag("return_softmax_lse", return_softmax_lse):
        call["return_lse"] = True
    if cache_seqlens is not None and extras.get("seqused_k") is not None:
        raise Error("invalid_argument", "seqused_k", "given", "pass it or cache_seqlens, not both")

    new_len = 0
    if k is not None or v is not None:
        new_len = _add_new_keys(k, v, cache_seqlens, call)
    if is_array(cache_seqlens):
        call["seqused_k"] = _dense(cache_seqlens)
    elif cache_seqlens is not None:
        length = integer("cache_seqlens", cache_seqlens)
        if is_torch(q) and _is_compiling():
            _assert_room(length, new_len, _capacity(call))
        elif new_len > 0 or not 0 <= length <= MAX_EXTENT:
            _require_room(length, new_len, _capacity(call))
        call.setdefault("max_k", length + new_len)
        call["seqused_k"] = _for_each_sequence(q, length)
    call["seqused_k_offset"] = new_len

    # With no mask to order them, FlashAttention rotates all queries as the first new key.
    if rotary_cos is not None and new_len > 0 and not _orders_queries(call):
        call["rotary_q_positions"] = _for_each_query(q, call["seqused_k"])
    if k is not None:
        return attend(call, _NAMES_WITH_NEW_KEYS)
    return attend(call, _CACHE_NAMES if cache_seqlens is None else _NAMES_WITH_LENGTHS)


def _first_sequences(q: Any, k_cache: Any, v_cache: Any) -> tuple[Any, Any]:
    """A cache may have room for more sequences than the batch has."""
    try:
        batch, room = q.shape[0], k_cache.shape[0]
        if batch < room and (v_cache is None or room == v_cache.shape[0]):
            return k_cache[:batch], None if v_cache is None else v_cache[:batch]
    except (AttributeError, IndexError, RuntimeError):  # A later check names the argument at fault.
        pass
    return k_cache, v_cache


def _dense(indices: Any) -> Any:
    """The kernels read a row of indices with no stride, and FlashAttention takes any."""
    is_dense = not is_torch(indices) or indices.is_contiguous() or indices.stride(-1) == 1
    return indices if is_dense else indices.contiguous()


def _add_new_keys(
    k: torch.Tensor | None, v: torch.Tensor | None, lengths: object, call: Call
) -> int:
    """Returns how many keys each sequence gains."""
    if k is None:
        raise Error("invalid_argument", "k", "missing", "pass it with v")
    if lengths is None:
        raise Error("invalid_argument", "cache_seqlens", "missing", "pass it, to say where k goes")
    for name in ("k_new", "v_new", "seqused_q"):
        if call.get(name) is not None:
            remedy = "with it, pass k_new in place of k, and count that in cache_seqlens"
            raise Error("invalid_argument", name, "given with k", remedy)
    call["k_new"], call["v_new"] = k, v
    return extent("k", k, 1)


def _orders_queries(call: Call) -> bool:
    """Whether a mask or given positions put each query at a position of its own."""
    chunk = call.get("attention_chunk")
    if flag("causal", call["causal"]) or (chunk is not None and integer("attention_chunk", chunk)):
        return True
    if call.get("tree_mask") is not None or call.get("rotary_q_positions") is not None:
        return True
    window = () if call["window_size"] is None else pair("window_size", call["window_size"])
    # To FlashAttention, a window as long as the cache is none.
    return any(side >= 0 and side < _capacity(call) for side in window)


def _capacity(call: Call) -> int:
    pages = 1 if call["block_table"] is None else extent("block_table", call["block_table"], -1)
    return pages * extent("k_cache", call["k"], -3)


def _require_room(length: int, new_len: int, capacity: int) -> None:
    if not 0 <= length <= capacity - new_len:
        remedy = f"keep it from 0 to {capacity - new_len}, for all keys to fit the cache"
        raise Error("invalid_argument", "cache_seqlens", length, remedy)


def _is_compiling() -> bool:
    import torch

    return torch.compiler.is_compiling()


def _assert_room(length: int, new_len: int, capacity: int) -> None:
    """The graph checks it as it runs, since the length may come from a tensor."""
    import torch

    torch._check(length >= 0)
    if new_len > 0:
        torch._check(length + new_len <= capacity)


def _for_each_sequence(q: torch.Tensor, length: int) -> Any:
    shape = (extent("q", q, 0),)
    if not is_torch(q):
        return namespace_of(q).full_like(q, length, dtype="int32", shape=shape)
    import torch

    return q.new_full(shape, length, dtype=torch.int32)


def _for_each_query(q: torch.Tensor, lengths: torch.Tensor) -> Any:
    shape = (extent("cache_seqlens", lengths, 0), extent("q", q, 1))
    if not is_torch(q):
        return namespace_of(q).broadcast_to(lengths[:, None], shape)
    return lengths[:, None].expand(shape)
