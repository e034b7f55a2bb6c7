"""Times kernels against each other."""

from __future__ import annotations

import gc
import random
import statistics
from collections.abc import Callable, Collection
from functools import partial

import torch

ROUNDS = 15
WARM_UP_ROUNDS = 3
BACKWARDS = 4  # In each turn, so that the host gets ahead of the GPU.

Attend = Callable[[int], torch.Tensor]


class Timed:
    """`run` queues a number of calls of one kernel."""

    def __init__(self, run: Callable[[], object], calls: int) -> None:
        self.run, self.calls = run, calls
        self.samples: list[float] = []

    def take_turn(self) -> None:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.run()
        end.record()
        end.synchronize()
        self.samples.append(start.elapsed_time(end) / 1e3 / self.calls)

    def seconds(self) -> float:
        return statistics.median(self.samples[WARM_UP_ROUNDS:])


class Contender(Timed):
    """Forward calls, captured in a CUDA graph. `attend` gets the number of the call."""

    def __init__(self, attend: Attend, calls: int) -> None:
        attend(0)
        self.attend = attend  # The graph points into its tensors.
        gc.collect()  # Freeing an old graph or handle during the capture would break it.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.outputs = [attend(call) for call in range(calls)]
        super().__init__(graph.replay, calls)

    def fresh_result(self) -> torch.Tensor:
        self.outputs[-1].fill_(torch.nan)
        self.run()
        return self.outputs[-1].float()


class EagerContender(Timed):
    """For calls that a graph cannot replay. They must be long enough to hide the host."""

    def __init__(self, attend: Attend, calls: int) -> None:
        self.attend = attend
        super().__init__(lambda: [attend(call) for call in range(calls)], calls)

    def take_turn(self) -> None:
        self.attend(0)  # Untimed, or an idle GPU would count the first call's host time.
        super().take_turn()

    def fresh_result(self) -> torch.Tensor:
        return self.attend(self.calls - 1).float()


class BackwardContender(Timed):
    """Backward passes of one forward call, through autograd."""

    def __init__(self, attend: Attend, leaves: list[torch.Tensor], d_out: torch.Tensor) -> None:
        out = attend(0)
        self.differentiate = partial(torch.autograd.grad, out, leaves, d_out, retain_graph=True)
        self.differentiate()
        super().__init__(lambda: [self.differentiate() for _ in range(BACKWARDS)], BACKWARDS)

    def take_turn(self) -> None:
        self.differentiate()  # Untimed, or an idle GPU would count the first call's host time.
        super().take_turn()

    def fresh_result(self) -> torch.Tensor:
        return torch.cat([gradient.flatten() for gradient in self.differentiate()]).float()


def race(field: Collection[Timed], rounds: int = ROUNDS) -> None:
    """Shuffled turns share out the card's throttling."""
    order = random.Random(0)
    for _ in range(WARM_UP_ROUNDS + rounds):
        for contender in order.sample(list(field), len(field)):
            contender.take_turn()


def times(first: Attend, second: Attend, calls: int = 8) -> tuple[float, float]:
    field = [Contender(first, calls), Contender(second, calls)]
    race(field)
    return field[0].seconds(), field[1].seconds()
