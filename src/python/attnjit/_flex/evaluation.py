"""Works out expressions with torch, for whole tensors of indices at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence

import torch

from attnjit._flex.expression import FUNCTIONS, Node, in_order

_DTYPES = {"bool": torch.bool, "int": torch.int64, "float": torch.float32}
_OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{op: getattr(torch, op) for op in (*FUNCTIONS, "round", "abs", "neg", "where")},
    **{op: getattr(torch, op) for op in ("add", "sub", "mul", "div", "lt", "le", "eq")},
    **{op: getattr(torch, f"bitwise_{op}") for op in ("and", "or", "xor", "not")},
    **{"min": torch.minimum, "max": torch.maximum, "shl": operator.lshift, "shr": operator.rshift},
    "floordiv": lambda a, b: a // torch.where(b == 0, 1, b),
    "mod": lambda a, b: a % torch.where(b == 0, 1, b),
}


def evaluate(
    root: Node, indices: Mapping[str, torch.Tensor], inputs: Sequence[torch.Tensor]
) -> torch.Tensor:
    """The indices broadcast against each other."""
    device = next(iter(indices.values())).device
    nodes = in_order([root])
    last_use = {arg: x for x in nodes for arg in x.args}
    values: dict[Node, torch.Tensor] = {}
    for x in nodes:
        args, dtype = [values[arg] for arg in x.args], _DTYPES[x.kind]
        if x.op == "name":
            values[x] = indices[x.value]
        elif x.op == "constant":
            values[x] = torch.full((1,), x.value, dtype=dtype, device=device)
        elif x.op == "read":
            values[x] = gather(inputs[x.value[0]], args).to(dtype)
        elif x.op in ("cast", "wrap"):
            values[x] = args[0].to(getattr(torch, x.value) if x.value else dtype).to(dtype)
        else:
            values[x] = _OPERATIONS[x.op](*args)
        for arg in set(x.args):
            if last_use[arg] is x:
                del values[arg]
    return values[root]


def gather(tensor: torch.Tensor, indices: Sequence[torch.Tensor]) -> torch.Tensor:
    """As in the kernels, an index outside its axis reads the last element."""
    if not indices:
        return tensor[None]
    pairs = zip(indices, tensor.shape, strict=False)
    return tensor[tuple(torch.where((x < -size) | (x >= size), -1, x) for x, size in pairs)]


def along(axis: int, extent: int, device: torch.device | str) -> torch.Tensor:
    """The indices of one axis of [batch, heads, length]."""
    return torch.arange(extent, device=device).view([-1 if i == axis else 1 for i in range(3)])
