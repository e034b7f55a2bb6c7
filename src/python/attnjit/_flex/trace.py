"""What is known of a mod after it has run once. A trace holds none of the mod's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from attnjit._flex.expression import Node


@dataclass(frozen=True)
class Value:
    """One of the captured tensors or, with a negative place, the result of a step."""

    place: int


class Step(NamedTuple):
    """What a mod does to its tensors alone, such as `slopes.exp()`. Each call does it in torch."""

    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], dict[str, Any]]
    result: int  # Which of the function's.
    is_factory: bool


@dataclass(eq=False)
class Trace:
    result: Node
    captured: list[int] = field(default_factory=list)  # The places of those that it needs.
    steps: dict[int, Step] = field(default_factory=dict)
    inputs: list[int] = field(default_factory=list)  # The value that each `read` means.
    slope: Node | None = None  # The derivative by the score.
    slopes: dict[Node, Node] = field(default_factory=dict)  # Those by the reads that need one.
    learned: set[Node] = field(default_factory=set)  # The reads of tensors that require gradients.
    no_derivative: tuple[str, str, str, str] | None = None  # The Error, if it has none.

    def read_inputs(self, captured: Sequence[torch.Tensor], device: torch.device) -> list[Any]:
        values = {place: captured[place].to(device) for place in self.captured}
        for place, step in self.steps.items():
            args, kwargs = tree_map_only(Value, lambda x: values[x.place], step.arguments)
            kwargs = {**kwargs, "device": device} if step.is_factory else kwargs
            values[place] = tree_leaves(step.function(*args, **kwargs))[step.result]
        return [values[place] for place in self.inputs]
