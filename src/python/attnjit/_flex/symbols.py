"""Tensors whose elements are expressions. ATen's operators on them build further expressions.

Working below autograd leaves type promotion, composite functions and derivatives to torch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from attnjit._flex.expression import RANGES, Kind, Node, cast, constant, node
from attnjit._flex.operations import POINTWISE, REDUCTIONS

MOST_ELEMENTS = 1024  # Each becomes code of its own.
USE_WHERE = "a mod's values are not known in Python; use torch's functions, torch.where, & and |"

_COMPOSITE = torch._C.DispatchKey.CompositeExplicitAutograd
_IMPLICIT = torch._C.DispatchKey.CompositeImplicitAutograd
_COPIES = ("_to_copy", "clone", "lift_fresh_copy")
_MOVES = ("stack", "cat", "flip", "_unsafe_view")
# Each gives a tensor of one number: this one, or its last argument.
_FILLS = {
    **dict.fromkeys(("zeros_like", "new_zeros", "zero", "empty_like", "new_empty"), 0),
    **dict.fromkeys(("ones_like", "new_ones"), 1),
    **dict.fromkeys(("full_like", "new_full", "fill", "copy")),
}


class Untraceable(Exception):
    """`what` completes "a function that ..."."""

    def __init__(self, what: str, remedy: str) -> None:
        super().__init__(what, remedy)
        self.what, self.remedy = what, remedy


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def kind_of(dtype: torch.dtype) -> Kind:
    if dtype.is_floating_point:
        return "float"
    if dtype != torch.bool and dtype_name(dtype) not in RANGES:
        raise Untraceable(f"uses {dtype}", "use floats, bools, signed integers or uint8")
    return "bool" if dtype == torch.bool else "int"


class Symbols(torch.Tensor):
    """It claims to be on the CPU, so that tracing touches no GPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    algebra: Algebra
    find_nodes: Callable[[], Sequence[Node]]

    @staticmethod
    def __new__(
        cls: type[Symbols],
        algebra: Algebra,
        shape: Sequence[int],
        dtype: torch.dtype,
        find_nodes: Callable[[], Sequence[Node]],
    ) -> Symbols:
        cpu = torch.device("cpu")
        self: Symbols = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=cpu)
        self.algebra, self.find_nodes = algebra, find_nodes
        return self

    @functools.cached_property
    def places(self) -> torch.Tensor:
        """Those of its elements among the algebra's nodes. Views work on these as they are."""
        if self.numel() > MOST_ELEMENTS:
            remedy = "index the tensor first, with [], down to a number or a short vector"
            raise Untraceable(f"computes with all of a tensor of shape {list(self.shape)}", remedy)
        return self.algebra.place(self.find_nodes(), self.shape)

    def nodes(self) -> list[Node]:
        return self.algebra.at(self.places)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Symbols({list(self.shape)}, {self.dtype})"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        algebra = next(x.algebra for x in leaves if isinstance(x, Symbols))
        with torch._C.DisableTorchFunction():  # The algebra's own tensors are none of the mod's.
            args, kwargs = tree_map_only(torch.Tensor, algebra.lift, (args, kwargs or {}))
            return algebra.run(func, args, kwargs)


class Algebra:
    """Runs operators on the symbols of one trace. `lift` makes symbols of any tensor."""

    def __init__(self, lift: Callable[[torch.Tensor], Symbols]) -> None:
        self.lift = lift
        self._nodes: list[Node] = []
        self._decomposing: list[Any] = []

    def place(self, nodes: Sequence[Node], shape: Sequence[int]) -> torch.Tensor:
        first = len(self._nodes)
        self._nodes += nodes
        return torch.arange(first, len(self._nodes)).view(tuple(shape))

    def at(self, places: torch.Tensor) -> list[Node]:
        return [self._nodes[place] for place in places.flatten().tolist()]

    def symbols(self, nodes: Sequence[Node], like: torch.Tensor) -> Symbols:
        """With the shape and dtype of `like`."""
        kind, dtype = kind_of(like.dtype), dtype_name(like.dtype)
        nodes = [cast(x, kind) for x in nodes]
        if kind == "int" and dtype != "int64":
            nodes = [node("wrap", kind, x, value=dtype) for x in nodes]
        return Symbols(self, like.shape, like.dtype, lambda: nodes)

    def run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name: str = func.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable(f"calls {name}", "draw random numbers outside it, and read them")
        # Autograd would have taken this apart, had it not come from a decomposition.
        if func.has_kernel_for_dispatch_key(_IMPLICIT) and name not in POINTWISE:
            return func._op_dk(_IMPLICIT, *args, **kwargs)
        if func.namespace != "aten":
            return self._decompose(func, args, kwargs)
        if name in ("_local_scalar_dense", "is_nonzero", "equal"):
            raise Untraceable("takes a tensor's value as a Python number", USE_WHERE)
        if func.is_view or name in _MOVES:
            return self._move(torch.reshape if name == "view" else func, args, kwargs)
        is_in_place = func._schema.is_mutable
        if is_in_place and not name.endswith("_"):
            raise Untraceable(f"calls {name} with out=", "use its result")
        if is_in_place:
            name = name.replace("__i", "__") if name.endswith("__") else name[:-1]

        nodes: Callable[[torch.Tensor], Sequence[Node]]
        if name in POINTWISE and "decimals" not in kwargs:
            nodes = functools.partial(self._map, POINTWISE[name], args, kwargs)
        elif name in _COPIES or name in _FILLS:
            source = args[0] if name in _COPIES else _FILLS[name]
            source = args[2 if name == "new_full" else 1] if source is None else source
            nodes = functools.partial(self._map, lambda x: x, [source], {})
        elif name in REDUCTIONS and (name not in ("min", "max") or len(args) == 1):
            nodes = functools.partial(self._reduce, REDUCTIONS[name], *args[:2])
        elif name == "dot":
            return (args[0] * args[1]).sum()
        else:
            return self._decompose(func, args, kwargs)

        ones, options = tree_map_only(Symbols, _ones_like, (args, kwargs))
        like = func(*ones, **{key: options[key] for key in options if key != "device"})
        result = self.symbols(nodes(like), like)
        if not is_in_place:
            return result
        args[0].places.copy_(result.places)
        return args[0]

    def _map(
        self,
        operation: Callable[..., Node],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        like: torch.Tensor,
    ) -> list[Node]:
        def elements(x: Any) -> list[Any]:
            if isinstance(x, Symbols):
                return self.at(x.places.expand(like.shape))
            return [constant(x) if isinstance(x, (int, float)) else x] * like.numel()

        columns = [elements(x) for x in (*args, *kwargs.values())]
        return [
            operation(*row[: len(args)], **dict(zip(kwargs, row[len(args) :], strict=True)))
            for row in zip(*columns, strict=True)
        ]

    def _reduce(self, join: Callable[..., Node], x: Symbols, *rest: Any) -> list[Node]:
        """`rest` is the axes, if they were given, and then a tensor like the result."""
        axes = rest[0] if len(rest) == 2 and x.dim() > 0 else None
        axes = [axes] if isinstance(axes, int) else list(axes or range(x.dim()))
        places = x.places.movedim(axes, list(range(-len(axes), 0)))
        rows = places.reshape(-1, math.prod(x.shape[axis] for axis in axes))
        return [functools.reduce(join, self.at(row)) for row in rows]

    def _move(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = [x for x in torch.utils._pytree.tree_leaves(args) if isinstance(x, Symbols)]
        dtype = functools.reduce(torch.promote_types, (x.dtype for x in given))
        if isinstance(args[-1], torch.dtype):
            raise Untraceable("views a tensor as another dtype", "convert it with .to()")

        def wrapped(places: torch.Tensor) -> Symbols:
            result = Symbols(self, places.shape, dtype, list)
            result.places = places
            return result

        args = tree_map_only(Symbols, lambda x: x.to(dtype).places, args)
        return tree_map_only(torch.Tensor, wrapped, func(*args, **kwargs))

    def _decompose(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A custom operator may be written in others, and so are most of torch's."""
        parts = decomposition_table.get(func) if func.namespace == "aten" else None
        if parts is None and func.has_kernel_for_dispatch_key(_COMPOSITE):
            parts = functools.partial(func._op_dk, _COMPOSITE)
        remedy = "write it in elementwise operations, or work it out beforehand and read the result"
        refusal = Untraceable(f"calls {func.overloadpacket}", remedy)
        if parts is None or func in self._decomposing:
            raise refusal
        self._decomposing.append(func)
        try:
            return parts(*args, **kwargs)
        except (Untraceable, RuntimeError) as error:
            raise refusal from error
        finally:
            self._decomposing.pop()


def _ones_like(x: Symbols) -> torch.Tensor:
    return torch.ones(x.shape, dtype=x.dtype)
