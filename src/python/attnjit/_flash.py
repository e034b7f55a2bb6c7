"""FlashAttention 2's interface, on torch tensors.

Each function also takes the keywords of `Extras`, and runs on torch's current stream. With
`return_lse` it gives (out, lse), and with `return_attn_probs` (out, lse, the `probabilities`
keyword). What is not supported raises `attnjit.Error`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._attention import Result, attend, attend_for_probs, describe, require_default
from attnjit._tensors import int32, view

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._extras import Extras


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
    args = describe(softmax_scale, causal, window_size, softcap, alibi_slopes=alibi_slopes)
    return (attend_for_probs if return_attn_probs else attend)(args, q, k, v, extras)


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
    return (attend_for_probs if return_attn_probs else attend)(args, q, k, v, extras)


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
