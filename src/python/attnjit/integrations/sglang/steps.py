"""What the layers of one forward pass share: the lengths and page tables of its batch.

All of it is made on the device, so the host never waits for a length.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from sglang.kernels.ops.attention.metadata import normal_decode_set_metadata
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind

# Triton compiles a kernel again for a width that is no multiple of this.
_TABLE_ALIGNMENT = 16


@dataclass(slots=True)
class Step:
    query_starts: torch.Tensor
    key_starts: torch.Tensor
    key_counts: torch.Tensor
    table: torch.Tensor
    window_table: torch.Tensor | None  # Of the pool that window layers have to themselves.
    max_q: int
    max_k: int
    window_slots: dict[str, torch.Tensor] | None = None  # Where that pool takes the new keys.
    can_skip_pages: bool = False  # No sequence has keys but its new ones.
    tree_mask: torch.Tensor | None = None
    tree_positions: torch.Tensor | None = None
    image_ranges: torch.Tensor | None = None
    images_need_window: bool = False  # They count only in window layers, and within the window.


class StepBuffers:
    """The memory of a step. All captured graphs share one, which is refilled before a replay."""

    def __init__(self, runner: Any, sequences: int, tokens: int, max_k: int | None = None) -> None:
        self._runner = runner
        self._slots_by_request = runner.req_to_token_pool.req_to_token
        limit = self._slots_by_request.shape[1]
        self._max_k = limit if max_k is None else min(max_k, limit)
        self._pages = -(-self._max_k // runner.page_size)
        width = -(-self._pages // _TABLE_ALIGNMENT) * _TABLE_ALIGNMENT

        new = self._slots_by_request.new_empty
        self._query_starts, self._key_starts = new(sequences + 1), new(sequences + 1)
        self._key_counts = new(sequences)
        self._table = new((sequences, width))
        self._window_pool = window_pool_of(runner)
        self._window_table = new((sequences, width)) if self._window_pool else None
        self._window_slots = new(tokens, dtype=torch.int64) if self._window_pool else None

    def uniform(
        self, requests: torch.Tensor, lengths: torch.Tensor, width: int, added: int
    ) -> Step:
        """Each request has `width` queries, and `added` keys more than its length."""
        step = self._fill(requests, lengths, width, added)
        torch.arange(0, (len(requests) + 1) * width, width, out=step.query_starts)
        return step

    def ragged(self, batch: Any) -> Step:
        counts, prefixes = batch.extend_seq_lens_cpu, batch.extend_prefix_lens_cpu
        max_q = len(batch.out_cache_loc) if counts is None else max(counts)
        step = self._fill(batch.req_pool_indices, batch.seq_lens, max_q, 0)
        step.query_starts[:1].zero_()
        torch.cumsum(batch.extend_seq_lens, 0, dtype=torch.int32, out=step.query_starts[1:])
        step.can_skip_pages = prefixes is not None and not any(prefixes)
        return step

    def window_slots(self, batch: Any, in_capture: bool) -> dict[str, torch.Tensor] | None:
        """A graph's padding writes to slot 0, which SGLang keeps free for it."""
        if self._window_pool is None or self._window_slots is None:
            return None
        count = len(batch.out_cache_loc)
        self._window_slots.zero_()
        if not in_capture:
            self._window_slots[:count] = self._runner.runner_ids.write_ids(batch, self._window_pool)
        return {self._window_pool: self._window_slots[:count]}

    def _fill(self, requests: torch.Tensor, lengths: torch.Tensor, max_q: int, added: int) -> Step:
        count = len(requests)
        window_table = window_slot_of = None
        if self._window_table is not None:
            window_table = self._window_table[:count]
            window_slot_of = self._runner.token_to_kv_pool.full_to_swa_index_mapping
        step = Step(
            query_starts=self._query_starts[: count + 1],
            key_starts=self._key_starts[: count + 1],
            key_counts=self._key_counts[:count],
            table=self._table[:count],
            window_table=window_table,
            max_q=max_q,
            max_k=self._max_k,
        )
        normal_decode_set_metadata(
            cache_seqlens_int32=step.key_counts,
            cu_seqlens_k=step.key_starts,
            page_table=step.table,
            req_to_token=self._slots_by_request,
            req_pool_indices=requests,
            max_seq_pages=self._pages,
            seq_lens=lengths,
            seq_len_delta=added,
            page_size=self._runner.page_size,
            swa_page_table=window_table,
            full_to_swa_index_mapping=window_slot_of,
        )
        return step


def window_pool_of(runner: Any) -> str | None:
    """The name of the pool that window layers have to themselves, if they have one."""
    name: str = runner.runner_ids.window_storage
    return None if name == IdSpaceKind.FULL else name


def most_keys(batch: Any, added: int) -> int | None:
    """None if only the device knows."""
    return None if batch.seq_lens_cpu is None else int(batch.seq_lens_cpu.max()) + added
