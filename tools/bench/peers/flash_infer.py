"""FlashInfer, from the package flashinfer-python. A kernel's first use runs nvcc for minutes."""

from __future__ import annotations

from typing import Any

import torch

from inputs import Inputs
from timing import Attend

WORKSPACE_BYTES = 256 << 20
LARGEST_PAGE = 128  # That XQA takes.


def _workspace() -> torch.Tensor:
    return torch.zeros(WORKSPACE_BYTES, device="cuda", dtype=torch.uint8)  # XQA counts in it.


def _starts(batch: int, length: int) -> torch.Tensor:
    return torch.arange(batch + 1, device="cuda", dtype=torch.int32) * length


def _options(inputs: Inputs) -> dict[str, Any]:
    case = inputs.case
    return {
        "pos_encoding_mode": "ALIBI" if case.alibi else "NONE",
        "window_left": case.window - 1,
        "logits_soft_cap": case.softcap,
        "q_data_type": inputs.qkv(0)[0].dtype,
    }


class _Pages:
    """Its batched decode takes only pages, so a dense cache is cut into pages in order."""

    def __init__(self, inputs: Inputs) -> None:
        case = inputs.case
        self.size = case.page or LARGEST_PAGE
        unused = -case.kv_len % self.size
        each = (case.kv_len + unused) // self.size
        in_order = torch.arange(case.batch * each, device="cuda", dtype=torch.int32)
        self.table = in_order.view(case.batch, each) if inputs.table is None else inputs.table
        in_last_page = torch.full_like(inputs.kv_lens, self.size - unused)
        self.lists = _starts(case.batch, each), self.table.flatten(), in_last_page

        def cut(cache: torch.Tensor) -> torch.Tensor:
            whole = torch.nn.functional.pad(cache, (0, 0, 0, 0, 0, unused)) if unused else cache
            return whole.view(-1, self.size, *cache.shape[2:])

        self.sets = [(q.flatten(0, 1), (cut(k), cut(v))) for q, k, v in inputs.sets]

    def arguments(self, call: int) -> tuple[torch.Tensor, tuple[torch.Tensor, ...]]:
        return self.sets[call % len(self.sets)]


def prefill(inputs: Inputs) -> Attend:
    """On Hopper it picks its wgmma backend, fa3, for all but ALiBi, which only fa2 has."""
    import flashinfer

    case = inputs.case
    q_starts, rows = _starts(case.batch, case.q_len), (case.batch, case.q_len)
    shape = case.heads, case.kv_heads, case.head_dim
    options = _options(inputs) | {"head_dim_vo": case.v_head_dim, "causal": case.causal}
    if case.page:
        pages = _Pages(inputs)
        paged = flashinfer.BatchPrefillWithPagedKVCacheWrapper(_workspace(), "NHD")
        paged.plan(q_starts, *pages.lists, *shape, pages.size, **options)
        return lambda call: paged.run(*pages.arguments(call)).unflatten(0, rows)

    ragged = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace(), "NHD")
    ragged.plan(q_starts, _starts(case.batch, case.kv_len), *shape, **options)
    return lambda call: ragged.run(*(t.flatten(0, 1) for t in inputs.qkv(call))).unflatten(0, rows)


def decode(inputs: Inputs) -> Attend:
    """On tensor cores, since every case has several query heads to a KV head."""
    import flashinfer

    case, pages = inputs.case, _Pages(inputs)
    # The plan stays the same, so it needs none of the padding that use_cuda_graph adds.
    batch = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        _workspace(), "NHD", use_tensor_cores=True
    )
    shape = case.heads, case.kv_heads, case.head_dim
    batch.plan(*pages.lists, *shape, pages.size, **_options(inputs))
    return lambda call: batch.run(*pages.arguments(call)).unsqueeze(1)


def xqa(inputs: Inputs) -> Attend:
    """The decode kernel that it took over from TensorRT-LLM."""
    from flashinfer.decode import xqa_batch_decode_with_kv_cache

    case, pages, workspace = inputs.case, _Pages(inputs), _workspace()
    return lambda call: xqa_batch_decode_with_kv_cache(
        *pages.arguments(call),
        workspace,
        pages.table,
        inputs.kv_lens,
        case.kv_len,
        bmm1_scale=case.head_dim**-0.5,
        kv_layout="NHD",
    ).unsqueeze(1)
