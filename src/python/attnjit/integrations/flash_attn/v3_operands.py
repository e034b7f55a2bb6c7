"""FlashAttention 3's `qv` and descales, in attnjit's terms."""

from __future__ import annotations

from typing import Any

import torch

from attnjit._abi import Error
from attnjit._tensors import require_torch


def joined(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, qv: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Q, K and V whose scores are q.k + qv.v. That is MLA, where V is a part of K."""
    if qv is None:
        return q, k, v
    require_torch(q=q, k=k, v=v, qv=qv)
    if qv.shape != (*q.shape[:-1], v.shape[-1]):
        remedy = f"make it {[*q.shape[:-1], v.shape[-1]]}, the output's"
        raise Error("invalid_argument", "qv.shape", list(qv.shape), remedy)
    if qv.dtype != q.dtype or v.element_size() == 1:
        raise Error("unsupported", "qv.dtype", qv.dtype, "use one dtype of 16 or 32 bits for all")
    if (whole := _side_by_side(k, v)) is not None:
        return torch.cat([q, qv], -1), whole, v
    if (whole := _side_by_side(v, k)) is None:
        whole = torch.cat([v, k], -1)
    return torch.cat([qv, q], -1), whole, whole[..., : v.shape[-1]]


def _side_by_side(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor | None:
    """A view of both, if each row of `right` follows that of `left`, as in an engine's cache."""
    if torch.compiler.is_compiling() or left.requires_grad or right.requires_grad:
        return None
    rows_agree = left.shape[:-1] == right.shape[:-1] and all(
        a == b or length == 1
        for length, a, b in zip(left.shape, left.stride(), right.stride(), strict=True)
    )
    if not rows_agree or left.stride(-1) != 1 or left.dtype != right.dtype:
        return None
    is_next = right.storage_offset() == left.storage_offset() + left.shape[-1]
    if not is_next or left.untyped_storage().data_ptr() != right.untyped_storage().data_ptr():
        return None
    return left.as_strided((*left.shape[:-1], left.shape[-1] + right.shape[-1]), left.stride())


def scales_and_sinks(
    q: torch.Tensor,
    q_descale: torch.Tensor | None,
    k_descale: torch.Tensor | None,
    v_descale: torch.Tensor | None,
    s_aux: torch.Tensor | None,
) -> dict[str, Any]:
    """The keywords for those. To FlashAttention an 8-bit call's missing descale is 1."""
    require_torch(q=q)
    keywords: dict[str, Any] = {} if s_aux is None else {"sinks": s_aux}
    descales = {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
    for name, descale in descales.items():
        keywords[name] = 1.0 if descale is None and q.element_size() == 1 else descale
    return keywords
