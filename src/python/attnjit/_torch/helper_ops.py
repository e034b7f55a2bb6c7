"""The operators of the functions beside attention."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import torch

from attnjit import _convert, _helpers, _merge
from attnjit._call import Call
from attnjit._fields import APPEND_WRITTEN, SHAPES_MASK, AppendArgs, ConvertArgs
from attnjit._launch import Results
from attnjit._options import settle
from attnjit._tensors import no_gradient
from attnjit._torch import outlines
from attnjit._torch.operator import InPlaceOperator, Operator, require_known
from attnjit._torch.packing import flatten, label, tensors_in


def append_kv(call: Call) -> None:
    APPEND_KV(_constants(call))


def merge_states(call: Call) -> Results:
    if call["out"] is None and call["lse"] is None:
        out, lse = MERGE_STATES(_constants(call))
        return {"out": out, "lse": lse}
    results = _merge.new_results(call)
    MERGE_STATES_INTO(_constants({**call, **results}))
    return results


def convert(call: Call) -> list[torch.Tensor]:
    if call.get("output") is None:
        return CONVERT(_constants(call))
    results = _convert.new_results(call)
    CONVERT_INTO(_constants({**call, **results}))
    return list(results.values())


def derive_block_mask(call: Call) -> torch.Tensor:
    if call.get("block_mask") is None and call.get("fault") is None:
        return DERIVE_BLOCK_MASK(_constants(call))[0]
    blocks: torch.Tensor = _new_block_mask(call)["block_mask"]
    DERIVE_BLOCK_MASK_INTO(_constants({**call, "block_mask": blocks}))
    return blocks


def _constants(call: Call) -> Call:
    flat = flatten(call)
    for name, tensor in tensors_in(flat).items():
        if tensor.requires_grad and torch.is_grad_enabled():
            raise no_gradient(label(name))
    return flat


def _given(*names: str) -> Callable[[Call], list[str]]:
    return lambda call: [name for name in names if name in call]


def _converted(call: Call) -> list[str]:
    return ["output", "output_descale"] if call.get("derive_descale") else ["output"]


def _new_block_mask(call: Call) -> Results:
    """The library gives its shape, but only from plain numbers."""
    if call.get("block_mask") is not None:
        return {"block_mask": call["block_mask"]}
    flat = flatten(call)
    sizes = [size for tensor in tensors_in(flat).values() for size in tensor.shape]
    is_symbolic = any(isinstance(number, torch.SymInt) for number in (*sizes, *flat.values()))
    shape: tuple[int | torch.SymInt, ...]
    if is_symbolic or any(tensor.dim() == 0 for tensor in tensors_in(flat).values()):
        shape = tuple(torch.library.get_ctx().new_dynamic_size() for _ in range(4))
    else:
        settle(call)
        shape = _helpers.block_mask_shape(outlines.Outlines(), call)
    return {"block_mask": call["q"].new_empty(shape, dtype=torch.uint8)}


def _taking(keywords: Container[str], run: Callable[[Call], Any]) -> Callable[[Call], Any]:
    def run_known(call: Call) -> Any:
        require_known(call, keywords)
        return run(call)

    return run_known


_append = _taking([field[0] for field in AppendArgs._fields_], _helpers.run_append)
_join = _taking(("outs", "lses", "out", "lse"), _merge.run)
_cast = _taking(
    [*(field[0] for field in ConvertArgs._fields_), "dtype", "return_amax"], _convert.run
)
_derive = _taking(("q", "k", *SHAPES_MASK), _helpers.run_derive)

APPEND_KV = InPlaceOperator("append_kv", _append, _given(*APPEND_WRITTEN))
MERGE_STATES = Operator("merge_states", _join, _merge.new_results)
MERGE_STATES_INTO = InPlaceOperator("merge_states_into", _join, _given("out", "lse"))
CONVERT = Operator("convert", _cast, _convert.new_results)
CONVERT_INTO = InPlaceOperator("convert_into", _cast, _converted)
DERIVE_BLOCK_MASK = Operator("derive_block_mask", _derive, _new_block_mask)
DERIVE_BLOCK_MASK_INTO = InPlaceOperator(
    "derive_block_mask_into", _derive, _given("block_mask", "fault")
)
