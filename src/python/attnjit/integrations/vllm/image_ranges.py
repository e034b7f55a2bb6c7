"""The tokens of an image see each other both ways, in models such as Gemma 3 and PaliGemma."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.attention.backend import max_decode_query_len

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.attention.backend import CommonAttentionMetadata


class ImageRanges:
    """Makes the `bidirectional_ranges` of each step."""

    def __init__(self, config: VllmConfig, device: torch.device) -> None:
        # Graphs read this one. A decode step's queries meet at most one range each.
        shape = config.scheduler_config.max_num_seqs, max_decode_query_len(config), 2
        self._of_decode = torch.zeros(shape, dtype=torch.int32, device=device)

    def of(self, step: CommonAttentionMetadata) -> torch.Tensor:
        met = _ranges_met(step)
        most_requests, most_queries, _ = self._of_decode.shape
        is_decode = step.max_query_len <= most_queries and step.num_reqs <= most_requests
        width = max([most_queries, *map(len, met.values())])
        ranges = np.zeros((step.num_reqs, width, 2), np.int32)
        for request, own in met.items():
            ranges[request, : len(own)] = own
        fresh: torch.Tensor = async_tensor_h2d(ranges, device=self._of_decode.device)
        return self._of_decode[: step.num_reqs].copy_(fresh) if is_decode else fresh


def _ranges_met(step: CommonAttentionMetadata) -> dict[int, list[tuple[int, int]]]:
    """By request, those that hold one of this step's queries. vLLM's include their ends."""
    if not step.mm_req_doc_ranges:
        return {}  # A draft model's step has none, and may lack the lengths below.
    starts = step.query_start_loc_cpu.tolist()
    # The bound is exact while a request is in its prompt, and later it is past every image.
    lengths = step.seq_lens_cpu_upper_bound.tolist()
    met = {}
    for request, ranges in step.mm_req_doc_ranges.items():
        end = lengths[request]
        begin = end - (starts[request + 1] - starts[request])
        if own := [(first, last + 1) for first, last in ranges if first < end and last >= begin]:
            met[request] = own
    return met
