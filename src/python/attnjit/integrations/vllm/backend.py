"""The backend ATTNJIT: every attention layer but MLA."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from vllm.config import get_current_vllm_config
from vllm.v1.attention.backend import AttentionBackend

from attnjit.integrations.vllm.layer import Impl
from attnjit.integrations.vllm.metadata import Builder
from attnjit.integrations.vllm.support import CommonSupport, Layer


class Backend(CommonSupport, AttentionBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [
        *CommonSupport.supported_kv_cache_dtypes,
        "fp8_e5m2",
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
        block_size: int | None,
        use_mla: bool,
        *_: Any,
    ) -> str | None:
        """The reason to decline, beside those that vLLM derives from the answers above."""
        if use_mla:
            return "this model has MLA: use --attention-backend ATTNJIT_MLA"
        model = get_current_vllm_config().model_config
        if model is not None and model.is_diffusion:
            return "a diffusion model's batch mixes causal and bidirectional sequences"
        if not (cls.supports_dtype(dtype) and cls.supports_kv_cache_dtype(kv_cache_dtype)):
            return None
        refusal = Layer(dtype, kv_cache_dtype, head_size, head_size).query().refusal
        return None if refusal is None else str(refusal)
