#!/usr/bin/env python3
"""Times prefill under block masks that keep a random quarter of their cells, beside dense prefill.

Run it as: PYTHONPATH=build/python tools/bench/block_masks.py
Every case is in bf16, on one sequence of 16k tokens whose heads have 2,048 columns in all.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

import attnjit
from timing import Contender, race

LENGTH, COLUMNS, KEPT = 16384, 2048, 0.25


class Case(NamedTuple):
    dim: int
    queries: int
    keys: int
    group: int = 1  # The heads of a GQA group share one mask. Otherwise each has its own.


CASES = [
    *(Case(128, size, size) for size in (256, 128, 96, 64, 32)),
    Case(128, 128, 64),
    Case(128, 64, 128),
    *(Case(128, size, size, group=4) for size in (128, 64)),
    *(Case(dim, size, size) for dim in (64, 256) for size in (128, 64)),
]


def report(case: Case) -> None:
    heads, size = COLUMNS // case.dim, (case.queries, case.keys)
    q, k, v = (
        torch.randn(1, LENGTH, count, case.dim, device="cuda", dtype=torch.bfloat16)
        for count in (heads, heads // case.group, heads // case.group)
    )
    shape = (1, heads if case.group == 1 else 1, *(-(-LENGTH // side) for side in size))
    cells = torch.rand(shape, device="cuda") < KEPT
    shown = cells.repeat_interleave(case.keys, 3)[..., :LENGTH].sum(3)
    scores = float(shown.repeat_interleave(case.queries, 2)[..., :LENGTH].float().mean()) * LENGTH
    sparse = Contender(
        lambda _: attnjit.flash_attn_func(q, k, v, block_mask=cells, block_mask_size=size), 4
    )
    dense = Contender(lambda _: attnjit.flash_attn_func(q, k, v), 1)
    race([sparse, dense])
    rates = [
        4 * COLUMNS * n / x.seconds() / 1e12 for n, x in ((scores, sparse), (LENGTH**2, dense))
    ]
    name = f"{case.dim} | {case.queries} x {case.keys} | {case.group}"
    print(f"| {name} | {rates[0]:.0f} | {rates[0] / rates[1]:.2f} |", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Head dim | Cell | GQA group | TFLOP/s | Of dense |\n" + "|---" * 5 + "|")
    for each in CASES:
        report(each)
