#!/usr/bin/env python3
"""Times what serving costs: pages, ragged and mixed batches, and decode against the memory's speed.

Run it as: PYTHONPATH=build/python tools/bench/serving.py
Every case has 32 query heads on 8 KV heads of dim 128, in bf16, under a causal mask.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

import attnjit
from timing import Contender, race

HEADS, KV_HEADS, DIM = 32, 8, 128
BYTES_PER_KEY = 2 * 2 * KV_HEADS * DIM
Attend = Callable[[int], torch.Tensor]


def random_rows(*shape: int, heads: int = KV_HEADS) -> torch.Tensor:
    return torch.randn(*shape, heads, DIM, device="cuda", dtype=torch.bfloat16)


def integers(values: Any) -> torch.Tensor:
    return torch.tensor(list(values), device="cuda", dtype=torch.int32)


def starts(lengths: list[int]) -> torch.Tensor:
    return integers(itertools.accumulate(lengths, initial=0))


def dense(batch: int, q_len: int, kv_len: int) -> Attend:
    q = random_rows(batch, q_len, heads=HEADS)
    k, v = random_rows(batch, kv_len), random_rows(batch, kv_len)
    return lambda _: attnjit.flash_attn_func(q, k, v, causal=True)


def ragged(lengths: list[int]) -> Attend:
    q = random_rows(sum(lengths), heads=HEADS)
    k, v = random_rows(sum(lengths)), random_rows(sum(lengths))
    cu, longest = starts(lengths), max(lengths)
    return lambda _: attnjit.flash_attn_varlen_func(q, k, v, cu, cu, longest, longest, causal=True)


def paged(q_lens: list[int], kv_lens: list[int], page: int, max_k: int = 0) -> Attend:
    """Pages are shuffled over the pool. `max_k` is the length that the call is prepared for."""
    max_k = max_k or max(kv_lens)
    counts = [-(-length // page) for length in kv_lens]
    table = torch.full((len(counts), -(-max_k // page)), -1, device="cuda", dtype=torch.int32)
    for row, pages in enumerate(torch.randperm(sum(counts), device="cuda").split(counts)):
        table[row, : len(pages)] = pages
    q = random_rows(sum(q_lens), heads=HEADS)
    k, v = random_rows(sum(counts), page), random_rows(sum(counts), page)
    cu, used = starts(q_lens), integers(kv_lens)
    return lambda _: attnjit.flash_attn_varlen_func(
        q, k, v, cu, None, max(q_lens), max_k, causal=True, block_table=table, seqused_k=used
    )


def both(first: Attend, second: Attend) -> Attend:
    return lambda call: (first(call), second(call))[1]


def times(first: Attend, second: Attend, calls: int = 8) -> tuple[float, float]:
    field = [Contender(first, calls), Contender(second, calls)]
    race(field)
    return field[0].seconds(), field[1].seconds()


def report_bandwidth() -> None:
    memory = torch.randn(2**29, device="cuda")
    print("| Decode | KV, MB | GB/s | Of a plain read |\n|---|---|---|---|")
    cases: list[tuple[str, int, Callable[[], Attend]]] = [
        ("dense, 1 x 64k", 65536, lambda: dense(1, 1, 65536)),
        ("dense, 64 x 4k", 64 * 4096, lambda: dense(64, 1, 4096)),
        ("16-token pages, 16 x 4k", 16 * 4096, lambda: paged([1] * 16, [4096] * 16, 16)),
        ("16-token pages, 64 x 4k", 64 * 4096, lambda: paged([1] * 64, [4096] * 64, 16)),
        ("four draft tokens, 32 x 8k", 32 * 8192, lambda: dense(32, 4, 8192)),
        (
            "128k among 63 of 512",
            131072 + 63 * 512,
            lambda: paged([1] * 64, [131072] + [512] * 63, 64),
        ),
    ]
    for name, keys, make in cases:
        attention, read = times(make(), lambda _: memory.sum())
        rate = keys * BYTES_PER_KEY / attention
        share = rate / (memory.nbytes / read)
        print(f"| {name} | {keys * BYTES_PER_KEY / 1e6:.0f} | {rate / 1e9:.0f} | {share:.0%} |")


def report_overheads() -> None:
    print("\n| Call | Against | Microseconds | Ratio |\n|---|---|---|---|")

    def row(name: str, call: Attend, against: str, baseline: Attend, calls: int = 8) -> None:
        own, base = times(call, baseline, calls)
        print(f"| {name} | {against} | {own * 1e6:.1f} / {base * 1e6:.1f} | {own / base:.2f} |")

    for page in (64, 16):
        call = paged([4096] * 2, [4096] * 2, page)
        row(f"prefill of 2 x 4k, {page}-token pages", call, "dense", dense(2, 4096, 4096))
    # Their squares add up to 4 x 4096^2, to within a fifth of a percent.
    lengths = [1500, 6000, 300, 2900, 4100, 1000, 1600]
    row("ragged prefill, 300 to 6,000", ragged(lengths), "dense 4 x 4k", dense(4, 4096, 4096))
    mixed = paged([2048] + [1] * 127, [4096] + [2048] * 127, 64)
    apart = both(paged([2048], [4096], 64), paged([1] * 127, [2048] * 127, 64))
    row("a 2k chunk and 127 decodes", mixed, "two calls", apart)
    roomy, tight = (paged([1] * 8, [1024] * 8, 64, bound) for bound in (131072, 1024))
    row("8 x 1k decode, captured for 128k", roomy, "captured for 1k", tight, 64)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    print(f"{torch.cuda.get_device_name()}\n")
    report_bandwidth()
    report_overheads()
