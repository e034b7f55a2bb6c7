"""The backend: one call of attnjit serves a layer, whatever the batch holds."""

from __future__ import annotations

from typing import Any

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.attention.verify_mask import VerifyMask
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from sglang.srt.runtime_context import get_spec

from attnjit import Error, append_kv, flash_attn_varlen_func
from attnjit.integrations.sglang.layers import LayerReader, is_nvfp4
from attnjit.integrations.sglang.steps import Step, StepBuffers, most_keys, window_pool_of
from attnjit.integrations.sglang.trees import TreeBuffers, has_trees


class AttnjitBackend(AttentionBackend):
    needs_cpu_seq_lens = False
    forward_metadata: Step

    def __init__(self, runner: Any) -> None:
        # SGLang reads these four.
        self.req_to_token_pool = runner.req_to_token_pool
        self.token_to_kv_pool = runner.token_to_kv_pool
        self.runner_ids = runner.runner_ids
        self.kv_cache_dtype = runner.kv_cache_dtype

        self._runner = runner
        self._device = runner.req_to_token_pool.req_to_token.device
        self._is_mla = runner.use_mla_backend
        self._layers = LayerReader(runner)
        self._window_pool = window_pool_of(runner)

        self._is_ngram = runner.spec_algorithm.is_ngram()
        self._has_trees = has_trees(runner)
        self._verify_mask = None
        nodes, requests = get_spec().speculative_num_draft_tokens, runner.req_to_token_pool.size
        if nodes and not self._is_ngram and not runner.is_draft_worker:
            # With this, EAGLE leaves the keys before the tree out of its mask.
            cells = torch.zeros(requests * nodes * nodes, dtype=torch.bool, device=self._device)
            self._verify_mask = VerifyMask(cells, TreeMaskMode.QLEN_ONLY, requests, self._has_trees)

    @property
    def verify_mask(self) -> Any:
        return self._verify_mask

    @property
    def requires_eager_metadata(self) -> bool:
        """These read tensors that move from step to step, so a graph of the plan would be stale."""
        return self._has_trees or self._window_pool is not None

    def get_cuda_graph_seq_len_fill_value(self) -> int:
        return 1

    def init_cuda_graph_state(self, max_bs: int, max_num_tokens: int) -> None:
        self._graph_buffers = StepBuffers(self._runner, max_bs, max_num_tokens)
        self._graph_trees = TreeBuffers(max_num_tokens, self._device, spans_prefix=self._is_ngram)

    def init_forward_metadata(self, forward_batch: Any) -> None:
        if forward_batch.forward_mode.is_idle() or forward_batch.batch_size == 0:
            return
        drafts = self._draft_tokens(forward_batch)
        sequences, tokens = len(forward_batch.req_pool_indices), len(forward_batch.out_cache_loc)
        buffers = StepBuffers(self._runner, sequences, tokens, most_keys(forward_batch, drafts))
        if drafts and self._has_trees:
            self._trees = TreeBuffers(sequences * drafts, self._device, spans_prefix=self._is_ngram)
        self._begin_step(forward_batch, buffers, in_capture=False)

    def init_forward_metadata_out_graph(self, forward_batch: Any, in_capture: bool = False) -> None:
        self._trees = self._graph_trees
        self._begin_step(forward_batch, self._graph_buffers, in_capture)

    def update_verify_buffers_to_fill_after_draft(
        self,
        spec_info: Any,
        cuda_graph_bs: int | None,
    ) -> None:
        if self._has_trees and len(spec_info.custom_mask):
            self._trees.fill(self.forward_metadata, spec_info.custom_mask)

    def forward_extend(
        self,
        q: torch.Tensor,
        k: torch.Tensor | None,
        v: torch.Tensor | None,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        sinks: torch.Tensor | None = None,
        q_rope: torch.Tensor | None = None,
        k_rope: torch.Tensor | None = None,
        return_lse: bool = False,
        **others: Any,
    ) -> Any:
        for name, value in others.items():
            if value is not None:
                raise Error("unsupported", name, "given", "use another --attention-backend")
        step, cache = self.forward_metadata, self.kv_layers.read(layer.layer_id)
        rows, heads = q.shape[0], layer.tp_q_head_num
        q = q.reshape(rows, heads, -1)
        keywords = self._layers.keywords(layer)
        if sinks is not None:
            keywords["sinks"] = sinks
        if q_rope is not None:
            keywords["q_rope"] = q_rope.reshape(rows, heads, -1)
        if forward_batch._attn_output is not None:
            keywords["out"] = forward_batch._attn_output.view(rows, heads, -1)
        elif layer.out_dtype is not None:
            keywords["out_dtype"] = layer.out_dtype
        if step.tree_mask is not None or step.image_ranges is not None:
            _add_masks(step, keywords)
        return_lse = keywords["return_lse"] = bool(return_lse or forward_batch.mha_return_lse)

        # A first chunk needs no pages, but an invariant one must see its keys as they are cached.
        if self._is_mla:
            is_direct = q_rope is None and self._layers.is_expanded(layer, cache)
        else:
            is_direct = step.can_skip_pages and not self._layers.is_invariant
        if is_direct and k is not None and v is not None:
            result = _attend_to_given(q, k, v, step, forward_batch, keywords)
            if save_kv_cache:  # It may scale k and v in place, so it comes second.
                self._store(cache, layer, forward_batch, k, v, k_rope)
        else:
            if save_kv_cache and k is not None:
                self._store(cache, layer, forward_batch, k, v, k_rope)
            k_pool, v_pool = self._layers.pools(layer, cache, keywords)
            is_in_window_pool = cache.route.sub_pool == self._window_pool
            keywords["block_table"] = step.window_table if is_in_window_pool else step.table
            keywords["seqused_k"] = step.key_counts
            result = flash_attn_varlen_func(
                q, k_pool, v_pool, step.query_starts, None, step.max_q, step.max_k, **keywords
            )
        if not return_lse:
            return result.view(rows, -1)
        out, lse = result
        return out if forward_batch.mha_return_lse else out.view(rows, -1), lse.T.contiguous()

    forward_decode = forward_extend

    def _draft_tokens(self, batch: Any) -> int:
        """How many each sequence has to verify. Its length does not count them yet."""
        if not batch.forward_mode.is_target_verify():
            return 0
        count: int = batch.spec_info.num_tokens_per_req if batch.spec_info else 0
        return count if count > 0 else self._runner.decode_num_tokens_per_req()

    def _begin_step(self, batch: Any, buffers: StepBuffers, in_capture: bool) -> None:
        drafts = self._draft_tokens(batch)
        if drafts or batch.forward_mode.is_decode_or_idle():
            step = buffers.uniform(batch.req_pool_indices, batch.seq_lens, drafts or 1, drafts)
        else:
            step = buffers.ragged(batch)
        step.window_slots = buffers.window_slots(batch, in_capture)
        self.forward_metadata = step
        if drafts and batch.spec_info:
            self.update_verify_buffers_to_fill_after_draft(batch.spec_info, None)

    def _store(self, cache: Any, layer: Any, batch: Any, k: Any, v: Any, k_rope: Any) -> None:
        slots = KVWriteLoc.for_batch(batch, window_locs=self.forward_metadata.window_slots)
        if k_rope is not None:
            cache.store_mla(layer, slots, k, k_rope)
        elif self._is_mla:
            cache.store(layer, slots, k, v)
        elif is_nvfp4(cache.view):  # SGLang's own quantiser is for Blackwell.
            scales: dict[str, Any] = {}
            append_kv(k, v, *self._layers.pools(layer, cache, scales), slots.loc, **scales)
        else:
            cache.store(layer, slots, k, v, layer.k_scale, layer.v_scale)


def _add_masks(step: Step, keywords: dict[str, Any]) -> None:
    has_window = "window_size" in keywords
    if step.tree_mask is not None:
        keywords["tree_mask"] = step.tree_mask
        if has_window or "attention_chunk" in keywords:
            keywords["tree_positions"] = step.tree_positions
    elif has_window or not step.images_need_window:
        keywords["bidirectional_ranges"] = step.image_ranges
        keywords["ranges_in_window"] = has_window and step.images_need_window


def _attend_to_given(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    step: Step,
    batch: Any,
    keywords: dict[str, Any],
) -> Any:
    """K and V hold the new tokens, or for MLA whole sequences or one chunk of their prefixes."""
    if batch.attn_attend_prefix_cache:
        chunk = batch.prefix_chunk_idx
        starts, max_k = (
            batch.prefix_chunk_cu_seq_lens[chunk],
            batch.prefix_chunk_max_seq_lens[chunk],
        )
        keywords["causal"] = False
    elif batch.mha_one_shot:
        starts, max_k = step.key_starts, step.max_k
    else:
        starts, max_k = step.query_starts, step.max_q
    return flash_attn_varlen_func(q, k, v, step.query_starts, starts, step.max_q, max_k, **keywords)
