"""Attention to the keys that each query lists."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnjit._abi import Error
from attnjit._attention import Result, attend
from attnjit._fields import KEYWORDS, SPARSE_EXTRAS

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._call import Call
    from attnjit._fields import SparseExtras


def sparse_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    key_indices: torch.Tensor,
    *,
    key_counts: torch.Tensor | None = None,
    key_block_size: int = 1,
    last_keys: torch.Tensor | None = None,
    extra_k: torch.Tensor | None = None,
    extra_v: torch.Tensor | None = None,
    extra_k_scales: torch.Tensor | None = None,
    extra_v_scales: torch.Tensor | None = None,
    extra_key_indices: torch.Tensor | None = None,
    extra_key_counts: torch.Tensor | None = None,
    extra_key_block_size: int = 1,
    softmax_scale: float | None = None,
    softcap: float = 0.0,
    **extras: Unpack[SparseExtras],
) -> Result:
    """Each token of q, [tokens, heads, dim], attends to the keys that its `key_indices` name.

    Those are int32 [tokens, kv_heads or 1, n]: rows of a k and v of [rows, kv_heads, dim], or slots
    of pools of [pages, page, kv_heads, dim]. A negative index is skipped, and so are those past a
    list's `key_counts`. With a `key_block_size`, each names a block of keys, and a token skips the
    keys that follow its `last_keys` in their block. The `extra_` arguments bring a second cache
    into the same softmax. There are no gradients.
    """
    for name in extras:
        if name not in SPARSE_EXTRAS:
            raise _refusal(name)
    if key_indices is None:
        raise Error("invalid_argument", "key_indices", None, "pass a tensor")
    call: Call = {
        "q": q,
        "k": k,
        "v": v,
        "key_indices": key_indices,
        "key_counts": key_counts,
        "key_block_size": key_block_size,
        "last_keys": last_keys,
        "extra_k": extra_k,
        "extra_v": extra_v,
        "extra_k_scales": extra_k_scales,
        "extra_v_scales": extra_v_scales,
        "extra_key_indices": extra_key_indices,
        "extra_key_counts": extra_key_counts,
        "extra_key_block_size": extra_key_block_size,
        "softmax_scale": softmax_scale,
        "softcap": softcap,
        **extras,
    }
    return attend(call)


def _refusal(name: str) -> Error:
    if name in KEYWORDS:
        remedy = "leave it out, since sparse attention has no sequences, positions or gradients"
        return Error("unsupported", name, "given with key_indices", remedy)
    remedy = f"use one of {', '.join(sorted(SPARSE_EXTRAS))}"
    return Error("invalid_argument", name, "an unknown keyword", remedy)
