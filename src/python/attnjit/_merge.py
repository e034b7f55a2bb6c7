"""Joins the results of attention over different keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from attnjit._abi import Error
from attnjit._fields import MergeArgs, State
from attnjit._tensors import require_torch

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch

    from attnjit._call import Call
    from attnjit._launch import Results


def merge_states(
    outs: Sequence[torch.Tensor],
    lses: Sequence[torch.Tensor],
    *,
    out: torch.Tensor | None = None,
    lse: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Merges results over different keys into (out, lse), which may be those of one part."""
    from attnjit._torch import helper_ops, tracing

    _require_list("outs", outs)
    _require_list("lses", lses)
    parts = {f"outs[{index}]": tensor for index, tensor in enumerate(outs)}
    parts.update({f"lses[{index}]": tensor for index, tensor in enumerate(lses)})
    require_torch(**parts)
    if len(lses) != len(outs):
        remedy = f"pass one for each of the {len(outs)} outs"
        raise Error("invalid_argument", "lses", f"{len(lses)} long", remedy)
    call = {"outs": tuple(outs), "lses": tuple(lses), "out": out, "lse": lse}
    is_traced = tracing.is_traced(outs[0], {**parts, "out": out, "lse": lse})
    merged = helper_ops.merge_states(call) if is_traced else run(call)
    return merged["out"], merged["lse"]


def new_results(call: Call) -> Results:
    """They have the form of the first part."""
    firsts = {"out": call["outs"][0], "lse": call["lses"][0]}
    return {
        name: first.new_empty(size=first.shape) if call.get(name) is None else call[name]
        for name, first in firsts.items()
    }


def run(call: Call) -> Results:
    from attnjit._torch import launch

    out, lse = call.get("out"), call.get("lse")
    parts = (State * len(call["outs"]))()
    for field in ("out", "lse"):
        for index, tensor in enumerate(call[f"{field}s"]):
            launch.fill_constants(parts[index], {field: tensor}, **{field: f"{field}s[{index}]"})
    merged = new_results(call)
    args = MergeArgs(parts=parts, part_count=len(parts))
    stream = launch.fill_constants(args.merged, merged)
    try:
        launch.run_writing("attnjit_merge_states", args, stream, (out, lse))
    except Error as error:
        # A result that is made here has the form of the first part, which is then to blame.
        field = error.field.replace("merged.out", "outs[0]" if out is None else "out")
        field = field.replace("merged.lse", "lses[0]" if lse is None else "lse")
        field = re.sub(r"parts(\[\d+\])\.(out|lse)", r"\2s\1", field).replace("part_count", "outs")
        raise Error(error.code, field, error.value, error.remedy) from None
    return merged


def _require_list(name: str, tensors: Sequence[torch.Tensor]) -> None:
    if not hasattr(tensors, "__len__") or isinstance(tensors, (Mapping, set)):
        raise Error("invalid_argument", name, type(tensors).__name__, "pass a list of tensors")
    if len(tensors) == 0:
        raise Error("invalid_argument", name, "empty", "pass at least one tensor")
