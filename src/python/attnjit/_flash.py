"""FlashAttention 2's interface, on torch tensors with autograd, or on any DLPack array.

Each function also takes the keywords of `Extras`, and runs on torch's current stream. With
`return_lse` it gives (out, lse), and with `return_attn_probs` (out, lse, the `probabilities`
keyword). What is not supported raises `attnjit.Error`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._attention import Result, attend, attend_for_probs
from attnjit._extras import known
from attnjit._tensors import extent, int32, is_torch

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._call import Call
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
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **extras: Unpack[Extras],
) -> Result:
    """Attention over [batch, length, heads, dim]. The last query stands at the last key."""
    call: Call = {
        "q": q,
        "k": k,
        "v": v,
        "dropout_p": dropout_p,
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window_size": window_size,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "deterministic": deterministic,
    }
    if extras:
        call.update(known(extras))
    return attend_for_probs(call) if return_attn_probs else attend(call)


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
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: torch.Tensor | None = None,
    **extras: Unpack[Extras],
) -> Result:
    """Attention over [total, heads, dim]. With `block_table`, K and V are pools of pages."""
    if extras.pop("max_k", None) is not None:
        raise Error("invalid_argument", "max_k", "given", "pass it as max_seqlen_k")
    call: Call = {
        "q": q,
        "k": k,
        "v": v,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "max_q": int32("max_seqlen_q", max_seqlen_q),
        "max_k": int32("max_seqlen_k", max_seqlen_k),
        "block_table": block_table,
        "dropout_p": dropout_p,
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window_size": window_size,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "deterministic": deterministic,
    }
    if extras:
        call.update(known(extras))
    return attend_for_probs(call) if return_attn_probs else attend(call)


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
    if extent(name, packed, -3) != parts or packed.ndim < 4:
        remedy = f"end it in [{parts}, heads, dim]"
        raise Error("invalid_argument", f"{name}.shape", list(packed.shape), remedy)
    if is_torch(packed):
        return tuple(packed.unbind(-3))  # Its gradient is one copy, where that of slices is a sum.
    return tuple(packed[..., part, :, :] for part in range(parts))
