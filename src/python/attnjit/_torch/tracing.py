"""Which calls torch's machinery must see, as operators. All others skip torch's dispatcher."""

from __future__ import annotations

from typing import Any

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._functorch import is_legacy_batchedtensor
from torch._ops import _len_torch_dispatch_stack_pre_dispatch
from torch.compiler import is_dynamo_compiling

from attnjit._call import Call
from attnjit._launch import Upstream
from attnjit._options import is_mapping
from attnjit._torch.reader import PLAIN_TENSORS

_USUAL_TYPES = {*PLAIN_TENSORS, type(None), bool, int, float, str, tuple, torch.dtype}


def is_watched() -> bool:
    """By a tracer, a mode or a transform. torch's public ways to ask are slower, or missing."""
    return bool(
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or (_is_torch_function_mode_enabled() and _len_torch_dispatch_stack_pre_dispatch())
    )


def has_subclass(call: Call) -> bool:
    """Such a tensor may have no memory of its own, as a DTensor, or none yet."""
    return not _USUAL_TYPES.issuperset(map(type, call.values())) and any(
        has_subclass(value) if is_mapping(value) else _is_subclass(value) for value in call.values()
    )


def is_traced(first: torch.Tensor, call: Call) -> bool:
    """`first` is the tensor beside which the results of the call are made."""
    return is_watched() or has_subclass(call) or first.is_meta


def is_gradient_traced(upstream: Upstream) -> bool:
    """For the backward pass of a call that was not traced."""
    _, _, d_out, d_lse = upstream
    return is_watched() or _is_wrapped(d_out) or (d_lse is not None and _is_wrapped(d_lse))


def _is_wrapped(gradient: torch.Tensor) -> bool:
    return type(gradient) not in PLAIN_TENSORS or is_legacy_batchedtensor(gradient)


def _is_subclass(value: Any) -> bool:
    return type(value) not in _USUAL_TYPES and isinstance(value, torch.Tensor)
