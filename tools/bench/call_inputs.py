"""The tensors of a model's call, as they lie in that model's memory."""

from __future__ import annotations

import torch

from call_cases import Call
from inputs import DECODE_BYTES


def make_qkv(call: Call, device: str) -> list[torch.Tensor]:
    """Each is [batch, heads, length, dim]."""

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(call.batch, *shape, device=device, dtype=getattr(torch, call.dtype))

    if call.layout == "fused":
        return list(random(call.q_len, 3, call.heads, call.head_dim).permute(2, 0, 3, 1, 4))
    q, kv_heads = random(call.q_len, call.heads, call.head_dim), call.heads // call.group
    if call.layout == "cache":
        k, v = (random(kv_heads, call.kv_len, dim) for dim in call.dims)
    else:
        k, v = (random(call.kv_len, kv_heads, dim).transpose(1, 2) for dim in call.dims)
    return [q.transpose(1, 2), k, v]


def make_sets(call: Call, device: str) -> list[list[torch.Tensor]]:
    """A cache has several, so that no call finds its keys in the L2 cache."""
    first = make_qkv(call, device)
    more = int(DECODE_BYTES / (first[1].nbytes + first[2].nbytes)) if call.layout == "cache" else 0
    return [first, *(make_qkv(call, device) for _ in range(more))]


def make_mask(call: Call, device: str) -> torch.Tensor | None:
    """The `attn_mask`. torch takes no `is_causal` beside one, so it holds that mask too."""
    if call.bias:
        shape = call.batch if call.bias == "each" else 1, call.heads, call.q_len, call.kv_len
        return torch.randn(shape, device=device, dtype=getattr(torch, call.dtype))
    if not (call.padded or call.window):
        return None
    keys = torch.arange(call.kv_len, device=device)
    queries = torch.arange(call.q_len, device=device)[:, None]
    seen = torch.ones(1, 1, 1, call.kv_len, device=device, dtype=torch.bool)
    if call.padded:
        lengths = torch.linspace(call.kv_len, call.kv_len / 2, call.batch, device=device)
        seen = seen & (keys < lengths.view(-1, 1, 1, 1))
    if call.window:
        seen = seen & ((queries - keys).abs() < call.window)
    return seen & (keys <= queries) if call.causal else seen
