"""cuDNN through nvidia-cudnn-frontend, for the masks and the pages that PyTorch does not offer."""

from __future__ import annotations

from typing import Any

import torch

from inputs import Inputs
from timing import Attend


def forward(inputs: Inputs) -> Attend:
    import cudnn

    case = inputs.case
    if case.softcap:
        raise NotImplementedError("it has no softcap built in")
    q = inputs.qkv(0)[0]
    types = cudnn.data_type
    kinds = {torch.bfloat16: types.BFLOAT16, torch.float16: types.HALF, torch.int32: types.INT32}
    handle = cudnn.create_handle()
    graph = cudnn.pygraph(
        handle=handle,
        io_data_type=kinds[q.dtype],
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
    )
    constants: dict[Any, torch.Tensor] = {}

    def node(tensor: torch.Tensor) -> Any:
        layout = {"dim": list(tensor.shape), "stride": list(tensor.stride())}
        return graph.tensor(**layout, data_type=kinds[tensor.dtype])

    def constant(tensor: torch.Tensor) -> Any:
        shaped = tensor.view(case.batch, 1, -1, 1)
        made = node(shaped)
        constants[made] = shaped
        return made

    def new_output() -> torch.Tensor:
        return q.new_empty(*q.shape[:3], case.v_head_dim)

    options: dict[str, Any] = {"use_alibi_mask": case.alibi}
    if case.causal:
        options["diagonal_band_right_bound"] = 0
    if case.bottom_right:
        options["diagonal_alignment"] = cudnn.diagonal_alignment.BOTTOM_RIGHT
    if case.window:
        options["diagonal_band_left_bound"] = case.window  # It counts the query's own key.
    if inputs.table is not None:
        options |= {
            "paged_attention_k_table": constant(inputs.table),
            "paged_attention_v_table": constant(inputs.table),
            "paged_attention_max_seq_len_kv": case.kv_len,
            "use_padding_mask": True,  # Pages need it.
            "seq_len_q": constant(torch.full_like(inputs.kv_lens, case.q_len)),
            "seq_len_kv": constant(inputs.kv_lens),
        }
    nodes = [node(tensor.transpose(1, 2)) for tensor in inputs.qkv(0)]
    scale = case.head_dim**-0.5
    out_node, _ = graph.sdpa(*nodes, attn_scale=scale, generate_stats=False, **options)
    heads_first = new_output().transpose(1, 2)
    out_node.set_output(True).set_dim(list(heads_first.shape))
    out_node.set_stride(list(heads_first.stride())).set_data_type(kinds[q.dtype])
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = q.new_empty(graph.get_workspace_size() + 1, dtype=torch.uint8)

    def attend(call: int) -> torch.Tensor:
        out = new_output()  # As the others do: one that every call shared would stay in the cache.
        bound = {**constants, **dict(zip(nodes, inputs.qkv(call), strict=True)), out_node: out}
        cudnn.set_stream(handle, torch.cuda.current_stream().cuda_stream)
        graph.execute(bound, workspace, handle=handle)
        return out

    return attend
