#!/usr/bin/env python3
"""Races flex_attention against compiled FlexAttention, on the mods of the attn-gym package.

Run it as: PYTHONPATH=build/python tools/bench/flex.py
Both get the same mods and the same BlockMask, in eager calls. Each result is checked against the
other's. FlexAttention compiles slowly, so several processes prepare a few cases each, and then
take turns to time them. It fails if a result differs, or if attnjit gives none.
"""

from __future__ import annotations

import argparse
import multiprocessing
import queue
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.nn.attention.flex_attention import flex_attention

import attnjit
from gym_cases import CASES, Size, inputs
from timing import BackwardContender, EagerContender, Timed, race

SIZE = Size(batch=4, heads=16, length=8192, dim=64)
# Graphormer's tensors have an element for each score. For the others, FlexAttention and
# create_block_mask read vectors for each.
SHORT_CASES = ("Graphormer distances", "Graphormer edges", "MLA rotary parts", "VSA by its mod")
SHORT_LENGTH = 1024
TOLERANCE = 0.02
CALLS = 3
ROUNDS = 5


class NoPeer(Exception):
    """FlexAttention cannot run a case that attnjit has run."""


class Row(NamedTuple):
    name: str
    seconds: tuple[float, ...] = ()  # Ours and FlexAttention's forward, then the same backward.
    distance: float = 0.0
    failure: str = ""
    lacks_peer: bool = False

    def ratios(self) -> tuple[float, float]:
        return self.seconds[1] / self.seconds[0], self.seconds[3] / self.seconds[2]


def prepare(name: str, size: Size) -> tuple[list[Timed], float]:
    """The contenders in the order of Row.seconds, and the largest distance between results."""
    torch.manual_seed(0)
    size = replace(size, length=min(size.length, SHORT_LENGTH)) if name in SHORT_CASES else size
    mods = CASES[name](size)
    qkv = [tensor.requires_grad_() for tensor in inputs(size, mods)]
    d_out = torch.randn_like(qkv[0])

    def contenders(function: Callable[..., Any]) -> tuple[EagerContender, BackwardContender]:
        def attend(_: int) -> Any:
            return function(*qkv, *mods[:2])

        leaves = [*qkv, *mods.learned]
        return EagerContender(attend, CALLS), BackwardContender(attend, leaves, d_out)

    own = contenders(attnjit.flex_attention)
    try:
        peers = contenders(torch.compile(flex_attention, dynamic=False, fullgraph=True))
    except Exception as error:
        raise NoPeer(error) from None
    forward, backward = [own[0], peers[0]], [own[1], peers[1]]
    pairs = [[x.fresh_result().detach() for x in field] for field in (forward, backward)]
    distances = torch.stack([(ours - theirs).norm() / theirs.norm() for ours, theirs in pairs])
    return [*forward, *backward], float(distances.max())


def work(names: list[str], size: Size, start: Any, turn: Any, rows: Any) -> None:
    torch._dynamo.config.recompile_limit = 64
    torch._functorch.config.donated_buffer = False  # Each graph is differentiated many times.
    fields = {}
    for name in names:
        try:
            fields[name] = prepare(name, size)
            torch.cuda.empty_cache()
        except Exception as error:
            rows.put(Row(name, failure=f"{error!r:.200}", lacks_peer=isinstance(error, NoPeer)))
    rows.put(None)
    start.wait()
    with turn:
        for name, (field, distance) in fields.items():
            race(field, ROUNDS)
            rows.put(Row(name, tuple(contender.seconds() for contender in field), distance))


def measure(names: list[str], size: Size, jobs: int) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    start, turn, rows = context.Event(), context.Lock(), context.Queue()
    shares = [names[job::jobs] for job in range(min(jobs, len(names)))]
    workers = [context.Process(target=work, args=(x, size, start, turn, rows)) for x in shares]
    for worker in workers:
        worker.start()
    ready = 0
    while any(worker.is_alive() for worker in workers) or not rows.empty():
        failed = sum(bool(worker.exitcode) for worker in workers)
        if ready + failed >= len(workers):
            start.set()
        try:
            row = rows.get(timeout=0.05)
        except queue.Empty:
            continue
        ready += row is None
        if row is not None:
            yield row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", nargs="+", default=[""], help="only cases with such names")
    parser.add_argument("--head-dim", type=int, default=SIZE.dim)
    parser.add_argument("--length", type=int, default=SIZE.length, help="a power of two")
    parser.add_argument("--jobs", type=int, default=6)
    options = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in options.match)]
    if not names:
        parser.error(f"no name has such a part; they are {'; '.join(CASES)}")
    size = replace(SIZE, dim=options.head_dim, length=options.length)

    columns = "Forward, ms | FlexAttention | Ratio | Backward, ms | FlexAttention | Ratio"
    print(f"| Case | {columns} | Distance |\n" + "|---" * 8 + "|")
    counted, without_peer = [], 0
    for row in measure(names, size, options.jobs):
        if row.failure:
            print(f"| {row.name} | {row.failure} |", flush=True)
            without_peer += row.lacks_peer
            continue
        ms, (forward, backward) = [f"{x * 1e3:.3f}" for x in row.seconds], row.ratios()
        agrees = row.distance < TOLERANCE
        distance = f"{row.distance:.4f}" + ("" if agrees else ", WRONG")
        cells = row.name, *ms[:2], f"{forward:.2f}", *ms[2:], f"{backward:.2f}", distance
        print(f"| {' | '.join(cells)} |", flush=True)
        counted += [row.ratios()] if agrees else []
    for way, ratios in zip(("Forward", "Backward"), zip(*counted, strict=True), strict=False):
        mean, median = statistics.geometric_mean(ratios), statistics.median(ratios)
        spread = f"median {median:.2f}, at worst {min(ratios):.2f}"
        print(f"{way}: {mean:.2f} over {len(ratios)} of {len(names)}, {spread}")
    return 0 if counted and len(counted) + without_peer == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
