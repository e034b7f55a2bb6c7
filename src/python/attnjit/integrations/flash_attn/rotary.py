"""flash_attn.layers.rotary, in plain torch. Models import it wherever they find FlashAttention."""

from __future__ import annotations

import torch

__all__ = ["apply_rotary_emb", "apply_rotary_emb_func"]


def apply_rotary_emb(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | torch.Tensor = 0,
    cu_seqlens: torch.Tensor | None = None,
    max_seqlen: int | None = None,
) -> torch.Tensor:
    """`x` is [batch, length, heads, dim], or with `cu_seqlens` [total, heads, dim]."""
    del max_seqlen  # It sizes FlashAttention's grid.
    sequences, rows = places(x, cu_seqlens)
    is_tensor = isinstance(seqlen_offsets, torch.Tensor)
    positions = rows + (seqlen_offsets[sequences] if is_tensor else seqlen_offsets)  # type: ignore[index]
    out = rotated(x, cos, sin, positions, interleaved)
    return x.copy_(out) if inplace else out


apply_rotary_emb_func = apply_rotary_emb


def places(x: torch.Tensor, starts: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's sequence and its row there. A token past the last sequence has the row -1."""
    first_axis = torch.arange(x.shape[0], device=x.device, dtype=torch.int32)
    if starts is None:
        rows = torch.arange(x.shape[1], device=x.device, dtype=torch.int32)
        return first_axis[:, None].expand(x.shape[:2]), rows.expand(x.shape[:2])
    sequences = torch.bucketize(first_axis, starts[1:-1], right=True)
    return sequences, torch.where(first_axis < starts[-1], first_axis - starts[sequences], -1)


def rotated(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    positions: torch.Tensor,
    interleaved: bool,
) -> torch.Tensor:
    """As in the kernels, it computes in fp32, and clamps a position to the tables."""
    pairs, rows = cos.shape[1], positions.clamp(0, cos.shape[0] - 1)
    cos, sin = (table[rows].unsqueeze(-2).float() for table in (cos, sin))
    axis, shape = (-1, (pairs, 2)) if interleaved else (-2, (2, pairs))
    first, second = x[..., : 2 * pairs].float().unflatten(-1, shape).unbind(axis)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., 2 * pairs :]], -1)
