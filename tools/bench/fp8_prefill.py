#!/usr/bin/env python3
"""Times prefill with 8-bit weights against attnjit's bf16, and measures its error.

Run it as: PYTHONPATH=build/python tools/bench/fp8_prefill.py
"""

from __future__ import annotations

from typing import Any

import torch

import attnjit
from eight_bit import E4M3, dense, distance, exact, quantize_blocks, random, stored
from timing import Attend, Contender, race

KEY_BLOCK = 128  # One descale then serves a whole step of the kernel.


def modes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, dict[str, Any]]:
    """The keywords of each. A call that wants the LSE takes the loop that sums block by block."""
    fp8 = stored("e4m3", q, k, v)
    int8: dict[str, Any] = {"v": fp8["v"], "v_descale": fp8["v_descale"]}
    for name, tensor in (("q", q), ("k", k)):
        int8[name], int8[f"{name}_descale"] = quantize_blocks(tensor, KEY_BLOCK)
        int8[f"{name}_descale_block"] = KEY_BLOCK
    return {
        "e4m3": fp8,
        "With the LSE": {**fp8, "return_lse": True},
        "`fast_softmax`": {**fp8, "fast_softmax": True},
        "int8 Q and K": int8,
        "Both": {**int8, "fast_softmax": True},
    }


def attend(keywords: dict[str, Any], causal: bool) -> Attend:
    call = dense(keywords, causal)
    return (lambda turn: call(turn)[0]) if "return_lse" in keywords else call


def report_speed() -> None:
    shapes = [(16384, 128, 1), (16384, 128, 4), (16384, 256, 1), (16384, 64, 1)]
    shapes += [(length, 128, 1) for length in (4096, 2048, 1024, 896)]
    cases = [(*shape, True) for shape in shapes]
    cases += [(32768, 128, deviation, False) for deviation in (1, 4)]  # As in video models.
    for index, (length, dim, deviation, causal) in enumerate(cases):
        batch = max(16384 // length, 1)
        q, k, v = (random(batch, length, 2048 // dim, dim) for _ in range(3))
        q *= deviation
        calls = {"bf16, TFLOP/s": stored("bf16", q, k, v), **modes(q, k, v)}
        if index == 0:
            print(f"| Over bf16 | {' | '.join(calls)} |\n" + "|---" * (1 + len(calls)) + "|")
        field = [Contender(attend(call, causal), 2) for call in calls.values()]
        race(field)
        if not all(distance(entry.outputs[-1], field[0].outputs[-1]) < 0.25 for entry in field):
            raise SystemExit("an 8-bit result differs from that of bf16")
        wide, *own = (entry.seconds() for entry in field)
        keys_seen = (length + 1) / 2 if causal else length
        rate = 4 * 2048 * batch * length * keys_seen / wide / 1e12
        name = f"d{dim}, {length}" + (f", deviation {deviation}" if deviation > 1 else "")
        name += "" if causal else ", no mask"
        print(f"| {name} | {rate:.0f} | {' | '.join(f'{wide / each:.2f}' for each in own)} |")


def report_error() -> None:
    """Each column has a loop of its own at this head dim. The first 256 rows are compared."""
    dim = 256
    print("\n| Error | Keys | e4m3 | With the LSE | `fast_softmax` |\n|---|---|---|---|---|")
    for name in ("N(0,1)", "V near 1", "one key 11 above the rest"):
        for keys in (2048, 131072):
            q, k, v = random(1, 16384, 1, dim), random(1, keys, 1, dim), random(1, keys, 1, dim)
            if name == "V near 1":
                v = 1 + v / 8
            elif name != "N(0,1)":
                q[..., 0], k[..., 0] = 8, 0
                k[:, -1, :, 0] = 11 * dim**0.5 / 8
            pairs = [attnjit.quantize(tensor, E4M3) for tensor in (q, k, v)]
            q8, k8, v8 = (codes.float() * descale for codes, descale in pairs)
            wanted = exact(q8[:, :256], k8, v8)
            calls = list(modes(q, k, v).values())[:3]
            errors = (distance(attend(call, causal=False)(0)[:, :256], wanted) for call in calls)
            print(f"| {name} | {keys} | {' | '.join(f'{error:.2%}' for error in errors)} |")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}\n")
    report_speed()
    report_error()
