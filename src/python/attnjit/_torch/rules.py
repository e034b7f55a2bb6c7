"""Importing this defines every operator, and tells each part of torch how to treat it."""

from __future__ import annotations

from typing import Any

import torch

from attnjit._imports import after_import
from attnjit._torch import helper_ops, op_gradients, ops, vmap
from attnjit._torch.autocast import autocast
from attnjit._torch.operator import LIBRARY, Operator
from attnjit._torch.packing import flatten, nest

OPERATORS = [
    value
    for module in (ops, helper_ops)
    for value in vars(module).values()
    if isinstance(value, Operator)
]


def _register_autocast(key: str) -> None:
    """For a saved program that runs under autocast. A function casts before it calls."""
    excluded = torch.DispatchKeySet(getattr(torch.DispatchKey, key))

    def cast(*args: Any) -> list[torch.Tensor]:
        flat = ops.ATTENTION.unpack(args)
        with torch._C._ExcludeDispatchKeyGuard(excluded):
            return ops.ATTENTION(flatten(autocast(nest(flat))))

    LIBRARY.impl(ops.ATTENTION.name, cast, key)


def _register_dtensor() -> None:
    from attnjit._torch import dtensor

    for operator in OPERATORS:
        dtensor.register(operator)


def _register_flops() -> None:
    from attnjit._torch import flops

    flops.register()


for _operator in OPERATORS:
    op_gradients.register(_operator, ops.ATTENTION_BACKWARD if _operator is ops.ATTENTION else None)
    vmap.register(_operator)
vmap.register_for_batched_gradients(ops.ATTENTION_BACKWARD)
_register_autocast("AutocastCUDA")
_register_autocast("AutocastCPU")
# Each of these takes a good part of a second to import, and most programs need neither.
after_import("torch.distributed.tensor", _register_dtensor)
after_import("torch.utils.flop_counter", _register_flops)
