"""Causal attention over documents that are packed into one sequence."""

from collections.abc import Callable

import torch

import attnjit

SAME_DOCUMENT = "return document(batch, query) == document(batch, key);"


def document_attention(
    q: torch.Tensor, k: torch.Tensor, document: torch.Tensor
) -> Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]:
    """Attention for every layer of a model. `document` is int32 [batch, length]."""
    inputs = {"document": document}
    # Each call would find the hidden blocks itself. This does it once for all.
    blocks = attnjit.derive_block_mask(q, k, causal=True, mask_mod=SAME_DOCUMENT, mod_inputs=inputs)
    return lambda q, k, v: attnjit.flash_attn_func(
        q, k, v, causal=True, mask_mod=SAME_DOCUMENT, mod_inputs=inputs, block_mask=blocks
    )
