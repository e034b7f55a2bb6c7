"""What torch.autocast does to a call."""

from __future__ import annotations

from typing import Any

import torch

from attnjit import _gpu
from attnjit._call import Call, written_names

_CAST = (torch.float32, torch.float16, torch.bfloat16)


def autocast(call: Call) -> Call:
    """As in torch, a call that writes in place is left alone: it would write into a copy."""
    if written_names(call):
        return call
    dtype = torch.get_autocast_dtype(_gpu.DEVICE_TYPE)
    cast = dict(call)
    for name in ("q", "q_rope", "k", "v", "extra_k", "extra_v", "bias"):
        tensor: Any = call.get(name)
        is_float = isinstance(tensor, torch.Tensor) and tensor.dtype in _CAST
        if is_float and not (name == "bias" and tensor.dtype == torch.float32):
            cast[name] = tensor.to(dtype)
    return cast
