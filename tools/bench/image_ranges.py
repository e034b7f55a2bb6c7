#!/usr/bin/env python3
"""Times calls with bidirectional ranges against the same calls without.

Run it as: PYTHONPATH=build/python tools/bench/image_ranges.py
The calls are those of serving.py, on pages of 16 and prepared for 128k keys. The ranges cover the
same number of keys however many there are. A single one adds the most scores: 1.6% to a causal
prompt, and 6.7% to one under the window.
"""

from __future__ import annotations

import torch

from serving import integers, paged
from timing import times

MAX_K = 128 * 1024
IMAGE_KEYS = 1024
BATCHES = {
    "a prompt of 8k": ([8192], [8192]),
    "a prompt of 8k beside 31 decodes": ([8192] + [1] * 31, [8192] + [4096] * 31),
    "32 decodes on 4k": ([1] * 32, [4096] * 32),
}


def ranges(count: int, batch: int) -> torch.Tensor:
    """Spread over the first 4k keys, and shuffled."""
    begins = integers(range(0, 4096, 4096 // count))[torch.randperm(count)]
    return torch.stack([begins, begins + IMAGE_KEYS // count], -1).repeat(batch, 1, 1)


def main() -> None:
    print("| Batch | Window | Ranges | Without, us | With, us | Ratio |\n" + "|---" * 6 + "|")
    for name, (q_lens, kv_lens) in BATCHES.items():
        for left in (-1, 1023):
            for count in (1, 16, 256):
                mask = {"bidirectional_ranges": ranges(count, len(q_lens))}
                without, with_them = times(
                    paged(q_lens, kv_lens, 16, MAX_K, window_size=(left, 0)),
                    paged(q_lens, kv_lens, 16, MAX_K, window_size=(left, 0), **mask),
                )
                window = "none" if left < 0 else left + 1
                figures = f"{without * 1e6:.0f} | {with_them * 1e6:.0f} | {with_them / without:.2f}"
                print(f"| {name} | {window} | {count} | {figures} |")


if __name__ == "__main__":
    main()
