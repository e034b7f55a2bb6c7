"""Turns SGLang's mask of a draft tree, which has a byte for each score, into attnjit's bits."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.runtime_context import get_spec

from attnjit.integrations.sglang.steps import Step

_WORD_BITS = 32


def has_trees(runner: Any) -> bool:
    """Other drafts are chains, whose mask is the causal one."""
    return bool(runner.spec_algorithm.is_ngram() or (get_spec().speculative_eagle_topk or 0) > 1)


class TreeBuffers:
    """`spans_prefix` says that a row of SGLang's mask starts with the keys before the tree."""

    def __init__(self, tokens: int, device: torch.device, *, spans_prefix: bool) -> None:
        self._tokens, self._device, self._spans_prefix = tokens, device, spans_prefix
        self._positions = torch.empty(tokens, dtype=torch.int32, device=device)
        self._words: dict[int, torch.Tensor] = {}

    def fill(self, step: Step, mask: torch.Tensor) -> None:
        nodes, keys = step.max_q, step.key_counts.long()[:, None]
        words = -(-nodes // _WORD_BITS)
        node = torch.arange(nodes, device=self._device)
        row_length = keys if self._spans_prefix else torch.full_like(keys, nodes)
        row_ends = (row_length.cumsum(0) - row_length) * nodes + (node + 1) * row_length
        # The sequences that pad a graph's batch lie past the mask's end.
        seen = mask[(row_ends[..., None] - nodes + node).clamp_(max=len(mask) - 1)].flatten(0, 1)

        if words not in self._words:
            self._words[words] = self._positions.new_empty((self._tokens, words))
        step.tree_mask = self._words[words][: len(seen)]
        bits = torch.nn.functional.pad(seen << node % _WORD_BITS, (0, -nodes % _WORD_BITS))
        step.tree_mask.copy_(bits.unflatten(1, (words, _WORD_BITS)).sum(2))

        # A node sees itself and its ancestors, so their count gives its depth.
        depths = (seen.sum(1) - 1).clamp_(min=0).view(-1, nodes)
        step.tree_positions = self._positions[: len(seen)]
        step.tree_positions.copy_((keys - nodes + depths).flatten())
