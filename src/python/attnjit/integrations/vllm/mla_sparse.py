"""The backend ATTNJIT_MLA_SPARSE. vLLM's indexer chooses the keys, and vLLM finds their slots.

Prompts whose keys would all be chosen are expanded, as in dense MLA, and go to mla_prefill.py.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from vllm import envs
from vllm.model_executor.layers.attention.sparse_mla_attention import (
    SparseMLACommonImpl,
    SparseMLACommonMetadata,
    SparseMLACommonMetadataBuilder,
)
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla.sparse_utils import align_blocks_to_rows, flat_kv_row_view

import attnjit
from attnjit.integrations._common import load_deployment
from attnjit.integrations.vllm import mla
from attnjit.integrations.vllm.latent import LatentImpl
from attnjit.integrations.vllm.support import LatentSupport

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.model_executor.layers.attention import MLAAttention
    from vllm.v1.kv_cache_interface import AttentionSpec


class Builder(SparseMLACommonMetadataBuilder[SparseMLACommonMetadata]):
    metadata_cls = SparseMLACommonMetadata
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(
            mla.Builder.reorder_batch_threshold, supports_spec_as_decode=True
        )
        load_deployment(device)


class Impl(LatentImpl, SparseMLACommonImpl[SparseMLACommonMetadata]):
    supports_pcp = False

    def __init__(self, sinks: torch.Tensor | None = None, **layer: Any) -> None:
        super().__init__(**layer)
        self._start()
        self._sinks = sinks
        # The expanded form has no sinks, and vLLM chooses it by what else is in the batch.
        self.supports_dense_mha_prefill = sinks is None and not envs.VLLM_BATCH_INVARIANT
        if self.dcp_world_size > 1:
            self._require_shardable(sinks=sinks is not None)

    def reserve_workspace(self) -> None:
        self._layer.touch_sparse_workspace(self.topk_indices_buffer)

    def _forward_mqa_kernel(
        self,
        q: torch.Tensor | tuple[torch.Tensor, torch.Tensor],
        kv_cache: torch.Tensor,
        topk_indices: torch.Tensor,
        valid_counts: torch.Tensor,
        *,
        layer: MLAAttention,
        block_size: int,
        is_decode: bool,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The indices count the rows between this layer's pages too, which are other layers'."""
        rows, _ = flat_kv_row_view(kv_cache, block_size)
        result = attnjit.sparse_attention(
            key_indices=topk_indices.unsqueeze(1),
            key_counts=valid_counts,
            sinks=self._sinks,
            **self._operands(q, rows, layer),
        )
        return self._returned(result)


class SparseMLABackend(LatentSupport):
    @staticmethod
    def get_name() -> str:
        return "ATTNJIT_MLA_SPARSE"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        return align_blocks_to_rows(spec)

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return False
