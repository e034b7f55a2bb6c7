#!/usr/bin/env python3
"""Times what serving costs: pages, ragged and mixed batches, mods, and decode against the memory.

Run it as: PYTHONPATH=build/python tools/bench/serving.py
Every case is in bf16 under a causal mask. All but MLA have 32 query heads on 8 KV heads of dim 128.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch

import attnjit
from timing import Attend, times

HEADS, KV_HEADS, DIM = 32, 8, 128
BYTES_PER_KEY = 2 * 2 * KV_HEADS * DIM
SOFTCAP = "return cap * tanh(score / cap);"
SAME_DOCUMENT = "return ids(query) == ids(key);"


def random_rows(*shape: int, heads: int = KV_HEADS) -> torch.Tensor:
    return torch.randn(*shape, heads, DIM, device="cuda", dtype=torch.bfloat16)


def integers(values: Any) -> torch.Tensor:
    return torch.tensor(list(values), device="cuda", dtype=torch.int32)


def starts(lengths: list[int]) -> torch.Tensor:
    return integers(itertools.accumulate(lengths, initial=0))


def dense(batch: int, q_len: int, kv_len: int, **extras: Any) -> Attend:
    q = random_rows(batch, q_len, heads=HEADS)
    k, v = random_rows(batch, kv_len), random_rows(batch, kv_len)
    return lambda _: attnjit.flash_attn_func(q, k, v, causal=True, **extras)


def ragged(lengths: list[int]) -> Attend:
    q = random_rows(sum(lengths), heads=HEADS)
    k, v = random_rows(sum(lengths)), random_rows(sum(lengths))
    cu, longest = starts(lengths), max(lengths)
    return lambda _: attnjit.flash_attn_varlen_func(q, k, v, cu, cu, longest, longest, causal=True)


def paged(
    q_lens: list[int], kv_lens: list[int], page: int, max_k: int = 0, **extras: Any
) -> Attend:
    """Pages are shuffled over the pool. `max_k` is the length that the call is prepared for."""
    max_k = max_k or max(kv_lens)
    counts = [-(-length // page) for length in kv_lens]
    table = torch.full((len(counts), -(-max_k // page)), -1, device="cuda", dtype=torch.int32)
    for row, pages in enumerate(torch.randperm(sum(counts), device="cuda").split(counts)):
        table[row, : len(pages)] = pages
    q = random_rows(sum(q_lens), heads=HEADS)
    k, v = random_rows(sum(counts), page), random_rows(sum(counts), page)
    cu = starts(q_lens)
    extras |= {"causal": True, "block_table": table, "seqused_k": integers(kv_lens)}
    return lambda _: attnjit.flash_attn_varlen_func(q, k, v, cu, None, max(q_lens), max_k, **extras)


def latent(batch: int, q_len: int, heads: int, kv_len: int) -> Attend:
    """MLA, in shuffled pages of 64."""
    q = torch.randn(batch, q_len, heads, 576, device="cuda", dtype=torch.bfloat16)
    pool = torch.randn(batch * kv_len // 64, 64, 1, 576, device="cuda", dtype=torch.bfloat16)
    table = torch.randperm(len(pool), device="cuda", dtype=torch.int32).view(batch, -1)
    used = integers([kv_len] * batch)
    return lambda _: attnjit.flash_attn_with_kvcache(
        q, pool, pool[..., :512], cache_seqlens=used, block_table=table, causal=True
    )


def both(first: Attend, second: Attend) -> Attend:
    return lambda call: (first(call), second(call))[1]


def report_bandwidth() -> None:
    memory = torch.randn(2**29, device="cuda")
    print("| Decode | KV, MB | GB/s | Of a plain read |\n|---|---|---|---|")
    cases: list[tuple[str, int, Callable[[], Attend]]] = [
        ("dense, 1 x 64k", 65536, lambda: dense(1, 1, 65536)),
        ("dense, 64 x 4k", 64 * 4096, lambda: dense(64, 1, 4096)),
        ("16-token pages, 16 x 4k", 16 * 4096, lambda: paged([1] * 16, [4096] * 16, 16)),
        ("16-token pages, 64 x 4k", 64 * 4096, lambda: paged([1] * 64, [4096] * 64, 16)),
        ("four draft tokens, 8 x 8k", 8 * 8192, lambda: dense(8, 4, 8192)),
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


def report_latent() -> None:
    memory = torch.randn(2**29, device="cuda")
    print("\n| MLA decode | KV, MB | Of a plain read | TFLOP/s |\n|---|---|---|---|")
    for heads, q_len in ((16, 1), (64, 1), (128, 2)):
        for batch, kv_len in ((32, 8192), (128, 8192)):
            attention, read = times(latent(batch, q_len, heads, kv_len), lambda _: memory.sum())
            size = batch * kv_len * 576 * 2
            share = size / attention / (memory.nbytes / read)
            tflops = 2 * batch * q_len * heads * kv_len * (576 + 512) / attention / 1e12
            name = f"{heads} heads, {batch} x {kv_len // 1024}k, {q_len} a step"
            print(f"| {name} | {size / 1e6:.0f} | {share:.0%} | {tflops:.0f} |")


def report_overheads() -> None:
    print("\n| Call | Against | Microseconds | Ratio |\n|---|---|---|---|")

    def row(name: str, call: Attend, against: str, baseline: Attend, calls: int = 8) -> None:
        own, base = times(call, baseline, calls)
        print(f"| {name} | {against} | {own * 1e6:.1f} / {base * 1e6:.1f} | {own / base:.2f} |")

    for page in (64, 16):
        call = paged([4096] * 2, [4096] * 2, page)
        row(f"prefill of 2 x 4k, {page}-token pages", call, "dense", dense(2, 4096, 4096))
    for name, q_lens in (("prefill of 2 x 4k", [4096] * 2), ("decode of 64 x 4k", [1] * 64)):
        single, usual = (paged(q_lens, [4096] * len(q_lens), page) for page in (1, 16))
        row(f"{name}, 1-token pages", single, "16-token pages", usual)
    for name, q_len, kv_len in (("prefill of 8k", 8192, 8192), ("decode of 128k", 1, 131072)):
        fixed, free = (paged([q_len], [kv_len], 16, batch_invariant=on) for on in (True, False))
        row(f"{name}, `batch_invariant`", fixed, "without", free)
    # Their squares add up to 4 x 4096^2, to within a fifth of a percent.
    lengths = [1500, 6000, 300, 2900, 4100, 1000, 1600]
    row("ragged prefill, 300 to 6,000", ragged(lengths), "dense 4 x 4k", dense(4, 4096, 4096))
    mixed = paged([2048] + [1] * 127, [4096] + [2048] * 127, 64)
    apart = both(paged([2048], [4096], 64), paged([1] * 127, [2048] * 127, 64))
    row("a 2k chunk and 127 decodes", mixed, "two calls", apart)
    contexts = [131072] + [2048] * 126
    mixed = paged([2048] + [1] * 127, [4096, *contexts], 64)
    apart = both(paged([2048], [4096], 64), paged([1] * 127, contexts, 64))
    row("the same, with one decode of 128k", mixed, "two calls", apart)
    mixed = paged([64, 1024], [32768, 1024], 16)
    apart = both(paged([64], [32768], 16), paged([1024], [1024], 16))
    row("a turn of 64 on 32k, and a 1k prompt", mixed, "two calls", apart)
    roomy, tight = (paged([1] * 8, [1024] * 8, 64, bound) for bound in (131072, 1024))
    row("8 x 1k decode, captured for 128k", roomy, "captured for 1k", tight, 64)

    capped = dense(2, 4096, 4096, score_mod=SOFTCAP, mod_inputs={"cap": 50.0})
    row("softcap as a score_mod", capped, "built in", dense(2, 4096, 4096, softcap=50.0))
    total = sum(lengths)
    ids = torch.repeat_interleave(integers(lengths))
    masked: dict[str, Any] = {"mask_mod": SAME_DOCUMENT, "mod_inputs": {"ids": ids}}
    row("documents by a mask_mod", dense(1, total, total, **masked), "ragged", ragged(lengths))
    shapes = random_rows(1, total, heads=HEADS), random_rows(1, total)
    masked["block_mask"] = attnjit.derive_block_mask(*shapes, causal=True, **masked)
    row("with its block mask at hand", dense(1, total, total, **masked), "ragged", ragged(lengths))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    print(f"{torch.cuda.get_device_name()}\n")
    report_bandwidth()
    report_latent()
    report_overheads()
