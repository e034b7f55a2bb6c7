#!/usr/bin/env python3
"""Times random steps of an inference engine against the least time that the card allows.

Run it as: PYTHONPATH=build/python tools/bench/random_batches.py
A step has decodes on long-tailed contexts, and may have draft tokens, follow-up turns and a prompt.
Its least time takes each sequence at the speed of a large matrix product or of a plain read,
whichever bounds it, and adds one launch.
"""

from __future__ import annotations

import argparse
import itertools
import random
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import attnjit
from results import Batches, TimedStep
from timing import Attend, Contender, race, times

MAX_CONTEXT = 131072  # Every call is prepared for it, as an engine's graph is.
LAUNCH_SECONDS = 5e-6
L2_BYTES = 60e6
LATENT_DIM = 576
MODELS = {  # Query heads, KV heads and head dim, on one GPU.
    "Llama 8B": (32, 8, 128),
    "Llama 70B over 8 GPUs": (8, 1, 128),
    "Qwen 7B": (28, 4, 128),
    "GPT-OSS over 4 GPUs": (16, 2, 64),
    "Gemma": (8, 2, 256),
    "DeepSeek over 8 GPUs": (16, 1, LATENT_DIM),
    "DeepSeek": (128, 1, LATENT_DIM),
}


@dataclass
class Step:
    model: str
    q_lens: list[int]
    kv_lens: list[int]
    page: int
    cache: torch.dtype
    batch_invariant: bool

    def key_bytes(self) -> int:
        _, kv_heads, dim = MODELS[self.model]
        return kv_heads * dim * self.cache.itemsize * (1 if dim == LATENT_DIM else 2)

    def describe(self) -> str:
        sizes = (
            f"{len(self.q_lens)} sequences, {sum(self.q_lens)} queries, {sum(self.kv_lens)} keys"
        )
        cache = f"{str(self.cache).removeprefix('torch.')} pages of {self.page}"
        return f"{sizes}, {cache}" + ", batch_invariant" * self.batch_invariant


def draw_step(rng: random.Random) -> Step:
    def context(median: int) -> int:
        return min(round(median * rng.lognormvariate(0, 1.3)), MAX_CONTEXT - 4096)

    model = rng.choice(list(MODELS))
    is_latent = MODELS[model][2] == LATENT_DIM
    drafts, median = rng.choice([0, 0, 0, 1, 3, 7]), rng.choice([1000, 4000, 12000])
    sequences = [(1 + drafts, context(median)) for _ in range(rng.choice([1, 4, 16, 32, 64]))]
    sequences += [(rng.randint(8, 256), context(16000)) for _ in range(rng.choice([0, 0, 1, 2]))]
    # DeepSeek's prompts do not use the latent form.
    if not is_latent and rng.random() < 0.4:
        sequences.append((rng.randint(256, 2048), rng.choice([0, context(4000)])))
    rng.shuffle(sequences)
    return Step(
        model,
        q_lens=[new for new, _ in sequences],
        kv_lens=[new + cached for new, cached in sequences],
        page=rng.choice([1, 16, 16, 64]),
        cache=torch.float8_e4m3fn if not is_latent and rng.random() < 0.25 else torch.bfloat16,
        batch_invariant=rng.random() < 0.15,
    )


def random_tensor(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def layers_of(step: Step, layers: int) -> Attend:
    """Each layer has shuffled pages of its own."""
    heads, kv_heads, dim = MODELS[step.model]
    counts = torch.tensor([-(-length // step.page) for length in step.kv_lens], device="cuda")
    used = torch.arange(MAX_CONTEXT // step.page, device="cuda") < counts[:, None]
    pages = layers * int(counts.sum())
    tables = torch.full((layers, *used.shape), -1, device="cuda", dtype=torch.int32)
    tables[:, used] = torch.randperm(pages, device="cuda", dtype=torch.int32).view(layers, -1)

    q = random_tensor(sum(step.q_lens), heads, dim)
    k = random_tensor(pages, step.page, kv_heads, dim).to(step.cache)
    v = k[..., :512] if dim == LATENT_DIM else k.clone()
    starts, lengths = (
        torch.tensor(list(values), device="cuda", dtype=torch.int32)
        for values in (itertools.accumulate(step.q_lens, initial=0), step.kv_lens)
    )
    how: dict[str, Any] = {"seqused_k": lengths, "batch_invariant": step.batch_invariant}
    if step.cache != q.dtype:
        how["k_descale"] = how["v_descale"] = torch.ones(1, device="cuda")
    bounds = max(step.q_lens), MAX_CONTEXT
    return lambda layer: attnjit.flash_attn_varlen_func(
        q, k, v, starts, None, *bounds, causal=True, block_table=tables[layer], **how
    )


def least_seconds(step: Step, flop_rate: float, byte_rate: float) -> float:
    heads, _, dim = MODELS[step.model]
    columns = heads * (dim + min(dim, 512))
    seconds = LAUNCH_SECONDS
    for queries, keys in zip(step.q_lens, step.kv_lens, strict=True):
        scores = queries * (keys - (queries - 1) / 2)
        moved = keys * step.key_bytes() + 2 * queries * columns
        seconds += max(2 * scores * columns / flop_rate, moved / byte_rate)
    return seconds


def card_rates() -> tuple[float, float]:
    matrix, memory = random_tensor(8192, 8192), torch.randn(2**28, device="cuda")
    product, read = times(lambda _: matrix @ matrix, lambda _: memory.sum(), 1)
    return 2 * 8192**3 / product, memory.nbytes / read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--json", type=Path, metavar="FILE", help="written again after each step")
    args = parser.parse_args()
    if args.count < 1:
        parser.error("use a --count of 1 or more")
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    rng, rates = random.Random(args.seed), card_rates()
    batches = Batches(torch.cuda.get_device_name(), args.seed)
    for _ in range(args.count):
        step = draw_step(rng)
        # Enough layers that none finds its keys in the L2 cache.
        layers = min(2 + int(3 * L2_BYTES / (sum(step.kv_lens) * step.key_bytes())), 48)
        contender = Contender(layers_of(step, layers), layers)
        race([contender])
        seconds = contender.seconds(), least_seconds(step, *rates)
        batches.steps.append(TimedStep(step.model, step.describe(), *seconds))
        if args.json:
            batches.save(args.json)

    shares = batches.shares()
    shares["all"] = [share for own in shares.values() for share in own]
    print(f"{batches.device}\n")
    print("| Model | Steps | Of the card's limit | At worst |\n|---|---|---|---|")
    for name, own in shares.items():
        print(f"| {name} | {len(own)} | {statistics.geometric_mean(own):.0%} | {min(own):.0%} |")


if __name__ == "__main__":
    main()
