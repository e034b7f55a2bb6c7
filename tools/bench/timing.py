"""Times kernels against each other."""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable, Collection

import torch

ROUNDS = 15
WARM_UP_ROUNDS = 3

Attend = Callable[[int], torch.Tensor]


class Contender:
    """Calls of one kernel, captured in a CUDA graph. `attend` gets the number of the call."""

    def __init__(self, attend: Attend, calls: int) -> None:
        attend(0)
        self.attend = attend  # The graph points into its tensors.
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.outputs = [attend(call) for call in range(calls)]
        self.samples: list[float] = []

    def take_turn(self) -> None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        self.samples.append(start.elapsed_time(end) / 1e3 / len(self.outputs))

    def seconds(self) -> float:
        return statistics.median(self.samples[WARM_UP_ROUNDS:])

    def fresh_result(self) -> torch.Tensor:
        self.outputs[-1].fill_(torch.nan)
        self.graph.replay()
        return self.outputs[-1].float()


def race(field: Collection[Contender]) -> None:
    """Shuffled turns share out the card's throttling."""
    order = random.Random(0)
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for contender in order.sample(list(field), len(field)):
            contender.take_turn()


def times(first: Attend, second: Attend, calls: int = 8) -> tuple[float, float]:
    field = [Contender(first, calls), Contender(second, calls)]
    race(field)
    return field[0].seconds(), field[1].seconds()
