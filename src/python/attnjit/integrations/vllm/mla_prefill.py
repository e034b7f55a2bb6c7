"""MLA's prefill, over keys and values that vLLM has expanded from the latent."""

from __future__ import annotations

from typing import Any

import torch
from vllm.v1.attention.backends.mla.prefill.base import MLADimensions, MLAPrefillBackend

import attnjit
from attnjit.integrations.vllm.support import Layer, engine_options


class MLAPrefill(MLAPrefillBackend):
    @staticmethod
    def get_name() -> str:
        return "ATTNJIT"

    @classmethod
    def supports_mla_dimensions(cls, mla_dimensions: MLADimensions) -> bool:
        head_dim = mla_dimensions.qk_nope_head_dim + mla_dimensions.qk_rope_head_dim
        return bool(Layer(torch.float16, None, head_dim, mla_dimensions.v_head_dim).query())

    def supports_out(self) -> bool:
        return True

    def run_prefill_new_tokens(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        return_softmax_lse: bool,
        out: torch.Tensor | None = None,
        output_scale: torch.Tensor | None = None,
    ) -> Any:
        if output_scale is not None:
            remedy = "leave it out, as supports_quant_output says"
            raise attnjit.Error("unsupported", "output_scale", "given", remedy)
        step = self._prefill_metadata
        starts, longest = step.query_start_loc, step.max_query_len
        options = self._options(out)
        options.update(causal=True, return_lse=return_softmax_lse)
        return attnjit.flash_attn_varlen_func(q, k, v, starts, starts, longest, longest, **options)

    def run_prefill_context_chunk(
        self,
        chunk: Any,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        out: torch.Tensor | None = None,
    ) -> Any:
        """Over some of the keys that were cached before this step, which every query sees."""
        return attnjit.flash_attn_varlen_func(
            q,
            k,
            v,
            chunk.query_start_loc,
            chunk.cu_seq_lens,
            chunk.max_query_len,
            chunk.max_seq_len,
            return_lse=True,
            **self._options(out),
        )

    def _options(self, out: torch.Tensor | None) -> dict[str, Any]:
        return {"softmax_scale": self.scale, "out": out, **engine_options()}
