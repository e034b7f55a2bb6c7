"""What the layers of dense and of sparse MLA share."""

from __future__ import annotations

from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import MLACommonBaseImpl
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum

import attnjit
from attnjit.integrations.vllm.cache import latent_pools_of
from attnjit.integrations.vllm.context_parallel import refuse_sharding
from attnjit.integrations.vllm.support import Layer, engine_options


class LatentImpl(MLACommonBaseImpl[Any]):
    """It comes before vLLM's class of dense or of sparse MLA among a layer's bases."""

    can_return_lse_for_decode = True
    supports_dcp = True

    def _start(self) -> None:
        """For the end of a layer's constructor."""
        self.supports_quant_query_input = False  # Q stays in 16 bits over an FP8 cache.
        self._config, self._options = get_current_vllm_config(), engine_options()
        shape = self.head_size, self.kv_lora_rank, self.num_heads * self.dcp_world_size
        self._layer = Layer(torch.get_default_dtype(), self.kv_cache_dtype, *shape, is_latent=True)
        if refusal := self._layer.query().refusal:
            raise refusal
        # The layer picks its prefill backend next. One flag should give attnjit both halves.
        if self._config.attention_config.mla_prefill_backend is None:
            self._config.attention_config.mla_prefill_backend = MLAPrefillBackendEnum["ATTNJIT"]

    def _require_shardable(self, **features: bool) -> None:
        """Over a sharded cache, vLLM lets only one query of a request attend to the latent."""
        features["draft tokens"] = self._config.speculative_config is not None
        features["VLLM_BATCH_INVARIANT"] = envs.VLLM_BATCH_INVARIANT
        refuse_sharding(self.dcp_world_size, features)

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
        if kv_cache.numel() == 0:
            return
        pools = latent_pools_of(kv_cache, self.kv_cache_dtype, self.kv_lora_rank)
        latents, slots = kv_c_normed.unsqueeze(1), slot_mapping.flatten()
        keywords = pools.keywords(k_scale, k_scale)
        if pools.scales or self.qk_rope_head_dim == 0:
            keywords.pop("v_descale", None)
            attnjit.append_kv(
                torch.cat([latents, k_pe], -1), None, pools.k, None, slots, **keywords
            )
        else:  # The two parts go in as K and V, which are two ranges of one pool's columns.
            ropes = pools.k[..., self.kv_lora_rank :]
            attnjit.append_kv(latents, k_pe, pools.v, ropes, slots, **keywords)

    def _operands(self, q: Any, cache: torch.Tensor, layer: Any) -> dict[str, Any]:
        """The keywords that a call on the latent has, whichever keys it attends to."""
        q, q_rope = q if isinstance(q, tuple) else (q, None)
        pools = latent_pools_of(cache, self.kv_cache_dtype, self.kv_lora_rank)
        return {
            "q": q,
            "q_rope": q_rope if self.qk_rope_head_dim > 0 else None,
            "k": pools.k,
            "v": pools.v,
            "softmax_scale": self.scale,
            "return_lse": self.need_to_return_lse_for_decode,
            **pools.keywords(layer._k_scale, layer._k_scale),
            **self._options,
        }

    def _returned(self, result: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        """vLLM's LSE is [tokens, heads]. Like attnjit's it is natural, and -inf with no key."""
        return (result[0], result[1].T) if self.need_to_return_lse_for_decode else (result, None)
