"""cuDNN's FP8 attention, which PyTorch does not offer. It needs nvidia-cudnn-frontend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from timing import Attend

Quantised = tuple[torch.Tensor, torch.Tensor]


def cudnn_fp8(qkv: Sequence[Quantised], causal: bool, out_descale: torch.Tensor) -> Attend:
    """All are e4m3 in [batch, length, heads, dim]. On Hopper cuDNN has no 16-bit output."""
    import cudnn

    types = cudnn.data_type
    handle = cudnn.create_handle()
    graph = cudnn.pygraph(
        handle=handle,
        io_data_type=types.FP8_E4M3,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
    )
    bound: dict[Any, torch.Tensor] = {}

    def node(tensor: torch.Tensor, kind: Any) -> Any:
        made = graph.tensor(dim=list(tensor.shape), stride=list(tensor.stride()), data_type=kind)
        bound[made] = tensor
        return made

    def number(value: torch.Tensor) -> Any:
        return node(value.reshape(1, 1, 1, 1), types.FLOAT)

    q = qkv[0][0]
    weight_scale = torch.full((1,), 256.0, device=q.device)
    out_node, _, *maxima = graph.sdpa_fp8(
        *(node(tensor.transpose(1, 2), types.FP8_E4M3) for tensor, _ in qkv),
        *(number(descale) for _, descale in qkv),
        descale_s=number(1 / weight_scale),
        scale_s=number(weight_scale),
        scale_o=number(1 / out_descale),
        attn_scale=q.shape[-1] ** -0.5,
        use_causal_mask=causal,
        generate_stats=False,
    )
    out = torch.empty_like(q)
    outputs = [(out_node, out.transpose(1, 2), types.FP8_E4M3)]
    outputs += [(made, torch.empty(1, 1, 1, 1, device=q.device), types.FLOAT) for made in maxima]
    for made, tensor, kind in outputs:
        made.set_output(True).set_dim(list(tensor.shape)).set_stride(list(tensor.stride()))
        made.set_data_type(kind)
        bound[made] = tensor
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = torch.empty(graph.get_workspace_size() + 1, device=q.device, dtype=torch.uint8)

    def attend(_: int) -> torch.Tensor:
        cudnn.set_stream(handle, torch.cuda.current_stream().cuda_stream)
        graph.execute(bound, workspace, handle=handle)
        return out

    return attend
