"""FlashAttention 2's interface, on torch tensors.

Each function also takes the keywords of `Extras`, and runs on torch's current stream. With
`return_lse` it gives (out, lse). What is not supported raises `attnjit.Error`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._attention import Extras, Result, attend, describe, require_default
from attnjit._tensors import int32, view

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,  # noqa: ARG001 (forward is always bit-identical)
    return_attn_probs: bool = False,
    **extras: Unpack[Extras],
) -> Result:
    """Attention over [batch, length, heads, dim]. The last query stands at the last key."""
    require_default("dropout_p", dropout_p, 0.0)
    require_default("return_attn_probs", return_attn_probs, False)
    args = describe(softmax_scale, causal, window_size, softcap, alibi_slopes=alibi_slopes)
    return attend(args, q, k, v, extras)


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,  # noqa: ARG001
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
    **extras: Unpack[Extras],
) -> Result:
    """Attention over [total, heads, dim]. With `block_table`, K and V are pools of pages."""
    require_default("dropout_p", dropout_p, 0.0)
    require_default("return_attn_probs", return_attn_probs, False)
    args = describe(
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes=alibi_slopes,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        page_table=block_table,
    )
    args.max_q = int32("max_seqlen_q", max_seqlen_q)
    args.max_k = int32("max_seqlen_k", max_seqlen_k)
    return attend(args, q, k, v, extras)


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
    rotary_interleaved: bool = True,  # noqa: ARG001 (it describes the rotary tables)
    alibi_slopes: torch.Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    **extras: Unpack[Extras],
) -> Result:
    """Attention over the first `cache_seqlens` keys of a cache, which `block_table` may page."""
    import torch

    for name, value in {
        "k": k,
        "v": v,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
    }.items():
        require_default(name, value, None)
    if num_splits not in (0, 1):
        raise Error("unsupported", "num_splits", num_splits, "pass 0 to choose, or 1 for no split")
    if cache_seqlens is not None and extras.get("seqused_k") is not None:
        raise Error("invalid_argument", "seqused_k", "given", "pass it or cache_seqlens, not both")
    if isinstance(cache_seqlens, int):
        length = int32("cache_seqlens", cache_seqlens)
        extras.setdefault("max_k", length)
        cache_seqlens = q.new_full((view("q", q).shape[0],), length, dtype=torch.int32)
    if num_splits == 1:
        extras["batch_invariant"] = True
    if return_softmax_lse:
        extras["return_lse"] = True
    args = describe(
        softmax_scale,
        causal,
        window_size,
        softcap,
        alibi_slopes=alibi_slopes,
        seqused_k=cache_seqlens,
        page_table=block_table,
    )
    return attend(args, q, k_cache, v_cache, extras)


def flash_attn_qkvpacked_func(qkv: torch.Tensor, *args: Any, **kwargs: Any) -> Result:
    """`qkv` is [batch, length, 3, heads, dim]. The rest is as for `flash_attn_func`."""
    q, k, v = _unpack("qkv", qkv, 3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(
    q: torch.Tensor, kv: torch.Tensor, *args: Any, **kwargs: Any
) -> Result:
    """`kv` is [batch, length, 2, heads, dim]. The rest is as for `flash_attn_func`."""
    k, v = _unpack("kv", kv, 2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: torch.Tensor, cu_seqlens: torch.Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Result:
    """`qkv` is [total, 3, heads, dim]. The rest is as for `flash_attn_varlen_func`."""
    q, k, v = _unpack("qkv", qkv, 3)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs
    )


def flash_attn_varlen_kvpacked_func(
    q: torch.Tensor, kv: torch.Tensor, *args: Any, **kwargs: Any
) -> Result:
    """`kv` is [total, 2, heads, dim]. The rest is as for `flash_attn_varlen_func`."""
    k, v = _unpack("kv", kv, 2)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def _unpack(name: str, packed: torch.Tensor, parts: int) -> tuple[torch.Tensor, ...]:
    if view(name, packed).rank < 4 or packed.shape[-3] != parts:
        remedy = f"end it in [{parts}, heads, dim]"
        raise Error("invalid_argument", f"{name}.shape", list(packed.shape), remedy)
    return tuple(packed.unbind(-3))
