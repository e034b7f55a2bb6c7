"""The operators on DTensors: each rank runs the call on its own sequences or heads."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from attnjit._torch import axes
from attnjit._torch.operator import LIBRARY, Operator
from attnjit._torch.packing import Flat, tensors_in

Plan = list[axes.Kind | None]  # What each axis of the mesh splits.


def register(operator: Operator) -> None:
    def rule(_class: type, _op: Any, _types: Any, args: tuple[Any, ...], _kwargs: Any) -> Any:
        with torch.no_grad():
            return _run(operator, operator.unpack(args)) or None

    torch.library.register_torch_dispatch(operator.overload, DTensor, rule, lib=LIBRARY)


def _run(operator: Operator, flat: Flat) -> list[torch.Tensor]:
    """A plain tensor counts as replicated."""
    given = tensors_in(flat)
    mesh = next(tensor.device_mesh for tensor in given.values() if isinstance(tensor, DTensor))
    outlines = operator.outlines(flat)
    plan = _plan(flat, outlines, mesh)
    placed = {
        name: _as_dtensor(tensor, mesh).redistribute(mesh, _placements(plan, name, tensor))
        for name, tensor in given.items()
    }
    local = flat | {name: tensor.to_local() for name, tensor in placed.items()}
    results = operator(local | _own_options(local, plan, mesh))

    for name in operator.written(flat):
        target = _as_dtensor(given[name], mesh)
        if target.placements != placed[name].placements:  # The call wrote a copy.
            target.to_local().copy_(placed[name].redistribute(mesh, target.placements).to_local())
    wrapped = []
    for (name, whole), part in zip(outlines.items(), results, strict=True):
        # A gradient has the name of its tensor. If the ranks share that, it is the sum of theirs.
        placements = _placements(plan, name, whole, shared=Partial() if name in given else None)
        result = DTensor.from_local(
            part, mesh, placements, shape=whole.shape, stride=whole.stride()
        )
        is_of_plain = name in given and not isinstance(given[name], DTensor)
        wrapped.append(result.full_tensor() if is_of_plain else result)
    return wrapped


def _as_dtensor(tensor: torch.Tensor, mesh: DeviceMesh) -> DTensor:
    if tensor.requires_grad:  # torch 2.11 would detach it in place, which a DTensor cannot do.
        tensor = tensor.detach()
    return tensor if isinstance(tensor, DTensor) else DTensor.from_local(tensor, mesh)


def _plan(flat: Flat, outlines: Flat, mesh: DeviceMesh) -> Plan:
    """Keeps the batch or the heads of the queries where they are, and moves the rest to them."""
    rows = axes.leader(flat)
    plan: Plan = []
    for placement in rows.placements if isinstance(rows, DTensor) else [Replicate()] * mesh.ndim:
        kinds: Plan = ["batch", "head"] if placement == Shard(0) else ["head", "batch"]
        fitting = (kind for kind in kinds if _fits([*plan, kind], flat, outlines, mesh))
        plan.append(None if placement.is_replicate() else next(fitting, None))
    return plan


def _fits(plan: Plan, flat: Flat, outlines: Flat, mesh: DeviceMesh) -> bool:
    """Whether the last step of the plan can follow the others."""
    kind, rows = plan[-1], axes.leader(flat)
    if kind is None or rows is None or not axes.splits(kind, flat, outlines):
        return False
    if kind == "batch":
        return rows.shape[0] > 1
    # Each rank needs whole groups of heads, or else the one head that all share.
    parts = math.prod(mesh.size(axis) for axis, step in enumerate(plan) if step == "head")
    heads = [_extent("head", name, tensor) for name, tensor in tensors_in(flat).items()]
    return rows.shape[-2] > 1 and all(count == 1 or count % parts == 0 for count in heads)


def _extent(kind: axes.Kind, name: str, tensor: torch.Tensor) -> int:
    axis = axes.axis_of(kind, name, tensor.dim())
    return 1 if axis is None else tensor.shape[axis]


def _placements(
    plan: Plan, name: str, tensor: torch.Tensor, shared: Placement | None = None
) -> list[Placement]:
    def placement(kind: axes.Kind) -> Placement:
        axis = axes.axis_of(kind, name, tensor.dim())
        return (shared or Replicate()) if axis is None or tensor.shape[axis] == 1 else Shard(axis)

    return [Replicate() if kind is None else placement(kind) for kind in plan]


def _own_options(local: Flat, plan: Plan, mesh: DeviceMesh) -> Flat:
    """Those that depend on which part of the call this rank has."""
    part = head_part = 0
    for axis, kind in enumerate(plan):
        if kind is not None:
            part = part * mesh.size(axis) + mesh.get_local_rank(axis)
        if kind == "head":
            head_part = head_part * mesh.size(axis) + mesh.get_local_rank(axis)
    own = {}
    if "dropout_seed" in local:  # Ranks that are seeded alike must not drop the same weights.
        own["dropout_seed"] = local["dropout_seed"] + part
    if local.get("alibi_heads"):
        own["alibi_first_head"] = (
            local.get("alibi_first_head", 0) + head_part * local["q"].shape[-2]
        )
    return own
