"""FlashAttention 2's interface, on torch tensors with autograd, or on any DLPack array.

Each function also takes the keywords of `Extras`, and runs on torch's current stream. With
`return_lse` it gives (out, lse), and with `return_attn_probs` (out, lse, the `probabilities`
keyword). What is not supported raises `attnjit.Error`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._attention import Result, attend, attend_for_probs
from attnjit._names import RAGGED_NAMES, renamed
from attnjit._options import flag, is_unsplit, known, length_bound
from attnjit._tensors import extent, is_torch

if TYPE_CHECKING:
    from collections.abc import Callable

    import torch
    from typing_extensions import Unpack

    from attnjit._call import Call
    from attnjit._fields import Extras

_KV = {"k": "kv", "v": "kv"}
_QKV = dict.fromkeys("qkv", "qkv")
_RAGGED_QKV = {
    **_QKV,
    **dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), "cu_seqlens"),
    **dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), "max_seqlen"),
}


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
    if return_attn_probs is not False and flag("return_attn_probs", return_attn_probs):
        return attend_for_probs(call)
    return attend(call)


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
    *,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    **extras: Unpack[Extras],
) -> Result:
    """Attention over [total, heads, dim]. With `block_table`, K and V are pools of pages.

    `num_splits` and `return_softmax_lse` are as in `flash_attn_with_kvcache`.
    """
    if cu_seqlens_q is None and getattr(q, "ndim", None) == 3:
        raise Error("invalid_argument", "cu_seqlens_q", None, "pass where each sequence starts")
    if extras.pop("max_k", None) is not None:
        raise Error("invalid_argument", "max_k", "given", "pass it as max_seqlen_k")
    call: Call = {
        "q": q,
        "k": k,
        "v": v,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "max_q": length_bound("max_seqlen_q", max_seqlen_q),
        "max_k": length_bound("max_seqlen_k", max_seqlen_k),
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
    if is_unsplit(num_splits):
        call["batch_invariant"] = True
    if return_softmax_lse is not False and flag("return_softmax_lse", return_softmax_lse):
        call["return_lse"] = True
    if return_attn_probs is not False and flag("return_attn_probs", return_attn_probs):
        return attend_for_probs(call, RAGGED_NAMES)
    return attend(call, RAGGED_NAMES)


def flash_attn_qkvpacked_func(qkv: torch.Tensor, *args: Any, **kwargs: Any) -> Result:
    """`qkv` is [batch, length, 3, heads, dim]. The rest is as for `flash_attn_func`."""
    return _by_names(_QKV, flash_attn_func, (*_unpack("qkv", qkv, 3), *args), kwargs)


def flash_attn_kvpacked_func(
    q: torch.Tensor, kv: torch.Tensor, *args: Any, **kwargs: Any
) -> Result:
    """`kv` is [batch, length, 2, heads, dim]. The rest is as for `flash_attn_func`."""
    return _by_names(_KV, flash_attn_func, (q, *_unpack("kv", kv, 2), *args), kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: torch.Tensor, cu_seqlens: torch.Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Result:
    """`qkv` is [total, 3, heads, dim]. The rest is as for `flash_attn_varlen_func`."""
    leading = *_unpack("qkv", qkv, 3), cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return _by_names(_RAGGED_QKV, flash_attn_varlen_func, (*leading, *args), kwargs)


def flash_attn_varlen_kvpacked_func(
    q: torch.Tensor, kv: torch.Tensor, *args: Any, **kwargs: Any
) -> Result:
    """`kv` is [total, 2, heads, dim]. The rest is as for `flash_attn_varlen_func`."""
    return _by_names(_KV, flash_attn_varlen_func, (q, *_unpack("kv", kv, 2), *args), kwargs)


def _by_names(
    own_names: dict[str, str],
    function: Callable[..., Result],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Result:
    try:
        return function(*args, **kwargs)
    except Error as error:
        raise renamed(error, own_names) from None


def _unpack(name: str, packed: torch.Tensor, parts: int) -> tuple[torch.Tensor, ...]:
    if extent(name, packed, -3) != parts or packed.ndim < 4:
        remedy = f"end it in [{parts}, heads, dim]"
        raise Error("invalid_argument", f"{name}.shape", list(packed.shape), remedy)
    if is_torch(packed):
        return tuple(packed.unbind(-3))  # Slices would each get a full-size gradient to sum.
    return tuple(packed[..., part, :, :] for part in range(parts))
