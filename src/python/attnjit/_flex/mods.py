"""Traces a mod once, and finds that trace again."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from attnjit._flex import closure
from attnjit._flex.trace import Trace
from attnjit._flex.tracer import trace

_MOST_TRACES = 512

_traces: dict[Hashable, Trace] = {}


class Mod(NamedTuple):
    """A trace, and the tensors that its function has at this call."""

    trace: Trace
    captured: Sequence[torch.Tensor]

    def inputs(self, device: torch.device) -> list[torch.Tensor]:
        return self.trace.read_inputs(self.captured, device) if self.trace.inputs else []


def traced(function: Callable[..., Any], role: str) -> Mod:
    try:
        description, captured = closure.describe(function)
        if found := _traces.get((role, description)):
            return Mod(found, captured)
        found, met = trace(function, role, captured)
        if len(met) > len(captured):
            raise closure.Opaque("a tensor that no variable or attribute holds")
    except closure.Opaque as opaque:
        if not torch.compiler.is_compiling():
            reason = f"attnjit cannot tell when {opaque} changes"
            warnings.warn(f"{role} is traced at each call, since {reason}", stacklevel=5)
        return Mod(*trace(function, role, []))
    # A function that counts its calls, or fills a cache, will next be seen as it is now.
    description, now = closure.describe(function)
    if list(map(id, now)) == list(map(id, captured)):
        if len(_traces) >= _MOST_TRACES:
            _traces.clear()
        _traces[role, description] = found
    return Mod(found, captured)
