"""Finds the built-in mask, if any, that shows each query exactly the keys that a survey found."""

from __future__ import annotations

from typing import NamedTuple

import torch

from attnjit._call import Call
from attnjit._flex.survey import Rows

_LEAST_MEAN_DOCUMENT = 128  # Shorter ones leave most of their tiles empty.


class Intervals(NamedTuple):
    keywords: Call
    # Where documents start, counting through all of the survey's batch. Each is a sequence then.
    starts: torch.Tensor | None = None
    prefix: int = 0  # The first keys, which all queries see beside those of the keywords.


def recognise(rows: Rows, kv_len: int, keeps_positions: bool) -> Intervals | None:
    """With `keeps_positions` each query must stand at the key of its own index, as for ALiBi."""
    begin, end = rows
    query = torch.arange(begin.shape[1], device="cpu").expand_as(begin)
    start, stop = torch.zeros_like(begin), torch.full_like(end, kv_len)
    if (band := _band(rows, query, start, stop, keeps_positions)) is not None:
        return Intervals(band)
    prefix = int(end[0, 0])
    if _sees(rows, start, (query + 1).clamp(prefix, kv_len)):
        return Intervals({"causal": True, "offset": 0}, prefix=prefix)
    if begin.shape[1] != kv_len:
        return None

    # A document starts where no earlier query sees on, and no later one sees back.
    is_start = (end.cummax(1).values.roll(1, 1) <= query) | (query == 0)
    is_start &= begin.flip(1).cummin(1).values.flip(1) >= query
    start = torch.where(is_start, query, 0).cummax(1).values
    stop = torch.where(is_start.roll(-1, 1), query + 1, kv_len).flip(1).cummin(1).values.flip(1)
    if (band := _band(rows, query, start, stop, keeps_positions=True)) is None:
        return None
    chunk = int(stop[0, 0])
    if torch.equal(is_start, query % chunk == 0):
        return Intervals({**band, "attention_chunk": chunk})
    starts = torch.cat([is_start.flatten(), is_start[0, :1]]).nonzero()[:, 0]
    if (len(starts) - 1) * _LEAST_MEAN_DOCUMENT > query.numel():
        return None
    return Intervals({**band, "offset": None}, starts)


def _band(
    rows: Rows, query: torch.Tensor, start: torch.Tensor, stop: torch.Tensor, keeps_positions: bool
) -> Call | None:
    """The causal mask or the window that leaves these rows, of the keys start <= j < stop."""
    begin, end = rows
    sees = begin < end
    if not sees.any():
        return None
    left = right = None
    if not sees.all() or not torch.equal(begin, start):
        left = int((query - begin)[sees].max())
    if not sees.all() or not torch.equal(end, stop):
        right = int((end - 1 - query)[sees].max())
    start = start if left is None else start.maximum(query - left)
    stop = stop if right is None else stop.minimum(query + right + 1)
    if not _sees(rows, start, stop):
        return None
    offset = 0
    if not keeps_positions and right is not None and (left is None or min(left, right) < 0):
        offset = right
    elif not keeps_positions and left is not None and left < 0:
        offset = -left
    window = (
        None if left is None else left + offset,
        None if right is None else right - offset,
    )
    if any(side is not None and side < 0 for side in window):
        return None
    if window == (None, 0):
        return {"causal": True, "offset": offset}
    return {"window_size": tuple(-1 if side is None else side for side in window), "offset": offset}


def _sees(rows: Rows, begin: torch.Tensor, end: torch.Tensor) -> bool:
    is_same = (rows.begin == begin) & (rows.end == end)
    return bool(torch.where(rows.begin < rows.end, is_same, end <= begin).all())
