"""Attention in which each pixel of an image sees the square of pixels around it."""

import torch

import attnjit

# At the image's edges the square moves inwards, so it is always whole.
NEIGHBOURHOOD = """
const int height = q_len / width;
const int y = max(radius, min(query / width, height - 1 - radius));
const int x = max(radius, min(query % width, width - 1 - radius));
return abs(key / width - y) <= radius && abs(key % width - x) <= radius;
"""


def neighbourhood_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, radius: int
) -> torch.Tensor:
    """The tensors are [batch, height, width, heads, dim]."""
    out = torch.empty_like(v, memory_format=torch.contiguous_format)
    attnjit.flash_attn_func(
        q.flatten(1, 2),
        k.flatten(1, 2),
        v.flatten(1, 2),
        mask_mod=NEIGHBOURHOOD,
        mod_inputs={"width": q.shape[2], "radius": radius},
        out=out.flatten(1, 2),
    )
    return out
