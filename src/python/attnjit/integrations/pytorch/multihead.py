"""The inference fast path of nn.MultiheadAttention and nn.TransformerEncoderLayer."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn.functional import linear, pad

from attnjit import _gpu
from attnjit._abi import Error
from attnjit._flash import flash_attn_varlen_func
from attnjit.integrations.pytorch import obstacles, sdpa
from attnjit.integrations.pytorch.rule import (
    TOO_SMALL,
    declined,
    is_small,
    report,
    require_gain,
    require_none,
)

OPERATOR = torch.ops.aten._native_multi_head_attention.default

_KEY_PADDING = 1  # A mask_type. The mask of any other ends in [queries, keys].


def attention(torchs: Any, keyset: torch.DispatchKeySet, *args: Any) -> Any:
    try:
        return _ours(*args), None
    except Error as reason:
        report("MultiheadAttention", reason)
    return torchs.call_boxed(keyset, *args)


def _ours(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    embed_dim: int,
    heads: int,
    qkv_weight: torch.Tensor,
    qkv_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    need_weights: bool = True,
    _average_weights: bool = True,
    mask_type: int | None = None,
) -> torch.Tensor:
    if need_weights:
        raise declined("need_weights", True, "attnjit never forms them; pass False")
    if query is not key or query is not value or query.dim() != 3 or query.size(2) != embed_dim:
        raise declined("query", "not the key and value", "attnjit takes a batch of self-attention")
    if query.numel() == 0 or (mask is not None and (query.is_nested or mask_type is None)):
        raise declined("query", "empty, or its mask of no known kind", "attnjit takes neither")
    require_none(obstacles.in_context())
    sizes = query._nested_tensor_size() if query.is_nested else None
    tokens = query if sizes is None else query.contiguous().values().view(-1, embed_dim)
    batch = query.size(0)
    length = query.numel() // (batch * embed_dim)  # The mean, if the lengths differ.
    size = batch * heads, length, length, 2 * embed_dim // heads
    if is_small(*size, query.dtype, trains=False) and not _gpu.is_capturing():
        raise Error(*TOO_SMALL.args)
    one_head = tokens[..., : embed_dim // heads]
    require_gain(one_head, one_head, tokens.shape[-2], has_backward=False)

    q, k, v = linear(tokens, qkv_weight, qkv_bias).unflatten(-1, (3, heads, -1)).unbind(-3)
    if sizes is None:
        q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
        seen = _seen(mask, mask_type)
        require_none(obstacles.obstacle(q, k, v, seen))
        out = sdpa.ours(q, k, v, seen).transpose(1, 2)
        return linear(out.flatten(-2), out_weight, out_bias)

    lengths = sizes[:, 0]
    rows, longest = pad(lengths.cumsum(0), (1, 0)), int(lengths.max())
    starts = rows.int().to(query.device, non_blocking=True)
    out = flash_attn_varlen_func(q, k, v, starts, starts, longest, longest, refuse_simt=True)
    buffer = linear(out.flatten(-2), out_weight, out_bias).flatten()
    strides = sizes.new_tensor([embed_dim, 1]).repeat(len(sizes), 1)
    return torch._nested_view_from_buffer(buffer, sizes, strides, rows[:-1] * embed_dim)


def _seen(mask: torch.Tensor | None, mask_type: int | None) -> torch.Tensor | None:
    """On this path torch hides a key wherever the mask is not 0, whatever its dtype."""
    if mask is None:
        return None
    return (mask[:, None, None] if mask_type == _KEY_PADDING else mask).logical_not()
