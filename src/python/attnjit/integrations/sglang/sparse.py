"""DeepSeek's sparse attention.

SGLang's indexer reads the plan of SGLang's own backend, so this derives from that backend, and
replaces only its calls of attention.
"""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.layers.attention.dsa_backend import (
    DeepseekSparseAttnBackend,
    DeepseekSparseAttnMultiStepBackend,
)

import attnjit
from attnjit.integrations.sglang.layers import LayerReader, latent_operands


class SparseBackend(DeepseekSparseAttnBackend):
    def __init__(self, runner: Any, **options: Any) -> None:
        super().__init__(runner, **options)
        # On this route the indices are slots of the pool, Q has two parts, and no other library
        # is asked for a plan.
        self.dsa_prefill_impl = self.dsa_decode_impl = "fa3"
        self.enable_auto_select_prefill_impl = False
        self._layers = LayerReader(runner)
        self._sinks: torch.Tensor | None = None

    def forward_extend(self, *args: Any, attn_sink: Any = None, **keywords: Any) -> Any:
        self._sinks = attn_sink  # That route would refuse them.
        return super().forward_extend(*args, **keywords)

    def forward_decode(self, *args: Any, attn_sink: Any = None, **keywords: Any) -> Any:
        self._sinks = attn_sink
        return super().forward_decode(*args, **keywords)

    def _forward_fa3(
        self,
        *,
        q_nope: torch.Tensor,
        q_rope: torch.Tensor,
        kv_cache: torch.Tensor,
        v_head_dim: int,
        page_table: torch.Tensor,
        cache_seqlens: torch.Tensor,
        sm_scale: float,
        logit_cap: float,
        **_of_sequences: Any,
    ) -> Any:
        """Each token has a row of `page_table`. Padding may have made the counts longer."""
        k, v, scales = latent_operands(kv_cache, v_head_dim + q_rope.shape[-1], v_head_dim)
        return attnjit.sparse_attention(
            q_nope,
            k,
            v,
            page_table.unsqueeze(1),
            key_counts=cache_seqlens[: len(q_nope)],
            q_rope=q_rope if q_rope.shape[-1] > 0 else None,
            softmax_scale=sm_scale,
            softcap=logit_cap or 0.0,
            sinks=self._sinks,
            batch_invariant=self._layers.is_invariant,
            **scales,
        )

    def set_dsa_prefill_impl(self, forward_batch: Any = None) -> None:
        """SGLang expands prompts by what else is in the batch, which changes their bits."""
        super().set_dsa_prefill_impl(forward_batch)
        self.use_mha: bool = self.use_mha and not self._layers.is_invariant

    def _forward_standard_mha(
        self,
        *,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layer: Any,
        metadata: Any,
        **_: Any,
    ) -> Any:
        """For prompts so short that every key would be chosen. K and V hold whole sequences."""
        return attnjit.flash_attn_varlen_func(
            q.view(len(q), layer.tp_q_head_num, -1),
            k,
            v,
            metadata.cu_seqlens_q,
            metadata.cu_seqlens_k,
            metadata.max_seq_len_q,
            metadata.max_seq_len_k,
            sinks=self._sinks,
            **self._layers.keywords(layer),
        )


class SparseMultiStepBackend(DeepseekSparseAttnMultiStepBackend):
    """For a draft model's steps of decode."""

    def __init__(self, runner: Any, branches: int, steps: int, **options: Any) -> None:
        super().__init__(runner, branches, steps, **options)
        options.update(topk=branches, speculative_num_steps=steps)
        self.attn_backends = [
            SparseBackend(runner, speculative_step_id=step, **options) for step in range(steps - 1)
        ]
