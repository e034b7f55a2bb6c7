"""What the layers need to know of a step. The kernels plan on the device, so it holds no plan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder

import attnjit
from attnjit.integrations._common import load_deployment
from attnjit.integrations.vllm.context_parallel import ContextShard
from attnjit.integrations.vllm.image_ranges import ImageRanges

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.attention.backend import CommonAttentionMetadata
    from vllm.v1.kv_cache_interface import KVCacheSpec


@dataclass
class Metadata:
    """The names are those of vLLM's own backends, which its wrappers and KV connectors read."""

    num_actual_tokens: int
    query_start_loc: torch.Tensor
    max_query_len: int
    seq_lens: torch.Tensor
    max_seq_len: int
    block_table: torch.Tensor
    slot_mapping: torch.Tensor
    causal: bool
    image_ranges: torch.Tensor | None
    shard_lens: torch.Tensor | None  # With context parallelism: this rank's keys before the step.


def bound_on_keys(config: VllmConfig, max_seq_len: int) -> int:
    """A drafter lengthens sequences on the device, past the host's bound. 0 means no bound."""
    return max_seq_len if config.speculative_config is None else 0


def attend_to_pages(
    step: Any,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    shard_lens: torch.Tensor | None = None,
    **keywords: Any,
) -> Any:
    """`step` is a `Metadata`, or that of MLA's decode."""
    lengths, max_k = (step.seq_lens, step.max_seq_len) if shard_lens is None else (shard_lens, 0)
    keywords.update(block_table=step.block_table, seqused_k=lengths)
    starts, max_q = step.query_start_loc, step.max_query_len
    return attnjit.flash_attn_varlen_func(q, k, v, starts, None, max_q, max_k, **keywords)


def _has_image_ranges(config: VllmConfig) -> bool:
    return config.model_config is not None and bool(config.model_config.is_mm_prefix_lm)


class Builder(AttentionMetadataBuilder[Metadata]):
    def __init__(
        self,
        kv_cache_spec: KVCacheSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._images = ImageRanges(vllm_config, device) if _has_image_ranges(vllm_config) else None
        self._shard = ContextShard.of(kv_cache_spec, vllm_config, device)
        self.supports_draft_decode_metadata_update = not (self._images or self._shard)
        load_deployment(device)

    @classmethod
    def get_cudagraph_support(
        cls, vllm_config: VllmConfig, kv_cache_spec: KVCacheSpec
    ) -> AttentionCGSupport:
        # A prompt may have any number of images, so no tensor of a fixed shape holds their ranges.
        if _has_image_ranges(vllm_config):
            return AttentionCGSupport.UNIFORM_BATCH
        return AttentionCGSupport.ALWAYS

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> Metadata:
        step = common_attn_metadata
        if not isinstance(step.causal, bool):
            remedy = "attnjit has one mask for a batch; use another --attention-backend"
            raise attnjit.Error("unsupported", "causal", "given for each request", remedy)
        return Metadata(
            num_actual_tokens=step.num_actual_tokens,
            query_start_loc=step.query_start_loc,
            max_query_len=step.max_query_len,
            seq_lens=step.seq_lens,
            max_seq_len=bound_on_keys(self.vllm_config, step.max_seq_len),
            block_table=step.block_table_tensor,
            slot_mapping=step.slot_mapping,
            causal=step.causal,
            image_ranges=self._images.of(step) if self._images and step.causal else None,
            shard_lens=self._shard.lengths(step) if self._shard else None,
        )

    def update_draft_decode_metadata(self, metadata: Metadata) -> None:
        """The metadata points at the buffers that the drafter advances, so all is up to date."""
