"""Plays vLLM's indexer, and on the emulator the Triton kernels that find the chosen keys' slots."""

import contextlib
from unittest import mock

import torch
from device import EMULATED
from vllm.model_executor.layers.attention import sparse_mla_attention
from vllm.v1.attention.backends.mla import index_group
from vllm.v1.attention.ops import metadata


def choose(seen, spans, buffer):
    """Lists the keys of seen[request, query] for each token, in any order and among holes."""
    rows = torch.cat([seen[i, span.start : span.stop] for i, span in enumerate(spans)])
    rows = torch.nn.functional.pad(rows, (0, buffer.shape[1]))
    keys = (rows + torch.rand(rows.shape, dtype=torch.float32)).topk(buffer.shape[1]).indices
    keys = keys[:, torch.randperm(buffer.shape[1])]
    buffer[: len(rows)] = keys.where(rows.gather(1, keys), -1)


def _requests_of_tokens(starts, out, _mapped, tokens):
    return out[:tokens].copy_(torch.bucketize(torch.arange(tokens), starts[1:], right=True))


def _find_slots(requests, table, keys, out=None, valid_counts_out=None, **sizes):
    """The slots come first in each list."""
    page, is_key = sizes["BLOCK_SIZE"], keys >= 0
    slots = table[requests[:, None], keys // page] * sizes["BLOCK_STRIDE_ROWS"] + keys % page
    slots = slots.where(is_key, -1).gather(1, is_key.argsort(descending=True, stable=True))
    counts = is_key.sum(1).int()
    return (slots, counts) if out is None else (out.copy_(slots), valid_counts_out.copy_(counts))


def _find_own_slots(requests, table, keys, dcp_size, dcp_rank, **sizes):
    own = (keys // dcp_size).where((keys >= 0) & (keys % dcp_size == dcp_rank), -1)
    return _find_slots(requests, table, own, **sizes)


@contextlib.contextmanager
def sparse_stand_ins():
    with contextlib.ExitStack() as stack:

        def replace(module, name, value):
            stack.enter_context(mock.patch.object(module, name, value))

        replace(sparse_mla_attention, "get_tensor_model_parallel_world_size", lambda: 1)
        replace(sparse_mla_attention.MLADCPManager, "__init__", lambda *_, **__: None)
        # vLLM's own would move the process to a new stream.
        replace(
            index_group,
            "current_stream",
            mock.MagicMock() if EMULATED else torch.cuda.current_stream,
        )
        if EMULATED:
            replace(metadata, "compute_token_to_req_indices", _requests_of_tokens)
            replace(index_group, "triton_convert_req_index_to_global_index", _find_slots)
            replace(sparse_mla_attention, "triton_filter_and_convert_dcp_index", _find_own_slots)
            replace(torch, "Stream", mock.MagicMock())
            replace(torch, "Event", mock.MagicMock())
        yield
