"""The backend ATTNJIT_MLA. Short queries attend to the latent cache itself, and that is here.

For long ones vLLM expands the cache into keys and values, and calls mla_prefill.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from vllm import envs
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport

from attnjit.integrations._common import load_deployment
from attnjit.integrations.vllm.latent import LatentImpl
from attnjit.integrations.vllm.metadata import attend_to_pages, bound_on_keys
from attnjit.integrations.vllm.support import LatentSupport

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.model_executor.layers.attention import MLAAttention
    from vllm.v1.kv_cache_interface import AttentionSpec


@dataclass
class DecodeMetadata(MLACommonDecodeMetadata):
    query_start_loc: torch.Tensor
    max_query_len: int
    max_seq_len: int


class Builder(MLACommonMetadataBuilder[MLACommonMetadata]):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    # The most queries that attend to the latent. For each head and key, DeepSeek's expansion costs
    # 262k operations, and then saves 1.5k for each query: they break even at 170.
    reorder_batch_threshold = 128

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        if envs.VLLM_BATCH_INVARIANT:
            # vLLM cuts a prompt's context into chunks by what else is in the batch.
            self.reorder_batch_threshold = vllm_config.scheduler_config.max_num_batched_tokens
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        load_deployment(device)

    def _build_decode(
        self,
        block_table_tensor: torch.Tensor,
        seq_lens_device: torch.Tensor,
        max_seq_len: int,
        query_start_loc_device: torch.Tensor,
        max_query_len: int,
        dcp_tot_seq_lens_device: torch.Tensor | None,
        **_host_copies: Any,
    ) -> DecodeMetadata:
        metadata_cls: Any = DecodeMetadata
        metadata: DecodeMetadata = metadata_cls(
            block_table=block_table_tensor,
            seq_lens=seq_lens_device,
            dcp_tot_seq_lens=dcp_tot_seq_lens_device,
            query_start_loc=query_start_loc_device,
            max_query_len=max_query_len,
            max_seq_len=bound_on_keys(self.vllm_config, max_seq_len),
        )
        return metadata


class Impl(LatentImpl, MLACommonImpl[MLACommonMetadata]):
    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        self._start()
        if self.dcp_world_size > 1:
            self._require_shardable()

    def reserve_workspace(self) -> None:
        self._layer.touch_workspace(self._config, next(self.kv_b_proj.parameters()).device)

    def forward_mqa(
        self,
        q: torch.Tensor | tuple[torch.Tensor, torch.Tensor],
        kv_c_and_k_pe_cache: torch.Tensor,
        attn_metadata: MLACommonMetadata,
        layer: MLAAttention,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        step, operands = attn_metadata.decode, self._operands(q, kv_c_and_k_pe_cache, layer)
        return self._returned(attend_to_pages(step, causal=attn_metadata.causal, **operands))


class MLABackend(LatentSupport, MLACommonBackend):
    @staticmethod
    def get_name() -> str:
        return "ATTNJIT_MLA"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder
