"""The tensors that all contenders in a case share."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from cases import Case

DECODE_BYTES = 180e6  # Three times the L2 cache, so that no call finds its keys there.
PEAKED_DEVIATION = 8  # Of the scores. A handful of keys then hold nearly all of a row's weight.
STEP_KEYS, STEP = 64, 8  # Rising scores gain 8 every 64 keys, so their weights gain over 2^11.
RADIX = 64  # A step's number takes two columns of K, since bf16 is exact only up to 256.


@dataclass(frozen=True)
class Inputs:
    """Q, K and V are [batch, length, heads, dim], but paged K and V are [pages, page, ...]."""

    case: Case
    sets: list[list[torch.Tensor]]
    kv_lens: torch.Tensor
    table: torch.Tensor | None
    slopes: torch.Tensor | None

    def qkv(self, call: int) -> list[torch.Tensor]:
        return self.sets[call % len(self.sets)]


def make_rise(q: torch.Tensor, k: torch.Tensor) -> None:
    """Half of the rows rise along the keys and half fall, since kernels walk either way.

    That is the worst case for a kernel that rescales its sums only when a maximum has grown much.
    """
    _, rows, heads, dim = q.shape
    parity = torch.arange(rows, device=q.device)[:, None] + torch.arange(heads, device=q.device)
    q[..., 0] = (1 - parity % 2 * 2) * STEP * dim**0.5
    q[..., 1] = q[..., 0] * RADIX
    steps = torch.arange(k.shape[1], device=k.device)[:, None] // STEP_KEYS
    k[..., 0], k[..., 1] = steps % RADIX, steps // RADIX


def into_pages(dense: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    pages = dense.view(table.numel(), -1, *dense.shape[2:])
    return pages[table.flatten().argsort()]


def make_inputs(case: Case, dtype: torch.dtype, scores: str, device: str = "cuda") -> Inputs:
    def random(*shape: int) -> torch.Tensor:
        return torch.randn(case.batch, *shape, device=device, dtype=dtype)

    table = slopes = None
    if case.page:
        pages = case.batch * case.kv_len // case.page
        table = torch.randperm(pages, device=device, dtype=torch.int32).view(case.batch, -1)
    if case.alibi:
        # For a power of two of heads, these are the slopes that cuDNN and FlashInfer build in.
        slopes = torch.exp2(torch.arange(1, case.heads + 1, device=device) * (-8 / case.heads))

    sets = []
    for _ in range(int(DECODE_BYTES / case.kv_bytes) + 1 if case.decode else 1):
        q = random(case.q_len, case.heads, case.head_dim)
        k = random(case.kv_len, case.kv_heads, case.head_dim)
        v = random(case.kv_len, case.kv_heads, case.v_head_dim)
        if scores == "peaked":
            q, k = q * PEAKED_DEVIATION**0.5, k * PEAKED_DEVIATION**0.5
        elif scores == "rising":
            make_rise(q, k)
        if table is not None:
            k, v = into_pages(k, table), into_pages(v, table)
        sets.append([q, k, v])
    kv_lens = torch.full((case.batch,), case.kv_len, device=device, dtype=torch.int32)
    return Inputs(case, sets, kv_lens, table, slopes)
