#!/usr/bin/env python3
"""Times calls with `quantize`, their copies included, against the same calls without it.

The shorter cases lie on each side of the length from which activate() quantises.
Run it as: PYTHONPATH=build/python tools/bench/quantize.py
"""

from __future__ import annotations

from typing import Any

import torch

from eight_bit import dense, distance, random
from timing import Contender, race

MODES: dict[str, dict[str, Any]] = {
    "bf16, TFLOP/s": {},
    "e4m3": {"quantize": "fp8_e4m3"},
    "e4m3, `fast_softmax`": {"quantize": "fp8_e4m3", "fast_softmax": True},
    "int8": {"quantize": "int8"},
    "int8, `fast_softmax`": {"quantize": "int8", "fast_softmax": True},
}
# The batch, tokens, heads, head dim and whether it is causal.
CASES = {
    "video-32k": (1, 32760, 12, 128, False),
    "d64, 18k": (1, 17776, 48, 64, False),
    "d128, 8k": (1, 8192, 24, 128, False),
    "d128, 4k": (2, 4096, 24, 128, False),
    "d128, 2k": (4, 2048, 24, 128, False),
    "d128, 16k, causal": (1, 16384, 16, 128, True),
    "d128, 8k, causal": (2, 8192, 16, 128, True),
    "d256, 16k, causal": (1, 16384, 8, 256, True),
}


def report() -> None:
    print(f"| Over bf16 | {' | '.join(MODES)} |\n" + "|---" * (1 + len(MODES)) + "|")
    for name, (batch, tokens, heads, dim, causal) in CASES.items():
        tensors = {tensor: random(batch, tokens, heads, dim) for tensor in "qkv"}
        field = [Contender(dense(tensors | mode, causal), 2) for mode in MODES.values()]
        race(field)
        if not all(distance(entry.outputs[-1], field[0].outputs[-1]) < 0.1 for entry in field):
            raise SystemExit(f"an 8-bit result of {name} differs from that of bf16")
        wide, *own = (entry.seconds() for entry in field)
        rate = 2 * batch * heads * dim * tokens * (tokens + 1 if causal else 2 * tokens) / wide
        speeds = " | ".join(f"{wide / each:.2f}" for each in own)
        print(f"| {name} | {rate / 1e12:.0f} | {speeds} |")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}\n")
    report()
