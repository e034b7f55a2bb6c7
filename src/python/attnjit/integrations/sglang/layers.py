"""Reads a layer of SGLang, and its share of the KV cache, as attnjit's arguments."""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.layers.quantization.fp4_kv_cache_quant_method import NVFP4KVCacheMethod
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.mem_cache.layout.paged_view import paged_kv_view, paged_view
from sglang.srt.runtime_context import get_exec


class LayerReader:
    def __init__(self, runner: Any) -> None:
        self._page_size = runner.page_size
        self._chunk = runner.model_config.attention_chunk_size or 0
        self._is_mla = runner.use_mla_backend
        self.is_invariant: bool = get_exec().deterministic.enable_deterministic_inference

    def keywords(self, layer: Any) -> dict[str, Any]:
        is_causal = layer.attn_type is AttentionType.DECODER and not layer.is_cross_attention
        keywords = {
            "softmax_scale": layer.scaling,
            "causal": is_causal,
            "softcap": layer.logit_cap or 0.0,
            "batch_invariant": self.is_invariant,
        }
        window = layer.sliding_window_size  # It does not count the query's own key.
        if window is not None and window >= 0:
            keywords["window_size"] = window, 0 if is_causal else window
        if layer.use_irope and self._chunk:
            keywords["attention_chunk"] = self._chunk
        return keywords

    def is_expanded(self, layer: Any, cache: Any) -> bool:
        """Whether it is the form of MLA that takes heads of K and V, and not the cached latents."""
        pool = cache.view
        return bool(self._is_mla and layer.qk_head_dim != pool.kv_lora_rank + pool.qk_rope_head_dim)

    def pools(
        self, layer: Any, cache: Any, keywords: dict[str, Any]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """K and V as pages. The keywords of their scales are added to `keywords`."""
        if self._is_mla:
            pages = paged_view(cache.key(), self._page_size)
            k, v, scales = latent_operands(pages, layer.qk_head_dim, layer.v_head_dim)
            keywords.update(scales)
            return k, v
        if is_nvfp4(cache.view):
            rows = cache.view.get_raw_kv_buffer(cache.view_layer_id)
            k, v, k_scales, v_scales = (paged_view(part, self._page_size) for part in rows)
            keywords.update(kv_format="nvfp4", k_scales=k_scales, v_scales=v_scales)
        else:
            k = paged_kv_view(cache.key(), self._page_size, layer.tp_k_head_num, layer.qk_head_dim)
            v = paged_kv_view(cache.value(), self._page_size, layer.tp_v_head_num, layer.v_head_dim)
        if k.itemsize == 1:
            keywords["k_descale"] = 1.0 if layer.k_scale is None else layer.k_scale
            keywords["v_descale"] = 1.0 if layer.k_scale is None else layer.v_scale
        return k, v


def latent_operands(
    pool: torch.Tensor, head_dim: int, latent_dim: int
) -> tuple[torch.Tensor, torch.Tensor, dict[str, Any]]:
    """K, V and the keywords of their scales. Only rows with scales inside are wider than a head."""
    scales: dict[str, Any] = {}
    if pool.shape[-1] != head_dim:
        scales = {"kv_format": "mla_656"}
    elif pool.itemsize == 1:  # SGLang's MLA models write and read these with no scale.
        scales = {"k_descale": 1.0, "v_descale": 1.0}
    return pool, pool[..., :latent_dim], scales


def is_nvfp4(pool: Any) -> bool:
    return isinstance(getattr(pool, "quant_method", None), NVFP4KVCacheMethod)
