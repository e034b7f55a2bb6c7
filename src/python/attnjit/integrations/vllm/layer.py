"""One attention layer of the backend ATTNJIT."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from vllm.config import get_current_vllm_config
from vllm.v1.attention.backend import AttentionImpl, AttentionType

import attnjit
from attnjit.integrations.vllm import context_parallel
from attnjit.integrations.vllm.cache import Pools, pools_of
from attnjit.integrations.vllm.metadata import Metadata, attend_to_pages
from attnjit.integrations.vllm.support import Layer, engine_options

if TYPE_CHECKING:
    from vllm.model_executor.layers.attention import Attention


class Impl(AttentionImpl[Metadata]):
    """Calls get whole tensors with their padding, since slices would cost host time."""

    can_return_lse_for_decode = True
    supports_dcp = True

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: torch.Tensor | None = None,
    ) -> None:
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype = float(scale), kv_cache_dtype
        self._config = get_current_vllm_config()
        self._is_encoder = attn_type in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        # vLLM clears an attribute of this name when it frees the cache.
        self._kv_view_cache: tuple[torch.Tensor, Pools] | None = None
        self._reach = -1 if sliding_window is None else sliding_window - 1
        self._softcap, self._sinks = float(logits_soft_cap or 0), sinks
        self._slopes = None
        if alibi_slopes is not None:
            self._slopes = torch.tensor(alibi_slopes, dtype=torch.float32)
        self._options = engine_options()
        if self.dcp_world_size > 1 and not self._is_encoder:
            self._require_shardable(attn_type, kv_sharing_target_layer_name)

    def do_kv_cache_update(
        self,
        layer: Attention,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        slot_mapping: torch.Tensor,
    ) -> None:
        if not self._is_encoder and kv_cache.numel() > 0:
            k, v, scales = self._pools(layer, kv_cache)
            attnjit.append_kv(key, value, k, v, slot_mapping, **scales)

    def forward(
        self,
        layer: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Metadata | None,
        output: torch.Tensor,
        output_scale: torch.Tensor | None = None,
        output_block_scale: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if output_scale is not None or output_block_scale is not None:
            remedy = "turn off vLLM's fusion of attention and quantisation"
            raise attnjit.Error("unsupported", "output_scale", "given", remedy)
        step = attn_metadata
        if step is None:  # A run that only measures memory, or captures the other layers.
            shape = self.head_size, output.shape[-1], self.num_heads, self.num_kv_heads
            own = Layer(query.dtype, self.kv_cache_dtype, *shape)
            own.touch_workspace(self._config, query.device)
            return output.zero_()
        if self._is_encoder:
            self._attend_to_new_keys(query, key, value, step, causal=False, out=output)
        elif step.shard_lens is None:
            self._attend_to_cache(layer, query, kv_cache, step, output)
        else:
            self._attend_across_ranks(layer, query, key, value, kv_cache, step, output)
        return output

    def _attend_to_cache(
        self,
        layer: Attention,
        query: torch.Tensor,
        kv_cache: torch.Tensor,
        step: Metadata,
        output: torch.Tensor,
    ) -> None:
        k, v, extras = self._pools(layer, kv_cache)
        if step.image_ranges is not None and layer.use_mm_prefix:
            extras["bidirectional_ranges"] = step.image_ranges
            extras["ranges_in_window"] = layer.mm_prefix_clamp_sliding_window
        extras |= self._scoring(step.causal)
        attend_to_pages(step, query, k, v, sinks=self._sinks, out=output, **extras)

    def _attend_to_new_keys(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        step: Metadata,
        causal: bool,
        **extras: Any,
    ) -> Any:
        starts, longest = step.query_start_loc, step.max_query_len
        extras |= self._scoring(causal)
        return attnjit.flash_attn_varlen_func(
            query, key, value, starts, starts, longest, longest, sinks=self._sinks, **extras
        )

    def _attend_across_ranks(
        self,
        layer: Attention,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        step: Metadata,
        output: torch.Tensor,
    ) -> None:
        """Every query sees all keys of earlier steps, so the shards' order does not matter."""
        k, v, extras = self._pools(layer, kv_cache)
        extras |= self._scoring(causal=False)
        q = context_parallel.gather_heads(query)
        of_shard = attend_to_pages(step, q, k, v, step.shard_lens, return_lse=True, **extras)
        old, old_lse = context_parallel.merge_shards(self._config, *of_shard)
        _, new_lse = self._attend_to_new_keys(
            query, key, value, step, step.causal, out=output, return_lse=True
        )
        attnjit.merge_states([output, old], [new_lse, old_lse], out=output)

    def _scoring(self, causal: bool) -> dict[str, Any]:
        """Without causality a window reaches both ways."""
        return {
            "softmax_scale": self.scale,
            "causal": causal,
            "window_size": (self._reach, -1 if causal else self._reach),
            "softcap": self._softcap,
            "alibi_slopes": self._slopes,
            **self._options,
        }

    def _pools(
        self, layer: Attention, kv_cache: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any]]:
        """K, V, and the keywords of their scales."""
        if self._kv_view_cache is None or self._kv_view_cache[0] is not kv_cache:
            self._kv_view_cache = kv_cache, pools_of(kv_cache, self.kv_cache_dtype, self.head_size)
        pools = self._kv_view_cache[1]
        return pools.k, pools.v, pools.keywords(layer._k_scale, layer._v_scale)

    def _require_shardable(self, attn_type: str, shared_layer: str | None) -> None:
        """A shard's keys are interleaved with the others', and so have lost their positions."""
        features = {
            "a sliding window": self._reach >= 0,
            "ALiBi": self._slopes is not None,
            "image ranges": self._config.model_config.is_mm_prefix_lm,
            "another layer's cache": shared_layer is not None,
            "cross-attention": attn_type == AttentionType.ENCODER_DECODER,
        }
        context_parallel.refuse_sharding(self.dcp_world_size, features)
