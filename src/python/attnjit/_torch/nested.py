"""scaled_dot_product_attention on jagged nested tensors, which are ragged batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from attnjit._abi import Error
from attnjit._attention import attend
from attnjit._call import Call


def attend_jagged(options: Call, own_names: Mapping[str, str], **tensors: Any) -> torch.Tensor:
    """`tensors` are q, k and v, as [batch, heads, length, dim] with a jagged length."""
    call = dict(options)
    for name, tensor in tensors.items():
        if tensor.layout != torch.jagged or tensor.dim() != 4 or tensor._ragged_idx != 2:
            remedy = "pass three dense tensors, or three jagged ones of [batch, heads, length, dim]"
            raise Error("invalid_argument", f"{own_names[name]}.layout", tensor.layout, remedy)
        if tensor.lengths() is not None:
            raise Error("unsupported", own_names[name], "jagged with holes", "make it contiguous")
        call[name] = tensor.transpose(1, 2).values()
    q, k, v = tensors.values()
    if k.shape[2] != v.shape[2]:
        remedy = "make it from the same offsets as key"
        raise Error("invalid_argument", "value", "jagged in another way", remedy)
    call.update(cu_seqlens_q=q.offsets().int(), cu_seqlens_k=k.offsets().int())
    call.update(max_q=q._maybe_max_seqlen, max_k=k._maybe_max_seqlen)
    out = torch.nested.nested_tensor_from_jagged(
        attend(call, own_names),
        q.offsets(),
        min_seqlen=q._maybe_min_seqlen,
        max_seqlen=q._maybe_max_seqlen,
    )
    return out.transpose(1, 2)
