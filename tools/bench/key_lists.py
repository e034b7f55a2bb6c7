#!/usr/bin/env python3
"""Times sparse attention for GQA, against paged decode over as many keys.

Run it as: PYTHONPATH=build/python tools/bench/key_lists.py
Each token takes 2,048 keys of its own sequence, one by one or as 16 blocks of 128, from a bf16 pool
with pages of 128 and head dim 128. The paged call reads those blocks for all KV heads alike.
"""

from __future__ import annotations

import torch

import attnjit
from timing import Attend, Contender, race

KEYS, PAGE, DIM = 2048, 128, 128
# The sequences, the tokens and keys of each, the heads, and the KV heads.
CASES = {
    "prefill of 2k on 8k, 64 heads on 4": (1, 2048, 8192, 64, 4),
    "prefill of 2k on 8k, 64 heads on 1": (1, 2048, 8192, 64, 1),
    "128 decodes on 8k, 64 heads on 4": (128, 1, 8192, 64, 4),
    "4 decodes on 8k, 64 heads on 4": (4, 1, 8192, 64, 4),
}


def calls(batch: int, q_len: int, kv_len: int, heads: int, kv_heads: int) -> list[Attend]:
    tokens = batch * q_len
    q = torch.randn(tokens, heads, DIM, device="cuda", dtype=torch.bfloat16)
    k, v = q.new_empty(2, batch * kv_len // PAGE, PAGE, kv_heads, DIM).normal_()

    def choose(size: int) -> torch.Tensor:
        own = torch.rand(batch, q_len, kv_heads, kv_len // size, device="cuda").topk(KEYS // size)
        starts = torch.arange(batch, device="cuda").view(-1, 1, 1, 1) * (kv_len // size)
        return (own.indices + starts).flatten(0, 1).int()

    keys, blocks = choose(1), choose(PAGE)
    lengths = blocks.new_full((tokens,), KEYS)
    return [
        lambda _: attnjit.sparse_attention(q, k, v, keys),
        lambda _: attnjit.sparse_attention(q, k, v, blocks, key_block_size=PAGE),
        lambda _: attnjit.flash_attn_with_kvcache(
            q[:, None], k, v, cache_seqlens=lengths, block_table=blocks[:, 0]
        ),
    ]


def main() -> None:
    print("| Call | Keys, us | Blocks, us | Paged, us |\n" + "|---" * 4 + "|")
    for name, sizes in CASES.items():
        field = [Contender(attend, 4) for attend in calls(*sizes)]
        race(field)
        print(f"| {name} | {' | '.join(f'{each.seconds() * 1e6:.1f}' for each in field)} |")


if __name__ == "__main__":
    main()
