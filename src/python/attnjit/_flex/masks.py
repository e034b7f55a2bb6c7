"""Turns a BlockMask into keywords, and keeps them for as long as it is unchanged."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from attnjit import _gpu
from attnjit._call import Call
from attnjit._flex.documents import Documents
from attnjit._flex.expression import Node
from attnjit._flex.intervals import recognise
from attnjit._flex.programs import MOST_INPUTS, Program, add_program
from attnjit._flex.survey import FINE_QUERIES, FULL, PARTIAL, Survey

# With fewer queries, as in decode, a call is shorter than a survey and seldom has its mask again.
LEAST_SURVEYED_QUERIES = 128
_MOST_FORMS = 8  # Of one BlockMask.

# By the address of a BlockMask's indices, since a backward pass may get another view of them.
_forms: dict[int, dict[Hashable, Any]] = {}


class Mask(NamedTuple):
    # A BlockMask's counts and indices of partial blocks, then those of its full ones if it has any.
    lists: Sequence[torch.Tensor]
    size: tuple[int, int]
    expression: Node
    captured: Sequence[torch.Tensor]
    inputs: Callable[[], Sequence[torch.Tensor]]  # They follow from the captured tensors.
    identity: Hashable  # Of the expression, and of how they follow.


class _Form(NamedTuple):
    keywords: Call
    needs_mod: bool = False
    documents: Documents | None = None


def add_mask(call: Call, mask: Mask, may_keep: bool) -> Documents | None:
    """If the mask is one of documents, the call must still be folded by what this returns."""
    tensors = *mask.lists, *mask.captured
    # Nothing counts the changes of a tensor that was made in inference mode.
    if may_keep and not any(map(torch.Tensor.is_inference, tensors)):
        form = _kept_form(call, mask, tensors)
    else:
        form = _blockwise(mask, _cells(mask, call["q"].shape[2], call["k"].shape[2]))
    call.update(form.keywords)
    if form.needs_mod:
        room = MOST_INPUTS - len(call.get("mod_inputs", ()))
        add_program(call, Program("mask_mod", mask.expression), mask.inputs(), room)
    return form.documents


def _kept_form(call: Call, mask: Mask, tensors: Sequence[torch.Tensor]) -> _Form:
    q, indices = call["q"], mask.lists[1]
    batch, heads, q_len, _ = q.shape
    extents = batch, heads, q_len, call["k"].shape[2]
    has_alibi = "alibi_slopes" in call
    by_index = has_alibi or "score_mod" in call or "bias" in call
    folding = None if by_index else Documents.folding(call)
    key = mask.identity, mask.size, extents, has_alibi, folding, _gpu.stream(q.get_device())
    stamps = [(x.data_ptr(), x._version, x.shape, x.stride()) for x in tensors]
    address = indices.data_ptr()
    forms = _forms.get(address)
    if forms is None:
        forms = _forms[address] = {}
        weakref.finalize(indices, _forms.pop, address, None)
    kept: tuple[Any, Any, _Form] | None = forms.get(key)
    if kept and kept[0] == stamps and not any(map(StorageWeakRef.expired, kept[1])):
        return kept[2]
    with torch.inference_mode(False), torch.no_grad():
        form = _best_form(mask, extents, has_alibi, folding)
    if len(forms) >= _MOST_FORMS:
        forms.clear()
    # While a storage lives, no other has its address.
    forms[key] = stamps, [StorageWeakRef(x.untyped_storage()) for x in tensors], form
    return form


def _best_form(
    mask: Mask, extents: tuple[int, int, int, int], has_alibi: bool, folding: str | None
) -> _Form:
    batch, _, q_len, kv_len = extents
    cells = _cells(mask, q_len, kv_len)
    if q_len < LEAST_SURVEYED_QUERIES or 0 in extents:
        return _blockwise(mask, cells)
    # A block may be far longer than the sequence, or hold no whole number of words.
    queries, keys = min(mask.size[0], q_len), min(mask.size[1], -(-kv_len // 32) * 32)
    if keys % 32 != 0 or queries * keys > 2**24:
        return _blockwise(mask, cells)
    survey = Survey(cells, (queries, keys), mask.expression, mask.inputs(), extents)
    rows = survey.rows()
    if rows and (intervals := recognise(rows, kv_len, has_alibi)):
        if intervals.prefix:
            # As a range it takes the causal kernel's tiles, which saves a quarter of the time.
            ranges = cells.new_tensor([[[0, intervals.prefix]]], dtype=torch.int32)
            return _Form({**intervals.keywords, "bidirectional_ranges": ranges})
        if intervals.starts is None:
            return _Form(intervals.keywords)
        if documents := Documents.of(intervals.starts, folding, batch, q_len, cells.device):
            return _Form(intervals.keywords, documents=documents)
    cells = survey.cells
    if queries == mask.size[0] and (finer := survey.finer_cells()) is not None:
        cells, mask = finer, mask._replace(size=(FINE_QUERIES, mask.size[1]))
    form = _blockwise(mask, cells)
    if not (form.needs_mod and (cells == PARTIAL).any()):
        return _Form(form.keywords)
    packed = survey.packed()
    return form if packed is None else _Form({**form.keywords, "packed_mask": packed})


def _blockwise(mask: Mask, cells: torch.Tensor) -> _Form:
    return _Form({"block_mask": cells, "block_mask_size": mask.size}, not mask.expression.equals(1))


def _cells(mask: Mask, q_len: int, kv_len: int) -> torch.Tensor:
    """Our `block_mask`: a cell for each block."""
    rows, columns = (
        -(-length // size) for length, size in zip((q_len, kv_len), mask.size, strict=True)
    )
    lists = mask.lists
    shape = torch.broadcast_shapes((1, 1, 1), *(counts.shape for counts in lists[::2]))
    cells = lists[0].new_zeros((*shape, columns + 1), dtype=torch.uint8)
    for kind, counts, indices in zip((PARTIAL, FULL), lists[::2], lists[1::2], strict=False):
        is_listed = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
        at = torch.where(is_listed, indices, columns).clamp(0, columns).long()
        cells.scatter_(3, at.expand(*shape, -1), kind)
    return cells[:, :, :rows, :columns]
