"""The operators under torch.vmap: one call with a larger batch where that is right, else a loop."""

from __future__ import annotations

from typing import Any

import torch

from attnjit._abi import Error
from attnjit._torch import axes
from attnjit._torch.operator import LIBRARY, Operator
from attnjit._torch.packing import Flat, label, tensors_in


def register(operator: Operator) -> None:
    def rule(info: Any, in_dims: tuple[Any, ...], *args: Any) -> tuple[Any, int | None]:
        flat = operator.unpack(args)
        dims = operator.unpack((*in_dims[:-4], *args[-4:]))  # Only tensors are mapped.
        mapped = {
            name: tensor.movedim(dims[name], 0)
            for name, tensor in tensors_in(flat).items()
            if dims[name] is not None
        }
        results = _map(operator, flat, mapped, info.batch_size)
        return (results, 0) if results else (None, None)

    torch.library.register_vmap(operator.overload, rule, lib=LIBRARY)


def register_for_batched_gradients(operator: Operator) -> None:
    """`is_grads_batched`, and with it vectorised Jacobians, run under torch's earlier vmap."""

    def rule(*args: Any) -> list[torch.Tensor]:
        flat, level = operator.unpack(args), 1
        mapped = {
            name: torch._remove_batch_dim(tensor, level, 1, 0)
            for name, tensor in tensors_in(flat).items()
            if torch._C._functorch.is_legacy_batchedtensor(tensor)
        }
        results = _map(operator, flat, mapped, len(next(iter(mapped.values()))))
        return [torch._add_batch_dim(result, 0, level) for result in results]

    LIBRARY.impl(operator.name, rule, "Batched")


def _map(operator: Operator, flat: Flat, mapped: Flat, count: int) -> list[torch.Tensor]:
    """The tensors of `mapped`, and the results, have the mapped axis first."""
    written = operator.written(flat)
    for name in written:
        if name not in mapped and name not in ("fault", "workspace"):
            remedy = "each call writes it, so map it; a new result is mapped if the first tensor is"
            raise Error("invalid_argument", label(name), "not mapped by vmap", remedy)
    one = flat | {name: tensor.new_empty(tensor.shape[1:]) for name, tensor in mapped.items()}
    outlines = operator.outlines(one)
    if not written and (batch := _batch_to_join(one, mapped, outlines)):
        joined = {
            name: _joined(name, mapped.get(name, tensor), name in mapped, count, batch)
            for name, tensor in tensors_in(one).items()
            if name in mapped or name in outlines or not _is_shared(name, tensor)
        }
        return [result.unflatten(0, (count, batch)) for result in operator(flat | joined)]
    calls = [operator(flat | {name: t[i] for name, t in mapped.items()}) for i in range(count)]
    return [torch.stack(parts) for parts in zip(*calls, strict=True)]


def _batch_to_join(one: Flat, mapped: Flat, outlines: Flat) -> int:
    """The batch of one call if the calls can join theirs, and else 0."""
    rows = axes.leader(one)
    # What dropout keeps depends on a sequence's place in the batch.
    if rows is None or one.get("dropout_p") or not axes.splits("batch", one, outlines):
        return 0
    apart = {name: one[name] for name in mapped} | outlines
    if any(axes.axis_of("batch", name, tensor.dim()) is None for name, tensor in apart.items()):
        return 0
    batch = rows.shape[0]
    return batch if all(result.shape[0] == batch for result in outlines.values()) else 0


def _is_shared(name: str, tensor: torch.Tensor) -> bool:
    has_batch = axes.axis_of("batch", name, tensor.dim()) is not None
    return not has_batch or (name in axes.BROADCAST and tensor.shape[0] == 1)


def _joined(name: str, tensor: torch.Tensor, is_mapped: bool, count: int, batch: int) -> Any:
    own_batch, *rest = tensor.shape[1:] if is_mapped else tensor.shape
    is_broadcast = name in axes.BROADCAST and own_batch == 1
    return tensor.expand(count, batch if is_broadcast else own_batch, *rest).flatten(0, 1)
