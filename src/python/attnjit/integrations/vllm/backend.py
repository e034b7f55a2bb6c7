"""The backend ATTNJIT: every attention layer but MLA."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from vllm.config import get_current_vllm_config

from attnjit.integrations.vllm.cache import KV_FORMATS, columns_of
from attnjit.integrations.vllm.layer import Impl
from attnjit.integrations.vllm.metadata import Builder
from attnjit.integrations.vllm.support import CommonSupport, Layer

if TYPE_CHECKING:
    from vllm.v1.kv_cache_interface import AttentionSpec


class Backend(CommonSupport):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [
        *CommonSupport.supported_kv_cache_dtypes,
        "fp8_e5m2",
        *KV_FORMATS,
    ]
    forward_includes_kv_cache_update = False
    supports_kv_cache_update_bypass = True

    @staticmethod
    def get_name() -> str:
        return "ATTNJIT"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def customize_spec(cls, spec: AttentionSpec) -> AttentionSpec:
        """Makes room for the scales. vLLM names these modes as it names the kinds of cache."""
        kind = spec.kv_quant_mode.name.lower()
        if kind not in KV_FORMATS:
            return spec
        columns = columns_of(kind, spec.head_size, spec.head_size_v)
        return dataclasses.replace(spec, state_content_bytes=columns)

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_head_size_v(cls, head_size: int, head_size_v: int) -> bool:
        return bool(Layer(torch.get_default_dtype(), None, head_size, head_size_v).query())

    @classmethod
    def supports_combination(
        cls,
        head_size: int,
        dtype: torch.dtype,
        kv_cache_dtype: str | None,
        *others: Any,
    ) -> str | None:
        if reason := super().supports_combination(head_size, dtype, kv_cache_dtype, *others):
            return reason
        config = get_current_vllm_config()
        if config.model_config is not None and config.model_config.is_diffusion:
            return "a diffusion model's batch mixes causal and bidirectional sequences"
        if kv_cache_dtype in KV_FORMATS and config.kv_transfer_config is not None:
            return f"a KV connector does not know how attnjit lays out pages of {kv_cache_dtype}"
        if not cls.supports_dtype(dtype):
            return None
        refusal = Layer(dtype, kv_cache_dtype, head_size, head_size).query().refusal
        return None if refusal is None else str(refusal)
