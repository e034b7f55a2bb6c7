#!/usr/bin/env python3
"""Times MLA over top-k keys, and over FP8 rows with their scales inside. It checks each result.

Run it as: PYTHONPATH=build/python tools/bench/sparse.py
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

import attnjit
from timing import Attend, Contender, race

V_DIM = 512
PAGE = 64
ROUNDS = 5


@dataclass(frozen=True)
class Cache:
    head_dim: int
    kv_format: str | None = None

    @property
    def row_bytes(self) -> int:
        return int(self.kv_format[-3:]) if self.kv_format else 2 * self.head_dim

    def __str__(self) -> str:
        return self.kv_format or f"bf16 {self.head_dim}"

    def holding(self, keys: torch.Tensor) -> torch.Tensor:
        """A pool whose slots have these keys in order."""
        if self.kv_format is None:
            return keys.view(-1, PAGE, 1, self.head_dim)
        shape = (len(keys) // PAGE, PAGE, 1, self.row_bytes)
        pool = torch.empty(shape, device="cuda", dtype=torch.uint8)
        slots = torch.arange(len(keys), device="cuda")
        attnjit.append_kv(keys, None, pool, None, slots, kv_format=self.kv_format)
        return pool


BF16_576, BF16_512 = Cache(576), Cache(512)
FP8_656, FP8_584, FP8_528 = Cache(576, "mla_656"), Cache(512, "mla_584"), Cache(512, "mla_528")


@dataclass(frozen=True)
class Case:
    """In prefill all queries choose from one sequence's keys. In decode each has a sequence."""

    kind: str  # "prefill", "decode", or "dense" for a decode that sees every key.
    cache: Cache
    heads: int
    queries: int
    keys: int = 8192
    chosen: int = 2048

    def prepare(self) -> tuple[Attend, torch.Tensor]:
        """The call, and the result that its last query should have."""
        sequences = 1 if self.kind == "prefill" else self.queries
        dim = self.cache.head_dim
        q = torch.randn(self.queries, self.heads, dim, device="cuda", dtype=torch.bfloat16)
        keys = torch.randn(sequences * self.keys, 1, dim, device="cuda", dtype=torch.bfloat16)
        k = self.cache.holding(keys)
        slots = torch.rand(self.queries, self.keys, device="cuda").topk(self.chosen).indices
        slots += torch.arange(sequences, device="cuda")[:, None] * self.keys
        seen = keys[slots[-1], 0].float()
        expected = (q[-1].float() @ seen.T * dim**-0.5).softmax(-1) @ seen[:, :V_DIM]
        return self.attend(q, k, slots.int()), expected

    def attend(self, q: torch.Tensor, k: torch.Tensor, slots: torch.Tensor) -> Attend:
        v, kv_format = k[..., :V_DIM], self.cache.kv_format
        if self.kind != "dense":
            return lambda _: attnjit.sparse_attention(q, k, v, slots[:, None], kv_format=kv_format)
        table = torch.arange(len(k), device="cuda", dtype=torch.int32).view(self.queries, -1)
        used = torch.full((self.queries,), self.keys, device="cuda", dtype=torch.int32)
        return lambda _: attnjit.flash_attn_with_kvcache(
            q[:, None], k, v, cache_seqlens=used, block_table=table, kv_format=kv_format
        )[:, 0]

    def seconds(self) -> float:
        attend, expected = self.prepare()
        timed = Contender(attend, 1 if self.kind == "prefill" else 8)
        error = (timed.fresh_result()[-1] - expected).norm() / expected.norm()
        # FP8 rows are judged against the keys as they were before they were rounded.
        assert error < (0.06 if self.cache.kv_format else 0.01), f"{self} is off by {error}"
        race([timed], ROUNDS)
        return timed.seconds()

    def row(self, seconds: float) -> str:
        seen = self.queries * self.chosen
        flops = 2 * seen * self.heads * (self.cache.head_dim + V_DIM)
        return (
            f"| {self.kind} | {self.cache} | {self.heads} | {self.queries} "
            f"| {self.chosen} of {self.keys} | {seconds * 1e6 / self.queries:.3f} "
            f"| {flops / seconds / 1e12:.0f} | {seen * self.cache.row_bytes / seconds / 1e9:.0f} |"
        )


CASES = [
    *(Case("prefill", BF16_576, heads, 4096) for heads in (128, 64, 32, 16)),
    Case("prefill", BF16_576, 128, 4096, keys=65536),
    Case("prefill", BF16_512, 128, 4096, chosen=1024),
    Case("prefill", FP8_656, 128, 4096),
    *(Case("decode", FP8_656, heads, 256) for heads in (128, 64, 32, 16)),
    *(Case("decode", cache, 128, 256, chosen=1024) for cache in (FP8_584, FP8_528)),
    *(Case("decode", BF16_576, heads, 256) for heads in (128, 16)),
    *(Case("dense", FP8_656, heads, 128, chosen=8192) for heads in (128, 16)),
]


def main() -> None:
    print(torch.cuda.get_device_name())
    print("| Call | Cache | Heads | Queries | Keys | Microseconds a query | TFLOP/s | GB/s |")
    print("|---" * 8 + "|")
    for case in CASES:
        print(case.row(case.seconds()), flush=True)


if __name__ == "__main__":
    main()
