"""The kernels of torch's varlen_attn.

It has no dropout, and the same LSE as attnjit, so either backward pass can follow either forward.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from attnjit._abi import Error
from attnjit._backward import backward
from attnjit._flash import flash_attn_varlen_func
from attnjit.integrations.pytorch.rule import declined, report, require_gain


def attention(name: str, *args: Any) -> Any:
    try:
        return KERNELS[name](*args)
    except Error as reason:
        report("varlen_attn", reason)
    operator = getattr(torch.ops.torch_attn, name).default
    return operator._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args)


def _forward(query: torch.Tensor, *args: Any) -> tuple[torch.Tensor, ...]:
    out = torch.empty_like(query)
    return out, _forward_into(out, query, *args), query.new_zeros(2, dtype=torch.uint64)


def _forward_into(
    out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seq_q: torch.Tensor,
    cu_seq_k: torch.Tensor | None,
    max_q: int,
    max_k: int,
    is_causal: bool = False,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    _enable_gqa: bool = False,
    seqused_k: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    num_splits: int | None = None,
    *newer: object,
) -> torch.Tensor:
    _require_takeable(query, key, value, max_q, newer, has_backward=False)
    lse: torch.Tensor
    _, lse = flash_attn_varlen_func(
        query,
        key,
        value,
        cu_seq_q,
        cu_seq_k if block_table is None else None,
        max_q,
        max_k,
        softmax_scale=scale,
        causal=is_causal,
        window_size=window_size,
        block_table=block_table,
        num_splits=num_splits or 0,
        seqused_k=seqused_k,
        out=out,
        return_lse=True,
        refuse_simt=True,
    )
    return lse


def _backward(
    d_out: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    cu_seq_q: torch.Tensor,
    cu_seq_k: torch.Tensor,
    max_q: int,
    max_k: int,
    is_causal: bool,
    _rng_state: torch.Tensor,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    *newer: object,
) -> tuple[torch.Tensor, ...]:
    _require_takeable(query, key, value, max_q, newer, has_backward=True)
    gradients = backward(
        d_out,
        query,
        key,
        value,
        out,
        lse,
        cu_seqlens_q=cu_seq_q,
        cu_seqlens_k=cu_seq_k,
        max_seqlen_q=max_q,
        max_seqlen_k=max_k,
        softmax_scale=scale,
        causal=is_causal,
        window_size=window_size,
        refuse_simt=True,
    )
    return gradients.q, gradients.k, gradients.v


def _require_takeable(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    rows: int,
    newer: tuple[object, ...],
    has_backward: bool,
) -> None:
    if newer:  # The dispatcher leaves out those that have their defaults.
        raise declined("an argument", "newer than this release of attnjit", "it cannot be honoured")
    if torch.version.hip:
        raise declined("the GPU", "AMD's", "torch may lay out the LSE in another way there")
    if not q.dtype == k.dtype == v.dtype or q.dtype == torch.float32:
        raise declined("query.dtype", q.dtype, "the other pass may be torch's, which needs 16 bits")
    require_gain(q, v, rows, has_backward)


KERNELS: dict[str, Callable[..., Any]] = {
    "_varlen_attn": _forward,
    "_varlen_attn_out": _forward_into,
    "_varlen_attn_backward": _backward,
}
