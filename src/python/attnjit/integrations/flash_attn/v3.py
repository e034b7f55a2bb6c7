"""FlashAttention 3's functions, with its arguments in its order.

Each also takes attnjit's keywords, and `s_aux`, by which transformers passes sinks. `pack_gqa` and
`scheduler_metadata` only tune FlashAttention's kernels, and change no result.
"""

from __future__ import annotations

from typing import Any

import torch

import attnjit
from attnjit._abi import Error
from attnjit._attention import Result
from attnjit.integrations.flash_attn.v3_cache import flash_attn_with_kvcache
from attnjit.integrations.flash_attn.v3_operands import joined, scales_and_sinks

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: torch.Tensor | None = None,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    s_aux: torch.Tensor | None = None,
    **extras: Any,
) -> Result:
    """With `qv`, a score is q.k + qv.v. With `return_attn_probs` it gives (out, lse).

    `num_splits` is 1 by default, so here it does not ask for the slower `batch_invariant`.
    """
    del num_splits, pack_gqa
    q, k, v = joined(q, k, v, qv)
    return attnjit.flash_attn_func(
        q,
        k,
        v,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        attention_chunk=attention_chunk,
        softcap=softcap,
        deterministic=deterministic,
        sm_margin=sm_margin,
        return_lse=extras.pop("return_lse", return_attn_probs),
        **scales_and_sinks(q, q_descale, k_descale, v_descale, s_aux),
        **extras,
    )


def flash_attn_varlen_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: torch.Tensor | None = None,
    seqused_k: torch.Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: torch.Tensor | None = None,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    *,
    s_aux: torch.Tensor | None = None,
    **extras: Any,
) -> Result:
    """As `flash_attn_func`, over [total, heads, dim]."""
    del num_splits, pack_gqa
    q, k, v = joined(q, k, v, qv)
    return attnjit.flash_attn_varlen_func(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        seqused_q=seqused_q,
        seqused_k=seqused_k,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=window_size,
        attention_chunk=attention_chunk,
        softcap=softcap,
        deterministic=deterministic,
        sm_margin=sm_margin,
        return_lse=extras.pop("return_lse", return_attn_probs),
        **scales_and_sinks(q, q_descale, k_descale, v_descale, s_aux),
        **extras,
    )


def flash_attn_qkvpacked_func(
    qkv: torch.Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: torch.Tensor | None = None,
    k_descale: torch.Tensor | None = None,
    v_descale: torch.Tensor | None = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
    **extras: Any,
) -> Result:
    """`qkv` is [batch, length, 3, heads, dim], or has `num_heads_q` heads and then K's and V's."""
    if qkv.dim() == 5 and qkv.shape[2] == 3:
        q, k, v = qkv.unbind(2)
    elif qkv.dim() == 4 and num_heads_q and (qkv.shape[2] - num_heads_q) % 2 == 0:
        kv_heads = (qkv.shape[2] - num_heads_q) // 2
        q, k, v = qkv.split([num_heads_q, kv_heads, kv_heads], 2)
    else:
        remedy = "end it in [3, heads, dim], or in [num_heads_q + 2 * kv_heads, dim]"
        raise Error("invalid_argument", "qkv.shape", list(qkv.shape), remedy)
    return flash_attn_func(
        q,
        k,
        v,
        softmax_scale=softmax_scale,
        causal=causal,
        q_descale=q_descale,
        k_descale=k_descale,
        v_descale=v_descale,
        window_size=window_size,
        attention_chunk=attention_chunk,
        softcap=softcap,
        deterministic=deterministic,
        sm_margin=sm_margin,
        return_attn_probs=return_attn_probs,
        **extras,
    )


def flash_attn_combine(
    out_partial: torch.Tensor,
    lse_partial: torch.Tensor,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Merges [splits, batch, length, heads, dim] by LSEs of [splits, batch, length, heads]."""
    if out is None:
        out = out_partial.new_empty(out_partial.shape[1:], dtype=out_dtype)
    lses = lse_partial.transpose(-1, -2).unbind()
    out, lse = attnjit.merge_states(out_partial.unbind(), lses, out=out)
    return out, lse.transpose(-1, -2)


def get_scheduler_metadata(*_args: Any, **_keywords: Any) -> None:
    """There is none: attnjit plans each call on the GPU."""
