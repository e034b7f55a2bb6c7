"""The backend ATTNJIT_MLA. Short queries attend to the latent cache itself, and that is here.

For long ones vLLM expands the cache into keys and values, and calls mla_prefill.py.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

import attnjit
from attnjit.integrations._common import load_deployment
from attnjit.integrations.vllm.context_parallel import refuse_sharding
from attnjit.integrations.vllm.metadata import bound_on_keys
from attnjit.integrations.vllm.support import CommonSupport, Layer, engine_options, fp8_dtype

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


class Impl(MLACommonImpl[MLACommonMetadata]):
    can_return_lse_for_decode = True
    supports_dcp = True

    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        self.supports_quant_query_input = False  # Q stays in 16 bits over an FP8 cache.
        self._config, self._options = get_current_vllm_config(), engine_options()
        self._fp8 = fp8_dtype(self.kv_cache_dtype)
        shape = self.head_size, self.kv_lora_rank, self.num_heads * self.dcp_world_size
        self._layer = Layer(torch.get_default_dtype(), self.kv_cache_dtype, *shape, is_latent=True)
        if refusal := self._layer.query().refusal:
            raise refusal
        if self.dcp_world_size > 1:
            self._check_sharding()
        # The layer picks its prefill backend next. One flag should give attnjit both halves.
        if self._config.attention_config.mla_prefill_backend is None:
            self._config.attention_config.mla_prefill_backend = MLAPrefillBackendEnum["ATTNJIT"]

    def _check_sharding(self) -> None:
        """Over a sharded cache, vLLM lets only one query of a request attend to the latent."""
        features = {
            "draft tokens": self._config.speculative_config is not None,
            "VLLM_BATCH_INVARIANT": envs.VLLM_BATCH_INVARIANT,
        }
        refuse_sharding(self.dcp_world_size, features)

    def reserve_workspace(self) -> None:
        self._layer.touch_workspace(self._config, next(self.kv_b_proj.parameters()).device)

    def do_kv_cache_update(
        self,
        kv_c_normed: torch.Tensor,
        k_pe: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
        kv_cache_dtype: str,
        k_scale: torch.Tensor,
        skip_scale: bool = False,
    ) -> None:
        """The latent and the rotary part go in as K and V: two ranges of one pool's columns."""
        if kv_cache.numel() == 0:
            return
        pool = kv_cache if self._fp8 is None else kv_cache.view(self._fp8)
        latents, ropes = pool.unsqueeze(2).tensor_split((self.kv_lora_rank,), -1)
        descale = None if self._fp8 is None else k_scale
        has_rope = self.qk_rope_head_dim > 0
        attnjit.append_kv(
            kv_c_normed.unsqueeze(1),
            k_pe if has_rope else None,
            latents,
            ropes if has_rope else None,
            slot_mapping.flatten(),
            k_descale=descale,
            v_descale=descale if has_rope else None,
        )

    def forward_mqa(
        self,
        q: torch.Tensor | tuple[torch.Tensor, torch.Tensor],
        kv_c_and_k_pe_cache: torch.Tensor,
        attn_metadata: MLACommonMetadata,
        layer: MLAAttention,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        q, q_rope = q if isinstance(q, tuple) else (q, None)
        step, pool = attn_metadata.decode, kv_c_and_k_pe_cache.unsqueeze(2)
        descale = None if self._fp8 is None else layer._k_scale
        result = attnjit.flash_attn_varlen_func(
            q,
            pool,
            pool[..., : self.kv_lora_rank],
            step.query_start_loc,
            None,
            step.max_query_len,
            step.max_seq_len,
            softmax_scale=self.scale,
            causal=attn_metadata.causal,
            block_table=step.block_table,
            seqused_k=step.seq_lens,
            q_rope=q_rope if self.qk_rope_head_dim > 0 else None,
            k_descale=descale,
            v_descale=descale,
            return_lse=self.need_to_return_lse_for_decode,
            **self._options,
        )
        return (result[0], result[1].T) if self.need_to_return_lse_for_decode else (result, None)


class MLABackend(CommonSupport, MLACommonBackend):
    @staticmethod
    def get_name() -> str:
        return "ATTNJIT_MLA"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def supports_combination(
        cls,
        head_size: int,
        dtype: torch.dtype,
        kv_cache_dtype: str | None,
        block_size: int | None,
        use_mla: bool,
        *_: Any,
    ) -> str | None:
        return None if use_mla else "this layer has no MLA: use --attention-backend ATTNJIT"
