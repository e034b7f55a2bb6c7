"""Reads a layer of SGLang, and its share of the KV cache, as attnjit's arguments."""

from __future__ import annotations

from typing import Any

import torch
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
        return bool(self._is_mla and layer.qk_head_dim != cache.key().shape[-1])

    def pools(
        self, layer: Any, cache: Any, keywords: dict[str, Any]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """K and V as pages. The descales of an FP8 cache are added to `keywords`."""
        if self._is_mla:
            k = paged_view(cache.key(), self._page_size)
            v = k[..., : layer.v_head_dim]
        else:
            k = paged_kv_view(cache.key(), self._page_size, layer.tp_k_head_num, layer.qk_head_dim)
            v = paged_kv_view(cache.value(), self._page_size, layer.tp_v_head_num, layer.v_head_dim)
        if k.itemsize == 1:
            # SGLang's MLA models write and read their latents with no scale.
            is_scaled = layer.k_scale is not None and not self._is_mla
            keywords["k_descale"] = layer.k_scale if is_scaled else 1.0
            keywords["v_descale"] = layer.v_scale if is_scaled else 1.0
        return k, v
