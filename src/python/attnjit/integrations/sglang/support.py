"""Declines at start-up what the backend cannot serve."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool, MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.model_executor.cuda_graph_config import Backend, Phase, check_cuda_graph_backend
from sglang.srt.runtime_context import get_exec, get_memory, get_parallel, get_spec

import attnjit
from attnjit.integrations.sglang.layers import LayerReader, is_nvfp4
from attnjit.integrations.sglang.mla import is_sparse, scales_by_position
from attnjit.integrations.sglang.trees import has_trees

_ALGORITHMS = ("NONE", "EAGLE", "EAGLE3", "STANDALONE", "NGRAM")
_CACHE_DTYPES = (
    torch.bfloat16,
    torch.float16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
)
# The settings of a layer that change its numbers and that no kernel here follows, when unset.
_PLAIN_LAYER = {
    "logit_capping_method": "tanh",
    "pos_encoding_mode": "NONE",
    "window_anchor_at_start": False,
    "xai_temperature_len": -1,
}


def require_served(runner: Any) -> None:
    reasons = [*_of_settings(runner), *_of_caches(runner)] or list(
        dict.fromkeys(_of_layers(runner))
    )
    if reasons:
        raise ValueError(
            f"attnjit does not serve {'; nor '.join(reasons)}. "
            "Change that, or choose another --attention-backend."
        )


def _of_settings(runner: Any) -> Iterator[str]:
    spec, parallel, page = get_spec(), get_parallel(), runner.page_size
    algorithm = runner.spec_algorithm.name
    is_overlapped = get_exec().overlap.enable_two_batch_overlap
    declined = {
        "encoder-decoder models": runner.model_config.is_encoder_decoder,
        "diffusion language models": get_exec().dllm.dllm_algorithm is not None,
        "--dcp-size above 1": parallel.attn_dcp_size > 1,
        "--attention-context-parallel-size above 1": parallel.attn_cp_size > 1,
        "--enable-unified-memory": runner.runner_ids.is_translating,
        f"--page-size {page}, which is no power of two": page & (page - 1),
        "prefill in full CUDA graphs": check_cuda_graph_backend(Phase.PREFILL, Backend.FULL),
        f"--speculative-algorithm {algorithm}": algorithm not in _ALGORITHMS,
        "--enable-multi-layer-eagle": spec.enable_multi_layer_eagle,
        "--speculative-draft-window-size": spec.speculative_draft_window_size,
        "draft trees with --page-size above 1": has_trees(runner) and page > 1,
        "draft trees with --enable-two-batch-overlap": has_trees(runner) and is_overlapped,
        "sparse attention with llama_4_scaling": is_sparse(runner) and scales_by_position(runner),
        "--enable-hisparse": get_memory().enable_hisparse,
    }
    return (reason for reason, applies in declined.items() if applies)


def _of_caches(runner: Any) -> Iterator[str]:
    router = runner.token_to_kv_pool.layer_router
    for sub_pool in router.sub_pools():
        pool = router.view(sub_pool.name)
        # Other subclasses hold block scales, a part of the layers, or nothing at all.
        mla = DSATokenToKVPool if is_sparse(runner) else MLATokenToKVPool
        if type(pool) not in (MHATokenToKVPool, mla):
            yield f"a KV cache of the kind {type(pool).__name__}"
        elif is_nvfp4(pool):
            if pool.k_scale_buffer is None:
                yield "an NVFP4 cache whose scales are laid out for TensorRT-LLM, as on SM100"
        elif getattr(pool, "is_quantized_kv_cache", False):
            yield f"a KV cache of {pool.quant_method.name}"
        elif pool.dtype not in _CACHE_DTYPES:
            yield f"a KV cache of {pool.dtype}, only of bf16, fp16, FP8 or NVFP4"
        elif getattr(pool, "kv_cache_layout", None) == "vectorized_5d":
            yield "the KV cache layout vectorized_5d"


def _of_layers(runner: Any) -> Iterator[str]:
    reader, router = LayerReader(runner), runner.token_to_kv_pool.layer_router
    cached = router.layer_ids()
    for layer in runner.model.modules():
        if not isinstance(layer, RadixAttention):
            continue
        for name, plain in _PLAIN_LAYER.items():
            if getattr(layer, name) != plain:
                yield f"a layer whose {name} is {getattr(layer, name)}"
        if layer.layer_id in cached:
            support = _query(runner, reader, layer, router.layer(layer.layer_id))
            if not support:
                yield f"this model's attention ({support.refusal})"


def _query(runner: Any, reader: LayerReader, layer: Any, cache: Any) -> attnjit.Support:
    indices = runner.req_to_token_pool.req_to_token.new_empty
    keywords = reader.keywords(layer)
    q = indices((1, layer.tp_q_head_num, layer.qk_head_dim), dtype=runner.dtype)
    if reader.is_expanded(layer, cache):
        k = q.new_empty((1, layer.tp_k_head_num, layer.qk_head_dim))
        v = q.new_empty((1, layer.tp_v_head_num, layer.v_head_dim))
        keywords["cu_seqlens_k"] = indices(2)
    else:
        k, v = reader.pools(layer, cache, keywords)
        keywords.update(block_table=indices((1, 1)), seqused_k=indices(1))
    return attnjit.query(q, k, v, cu_seqlens_q=indices(2), refuse_simt=True, **keywords)
