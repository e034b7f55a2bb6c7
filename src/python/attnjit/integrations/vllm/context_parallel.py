"""Decode context parallelism: the ranks that share a KV head each keep a shard of its keys."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from vllm.distributed.parallel_state import get_dcp_group
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.attention.ops import dcp

from attnjit import Error

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.attention.backend import CommonAttentionMetadata
    from vllm.v1.kv_cache_interface import KVCacheSpec


def refuse_sharding(ranks: int, features: dict[str, bool]) -> None:
    """Raises for the first of `features` that is used."""
    for feature, is_used in features.items():
        if is_used:
            remedy = f"make it 1, since attnjit does not shard a layer with {feature}"
            raise Error("unsupported", "--decode-context-parallel-size", ranks, remedy)


class ContextShard:
    """This rank's part of the keys that were cached before a step."""

    def __init__(self, config: VllmConfig, device: torch.device) -> None:
        self._interleave = config.parallel_config.cp_kv_cache_interleave_size
        requests = config.scheduler_config.max_num_seqs
        self._lengths = torch.zeros(requests, dtype=torch.int32, device=device)  # Graphs read it.

    @classmethod
    def of(cls, spec: KVCacheSpec, config: VllmConfig, device: torch.device) -> ContextShard | None:
        is_sharded = config.parallel_config.decode_context_parallel_size > 1 and spec.dcp_sharded
        return cls(config, device) if is_sharded else None

    def lengths(self, step: CommonAttentionMetadata) -> torch.Tensor:
        group = get_dcp_group()
        cached = step.compute_num_computed_tokens().clamp(min=0)
        own = get_dcp_local_seq_lens(
            cached, group.world_size, group.rank_in_group, self._interleave
        )
        return self._lengths[: step.num_reqs].copy_(own)


def gather_heads(query: torch.Tensor) -> torch.Tensor:
    """The queries of all ranks' heads, which each rank attends to its own shard."""
    gathered: torch.Tensor = get_dcp_group().all_gather(query.contiguous(), dim=1)
    return gathered


def merge_shards(
    config: VllmConfig, out: torch.Tensor, lse: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """From all heads' result over this shard to this rank's heads' result over all shards."""
    is_all_to_all = config.parallel_config.dcp_comm_backend == "a2a"
    combine = dcp.dcp_a2a_lse_reduce if is_all_to_all else dcp.cp_lse_ag_out_rs
    out, lse = combine(out, lse.T, get_dcp_group(), return_lse=True)
    return out, lse.T.contiguous()
