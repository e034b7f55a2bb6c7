#!/usr/bin/env python3
"""Times what a warm eager call costs the host, from entering the function until it returns.

Run it as: PYTHONPATH=build/python tools/bench/host_time.py
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

import attnjit

CALLS = 100  # In a round. So few fit the driver's queue, and none waits for the GPU.
ROUNDS = 31


def microseconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(samples)


def calls() -> dict[str, Callable[[], object]]:
    qkv = [torch.randn(1, 128, 8, 128, device="cuda", dtype=torch.bfloat16) for _ in range(3)]
    q, k, v = qkv
    leaves = [tensor.detach().requires_grad_() for tensor in qkv]
    heads_first = [tensor.transpose(1, 2) for tensor in qkv]
    starts = torch.tensor([0, 128], device="cuda", dtype=torch.int32)
    dense = partial(attnjit.flash_attn_func, causal=True)
    out, lse = dense(*qkv, return_lse=True)
    ragged = partial(attnjit.flash_attn_varlen_func, q[0], k[0], v[0], starts, starts, 128, 128)
    decode = partial(attnjit.flash_attn_with_kvcache, q[:, :1], k, v, cache_seqlens=starts[1:])
    ours: Callable[..., object] = attnjit.scaled_dot_product_attention
    torchs = torch.nn.functional.scaled_dot_product_attention
    return {
        "`flash_attn_func`": partial(dense, *qkv),
        "`flash_attn_func`, recorded by autograd": partial(dense, *leaves),
        "`flash_attn_varlen_func`": partial(ragged, causal=True),
        "`flash_attn_with_kvcache`": decode,
        "`scaled_dot_product_attention`": partial(ours, *heads_first, is_causal=True),
        "torch's `scaled_dot_product_attention`": partial(torchs, *heads_first, is_causal=True),
        "`backward`": partial(attnjit.backward, q, q, k, v, out, lse, causal=True),
    }


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    print("| Call | Microseconds |\n|---|---|")
    for name, call in calls().items():
        print(f"| {name} | {microseconds(call):.1f} |", flush=True)


if __name__ == "__main__":
    main()
