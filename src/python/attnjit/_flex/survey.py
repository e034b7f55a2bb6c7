"""Evaluates a mask in its partial blocks, to learn its fastest form. It waits for the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from attnjit._flex.evaluation import evaluate
from attnjit._flex.expression import Node

PARTIAL, FULL = 1, 2
FINE_QUERIES = 64  # Those of a warpgroup, which skips what is hidden from it alone.
_SCORES_AT_ONCE = 2**24
_MOST_PACKED_BYTES = 2**28


class Rows(NamedTuple):
    """Each query of [batch or 1, queries] sees the keys begin <= j < end. They are on the CPU."""

    begin: torch.Tensor
    end: torch.Tensor


class Survey:
    def __init__(
        self,
        cells: torch.Tensor,
        size: tuple[int, int],
        mask: Node,
        inputs: Sequence[torch.Tensor],
        extents: tuple[int, int, int, int],
    ) -> None:
        """`extents` are the batch, the heads, the queries and the keys."""
        self._size, self._lengths = size, extents[2:]
        planes = [extents[i] if x in mask.names else 1 for i, x in enumerate(("batch", "head"))]
        is_partial = cells == PARTIAL
        for axis in (0, 1):
            if cells.shape[axis] > planes[axis]:
                is_partial = is_partial.any(axis, keepdim=True)
                if bool((cells == cells.narrow(axis, 0, 1)).all()):
                    cells = cells.narrow(axis, 0, 1)
        self.cells = cells
        self._shape = (*planes, *cells.shape[2:])
        self._blocks = is_partial.expand(self._shape).nonzero()
        chunks = self._blocks.split(max(_SCORES_AT_ONCE // (size[0] * size[1]), 1))
        found = [self._look_at(chunk, mask, inputs) for chunk in chunks]
        self._words, self._spans = (torch.cat(parts) for parts in zip(*found, strict=True))

    def _look_at(
        self, blocks: torch.Tensor, mask: Node, inputs: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For each query of each block: its words, and its first key, its end and its count."""
        (queries, keys), device = self._size, blocks.device
        batch, head, row, column = blocks[:, :, None, None].unbind(1)
        query = row * queries + torch.arange(queries, device=device)[:, None]
        key = column * keys + torch.arange(keys, device=device)
        indices = {"batch": batch, "head": head, "query": query, "key": key}
        seen = evaluate(mask, indices, inputs) & (key < self._lengths[1])
        seen = seen.expand(len(blocks), queries, keys)
        bits = 1 << torch.arange(8, device=device, dtype=torch.uint8)
        words = (seen.unflatten(2, (-1, 8)) * bits).sum(3, dtype=torch.uint8).contiguous()
        spans = _spans(seen, key.int(), key.int() + 1, self._lengths[1])
        return words.view(torch.int32), spans

    def rows(self) -> Rows | None:
        """None unless each query sees one interval of keys, and the same in all heads."""
        batch, heads, rows, columns = self._shape
        if heads > 1 or self.cells.shape[1] > 1 or self.cells.shape[0] > batch:
            return None
        (queries, keys), (q_len, kv_len) = self._size, self._lengths
        first = keys * torch.arange(columns, device=self.cells.device, dtype=torch.int32)
        full = _spans(self.cells[:, 0] == FULL, first, (first + keys).clamp(max=kv_len), kv_len)
        spans = full.expand(batch, rows, 3).reshape(-1, 1, 3).repeat(1, queries, 1)
        at = (self._blocks[:, 0] * rows + self._blocks[:, 2])[:, None].expand(-1, queries)
        for part, join in enumerate(("amin", "amax", "sum")):
            spans[..., part].scatter_reduce_(0, at, self._spans[..., part], join)
        begin, end, count = spans.view(batch, -1, 3)[:, :q_len].cpu().long().unbind(2)
        if not torch.equal((end - begin).clamp(min=0), count):
            return None
        is_shared = bool(((begin == begin[0]) & (end == end[0])).all())
        return Rows(begin[:1], end[:1]) if is_shared else Rows(begin, end)

    def finer_cells(self) -> torch.Tensor | None:
        """Cells of FINE_QUERIES queries, if enough parts of partial blocks are hidden or full."""
        (batch, heads, rows, columns), (queries, keys) = self._shape, self._size
        if queries % FINE_QUERIES or len(self._blocks) == 0:
            return None
        counts = self._spans[..., 2].unflatten(1, (-1, FINE_QUERIES)).sum(2)
        found = torch.where(counts == FINE_QUERIES * keys, FULL, PARTIAL) * (counts > 0)
        parts = self.cells.new_zeros(batch, heads, rows, columns, found.shape[1])
        parts[self._blocks.unbind(1)] = found.to(parts.dtype)
        whole = self.cells[..., None]
        finer = torch.where(whole == PARTIAL, parts, whole)
        if _cost(finer) > 0.95 * _cost(whole):
            return None
        return finer.mT.flatten(2, 3)[:, :, : -(-self._lengths[0] // FINE_QUERIES)].contiguous()

    def packed(self) -> torch.Tensor | None:
        """The `packed_mask`, unless it would take too much memory."""
        (batch, heads, rows, columns), (queries, keys) = self._shape, self._size
        if batch * heads * rows * columns * queries * keys > 8 * _MOST_PACKED_BYTES:
            return None
        # A warp reads neighbouring queries together.
        words = self._words.new_full((batch, heads, columns, keys // 32, rows, queries), -1)
        words.permute(0, 1, 4, 2, 5, 3)[self._blocks.unbind(1)] = self._words
        words = words.view(batch, heads, -1, rows * queries).mT
        return words[:, :, : self._lengths[0], : -(-self._lengths[1] // 32)]


def _cost(cells: torch.Tensor) -> float:
    """That of the mean cell. A partial one takes a third longer than a full one."""
    return float((4 * (cells == PARTIAL) + 3 * (cells == FULL)).float().mean())


def _spans(seen: torch.Tensor, begin: torch.Tensor, end: torch.Tensor, kv_len: int) -> torch.Tensor:
    """The first key, the end and the count of the intervals that are seen along the last axis."""
    first = torch.where(seen, begin, kv_len).amin(-1)
    count = (seen * (end - begin)).sum(-1, dtype=torch.int32)
    return torch.stack([first, (seen * end).amax(-1), count], -1)
