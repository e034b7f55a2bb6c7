"""A model in plain torch of how Hopper's causal prefill rounds in each 8-bit mode.

It has the rounding of Q, K, V, of an e4m3 P and of the output. It leaves out the rounding of a
16-bit P, and that the tensor cores keep only 14 bits of an FP8 sum.
tests/python/test_model_error.py holds it to the kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from eight_bit_modes import (
    BF16,
    E4M3,
    E5M2,
    INT8,
    Format,
    Mode,
    descales_for,
    nearest_codes,
    nvfp4_descale,
)

MAX_HEAD_DIM = 128  # Wider heads take other loops.
TILE_ROWS, WARPGROUP_ROWS, WARP_ROWS = 128, 64, 16


def by_arithmetic(
    mode: Mode, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float
) -> torch.Tensor:
    """Takes what `by_kernels` does."""
    _, length, heads, dim = q.shape
    group = heads // k.shape[2]
    if dim > MAX_HEAD_DIM:
        raise ValueError(f"the head dim is {dim}; above {MAX_HEAD_DIM}, use the kernels")
    if mode.quantize:
        q, k, v = _as_copied(q, mode.q), _as_copied(k, mode.k, smooths=True), _as_copied(v, mode.v)
    else:
        q, k, v = _as_stored(q, mode.q), _as_stored(k, mode.k), _as_stored(v, mode.v)
    if not (mode.q and mode.v and mode.v.dtype in (E4M3, E5M2)):
        return plain_attention(q, k, v, scale).to(BF16)

    # As in a tile, the rows of a KV head are its queries times the heads of its group.
    rows = q.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3) * (scale * math.log2(math.e))
    k, v = k.transpose(1, 2), v.transpose(1, 2)
    if takes_long_loop(mode, length, group):
        out = _with_stretches(rows, k, v, group, _linear if mode.fast_softmax else _exponential)
    else:
        has_long_blocks = length >= 1024 and mode.q.span != "block"
        out = _with_rounded_blocks(rows, k, v, group, 256 if has_long_blocks else 128)
    out = torch.unflatten(out, 2, (length, group))
    return out.transpose(1, 2).flatten(2, 3).to(BF16)


def plain_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float
) -> torch.Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=scale, enable_gqa=True
    ).transpose(1, 2)


def takes_long_loop(mode: Mode, length: int, group: int) -> bool:
    """As pays_to_transpose(). On average, half of the queries see a key."""
    has_int8_scores = mode.q is not None and mode.q.dtype == INT8
    is_long = length >= 512 if mode.fast_softmax else has_int8_scores and length >= 2048
    return is_long and length // 2 * group >= 1536


def _as_stored(x: torch.Tensor, form: Format | None) -> torch.Tensor:
    if form is None:
        return x.float()
    if form.span == "nvfp4":
        descale = nvfp4_descale(x)
        runs = torch.unflatten(x.float() / descale, 3, (-1, 16))
        scales = (runs.abs().amax(4, keepdim=True) / 6).to(E4M3).float()
        codes = _rounded((runs / scales).nan_to_num().clamp(-6, 6), digits=1, least_normal=1)
        return (codes * scales).flatten(3) * descale
    descales = descales_for(x, form)
    values = nearest_codes(x.float() / descales, form.dtype).float() * descales
    return values.to(BF16).float() if form.span == "token_scales" else values


def _as_copied(x: torch.Tensor, form: Format | None, smooths: bool = False) -> torch.Tensor:
    """As common/quantize.hpp. In FP8, a smoothed K gets twice the descale that it had before."""
    assert form is not None
    wide = x.float() - x.float().mean(1, keepdim=True) if smooths else x.float()
    descales = descales_for(2 * x if smooths and form.span == "head" else wide, form)
    return nearest_codes(wide * descales.reciprocal(), form.dtype).float() * descales


def _rounded(x: torch.Tensor, digits: int, least_normal: float) -> torch.Tensor:
    """To a float with so many bits after the point. On a CPU this is faster than a cast to FP8."""
    power = (x.view(torch.int32) & 0x7F800000).view(torch.float32).clamp_(min=least_normal)
    large = power.mul_(1.5 * 2 ** (23 - digits))  # Its last place is that of the result.
    return (x + large).sub_(large)


def _scores(rows: torch.Tensor, k: torch.Tensor, group: int, keys: slice) -> torch.Tensor:
    """Of a block of keys. The first of the rows stands at its first key."""
    s = rows @ k[:, :, keys].mT
    places = torch.arange(s.shape[3], device=s.device)
    hidden = places.repeat_interleave(group)[:, None] < places
    s[:, :, : len(hidden)].masked_fill_(hidden, -math.inf)
    return s


def _with_rounded_blocks(
    rows: torch.Tensor, k: torch.Tensor, v: torch.Tensor, group: int, block_keys: int
) -> torch.Tensor:
    """As prefill_fp8.hpp: a block's largest weight is 2^8, and the divisor sums P unrounded."""
    o, total = torch.zeros_like(rows), torch.zeros_like(rows[..., :1])
    row_max = torch.full_like(total, -math.inf)
    for first in range(0, k.shape[2], block_keys):
        keys = slice(first, first + block_keys)
        seeing = ..., slice(first * group, None), slice(None)  # The rows that see any of them.
        s = _scores(rows[seeing], k, group, keys)
        block_max = s.amax(3, keepdim=True)
        p = s.sub_(block_max).add_(8).exp2_()
        new_max = torch.maximum(row_max[seeing], block_max)
        old, new = (row_max[seeing] - new_max).exp2(), (block_max - new_max).exp2()
        o[seeing] = old * o[seeing] + new * (_rounded(p, 3, 2**-6) @ v[:, :, keys])
        total[seeing] = old * total[seeing] + new * p.sum(3, keepdim=True)
        row_max[seeing] = new_max
    return o / total


def _linear(score: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """A weight by its linear code, or infinity if that is too large for e4m3."""
    values = torch.arange(128, dtype=torch.uint8, device=score.device).view(E4M3).float()
    values[127] = math.inf
    codes = torch.add(8 * (5 - reference) + (56 - 0.46), score, alpha=8).round_()
    codes = codes.nan_to_num_().clamp_(0, 127).int()
    return values.index_select(0, codes.flatten()).view_as(score)


def _exponential(score: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """The same by an exponential. The kernel takes the largest e4m3 as a sign of overflow."""
    weights = _rounded((score + (5 - reference)).exp2_().clamp_(max=448), 3, 2**-6)
    return weights.masked_fill_(weights == 448, math.inf)


def _with_stretches(
    rows: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    group: int,
    weigh: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
) -> torch.Tensor:
    """As long_fp8/softmax.hpp, whose constants these are. The divisor sums P as rounded.

    A row's reference score decides how its weights round. That depends on when its warp searches,
    so the model has to know the tiles.
    """
    block_keys, length = 128, k.shape[2]
    warp, warpgroup, last_block = _places(length, group, block_keys, rows.device)

    def in_any_row_of_warp(flags: torch.Tensor) -> torch.Tensor:
        votes = rows.new_zeros((*flags.shape[:2], int(warp.max()) + 1))
        return votes.index_add_(2, warp, flags.float())[..., warp] > 0

    o, total = torch.zeros_like(rows), torch.zeros_like(rows[..., 0])
    reference = highest = torch.full_like(total, -math.inf)
    searches_left = torch.full_like(total, 2)
    for block in reversed(range(math.ceil(length / block_keys))):
        keys = slice(block * block_keys, (block + 1) * block_keys)
        first_row = keys.start * group
        s = _scores(rows[:, :, first_row:], k, group, keys)
        peak = torch.nn.functional.pad(s.amax(3), (first_row, 0), value=-math.inf)

        step = last_block - block
        starts = (step == 0) | ((step + 4 * warpgroup) % 8 == 0)
        overflows = in_any_row_of_warp(weigh(peak, reference).isinf())
        searches = (step >= 0) & (starts | (searches_left > 0) | overflows)
        outgrows = searches & (peak > reference + 3)
        has_risen = in_any_row_of_warp(outgrows & reference.isfinite())
        moved = torch.where(starts | outgrows, torch.maximum(peak, highest - 30), reference)
        factor = (reference - moved).exp2().nan_to_num()
        reference, highest = moved, torch.maximum(highest, moved)
        searches_left = torch.where(has_risen, 3, (searches_left - searches.float()).clamp(min=0))
        lacks_offset = searches & in_any_row_of_warp(reference.abs() > 1024)
        searches_left = torch.maximum(searches_left, lacks_offset)

        p = weigh(s, reference[:, :, first_row:, None])
        o, total = o * factor[..., None], total * factor
        o[:, :, first_row:] += p @ v[:, :, keys]
        total[:, :, first_row:] += p.sum(3)
    return o / total[..., None]


def _places(
    length: int, group: int, block_keys: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """For each row: a number for its warp, its warpgroup, and the last block that its tile sees."""

    def tiles(heads: int) -> int:
        return math.ceil(group / heads) * math.ceil(length / (TILE_ROWS // heads))

    # The heads that share a tile, as in src/families/tiles.cpp.
    whole, even = min(group, TILE_ROWS), math.gcd(group, TILE_ROWS)
    heads = even if 20 * tiles(even) < 19 * tiles(whole) else whole
    queries = TILE_ROWS // heads
    row = torch.arange(length * group, device=device)
    query, head = row // group, row % group
    in_tile = query % queries * heads + head % heads
    tile = query // queries * group + head // heads
    last_query = ((query // queries + 1) * queries).clamp(max=length) - 1
    warp = (tile * TILE_ROWS + in_tile) // WARP_ROWS
    return warp, in_tile // WARPGROUP_ROWS, last_query // block_keys
