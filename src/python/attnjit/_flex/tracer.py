"""Runs a mod once, on symbols, and keeps what it computes."""

from __future__ import annotations

import functools
import itertools
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from attnjit._abi import Error
from attnjit._flex.expression import INDICES, Node, cast, constant, name, node
from attnjit._flex.symbols import USE_WHERE, Algebra, Symbols, Untraceable, dtype_name, kind_of
from attnjit._flex.trace import Step, Trace, Value

_LIBRARIES = (functools.__file__, *(str(Path(x).parent) + "/" for x in (torch.__file__, __file__)))
_TO_PYTHON = ("__bool__", "__float__", "__index__", "__int__", "item", "numpy", "tolist")
_IN_PLACE = ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ifloordiv__", "__imod__")


def trace(
    mod: Callable[..., Any], role: str, captured: Sequence[torch.Tensor]
) -> tuple[Trace, list[torch.Tensor]]:
    """`role` is "score_mod" or "mask_mod". It also returns `captured`, with any others it met."""
    tracer = _Tracer(captured)
    # A new thread has none of the caller's modes, hooks and transforms.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(tracer.run, mod, role).result(), tracer.captured


def outline(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """What a mod sees in place of the tensor. No mode or transform of the caller's sees it."""
    extents, learns = [int(extent) for extent in shape], tensor.requires_grad
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        return torch.empty(extents, dtype=tensor.dtype, device="meta", requires_grad=learns)


class _Tracer(TorchFunctionMode):
    """Sees the mod's use of ordinary tensors, above autograd. Each read of one is a new leaf."""

    def __init__(self, captured: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.captured = list(captured)
        self._algebra = Algebra(self._lift_below_autograd)
        self._values: dict[int, tuple[torch.Tensor, Value]] = {}  # By the id of the tensor.
        self._steps: list[Step] = []
        self._learned: set[Node] = set()
        self._inputs: dict[Value, int] = {}
        self._parts: dict[int, tuple[Symbols, torch.Tensor, list[Node | range]]] = {}
        for place, tensor in enumerate(captured):
            self._values[id(tensor)] = tensor, Value(place)

    def run(self, mod: Callable[..., Any], role: str) -> Trace:
        index, number = torch.zeros((), dtype=torch.int64), torch.zeros(())
        indices = [self._algebra.symbols([name(axis)], index) for axis in INDICES]
        score = self._algebra.symbols([name("score")], number).requires_grad_()
        try:
            arguments = [score.clone(), *indices] if role == "score_mod" else indices
            with self:
                returned = mod(*arguments)
            result = self._checked(returned, role)
            root = cast(result.nodes()[0], "float" if role == "score_mod" else "bool")
        except Untraceable as error:
            raise Error(*_refusal(error, mod, role)) from None
        found = Trace(root, learned=self._learned)
        if role == "score_mod":
            try:
                found.slope, found.slopes = self._differentiate(result, score)
            except Untraceable as error:
                error.what = f"has a derivative that {error.what}"
                found.no_derivative = _refusal(error, mod, role)
        self._keep_values(found)
        return found

    def __torch_function__(
        self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        called = getattr(func, "__name__", "").partition(".")[0]
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if called in _TO_PYTHON:
            verb = "branches on a tensor" if called == "__bool__" else f"calls {called}"
            raise Untraceable(verb, USE_WHERE)
        is_plain = not any(isinstance(x, Symbols) for x in tensors)
        changes = called in _IN_PLACE or (called.endswith("_") and not called.endswith("__"))
        if changes and tensors and not isinstance(tensors[0], Symbols):
            raise Untraceable(f"changes a captured tensor by {called}", "leave it as it is")
        if called in ("__getitem__", "index"):
            index = args[1] if isinstance(args[1], (tuple, list)) else (args[1],)
            ends = [end for x in index if isinstance(x, slice) for end in (x.start, x.stop, x.step)]
            if any(map(torch.is_tensor, ends)):
                raise Untraceable("slices by a tensor", "index each element by itself")
            if any(isinstance(x, torch.Tensor) and x.dim() == 0 for x in index) or not is_plain:
                return self._index(args[0], list(index))
        if called in ("to", "type_as", "cuda", "cpu"):  # Only the change of dtype counts.
            dtypes = (getattr(x, "dtype", x) for x in tree_leaves((args[1:], kwargs, args[0])))
            args, kwargs = (args[0], next(x for x in dtypes if isinstance(x, torch.dtype))), {}
            func, is_plain = torch.Tensor.to, not isinstance(args[0], Symbols)
        if is_plain:
            return self._record(func, called, args, kwargs, has_tensors=bool(tensors))
        args, kwargs = tree_map_only(torch.Tensor, self._lift, (args, kwargs))
        return func(*args, **kwargs)

    def _record(
        self,
        func: Any,
        called: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        has_tensors: bool,
    ) -> Any:
        """The mod goes on with an outline of the result."""
        if "rand" in called or called in ("normal", "bernoulli", "multinomial", "dropout"):
            raise Untraceable(f"calls {called}", "draw random numbers outside it, and read them")
        kwargs = {key: value for key, value in kwargs.items() if key != "device"}
        arguments = tree_map_only(torch.Tensor, self._value, (args, kwargs))
        args, kwargs = tree_map_only(torch.Tensor, _as_outline, (args, kwargs))
        try:
            returned = func(*args, **kwargs)
        except (NotImplementedError, RuntimeError) as error:
            raise Untraceable(f"calls {called}", f"call it beforehand ({error})") from None
        if isinstance(returned, torch.Tensor) and not has_tensors:
            if returned.dim() == 0:
                return self._constants(returned)
            returned = returned.to("meta")
        for which, result in enumerate(tree_leaves(returned)):
            if isinstance(result, torch.Tensor) and id(result) not in self._values:
                self._values[id(result)] = result, Value(~len(self._steps))
                self._steps.append(Step(func, arguments, which, is_factory=not has_tensors))
        return torch.device("cpu") if isinstance(returned, torch.device) else returned

    def _value(self, tensor: torch.Tensor) -> Value:
        if id(tensor) not in self._values:
            self._values[id(tensor)] = tensor, Value(len(self.captured))
            self.captured.append(tensor)
        return self._values[id(tensor)][1]

    def _keep_values(self, found: Trace) -> None:
        found.inputs = [value.place for value in self._inputs]
        needed = set(found.inputs)
        for count, step in reversed(list(enumerate(self._steps))):
            if ~count in needed:
                needed |= {x.place for x in tree_leaves(step.arguments) if isinstance(x, Value)}
        found.captured = [place for place in needed if place >= 0]
        found.steps = {~count: step for count, step in enumerate(self._steps) if ~count in needed}

    def _lift(self, tensor: torch.Tensor) -> Symbols:
        if isinstance(tensor, Symbols):
            return tensor
        return self._part(tensor, [range(extent) for extent in tensor.shape])

    def _lift_below_autograd(self, tensor: torch.Tensor) -> Symbols:
        """Here a tensor that the mod has not captured is one that torch has just made."""
        if isinstance(tensor, Symbols) or id(tensor) in self._values or not tensor.is_cpu:
            return self._lift(tensor)
        return self._constants(tensor)

    def _constants(self, tensor: torch.Tensor) -> Symbols:
        return self._algebra.symbols([constant(x) for x in tensor.flatten().tolist()], tensor)

    def _part(self, tensor: torch.Tensor, axes: list[Node | range]) -> Symbols:
        """The elements at these indices. They are not listed until an operator needs them."""

        def find_nodes() -> list[Node]:
            place = self._inputs.setdefault(self._value(tensor), len(self._inputs))
            value, kind = (place, dtype_name(tensor.dtype)), kind_of(tensor.dtype)
            each = ([x] if isinstance(x, Node) else map(constant, x) for x in axes)
            nodes = [node("read", kind, *at, value=value) for at in itertools.product(*each)]
            self._learned.update(nodes if tensor.requires_grad else [])
            return nodes

        shape = [len(axis) for axis in axes if isinstance(axis, range)]
        part = Symbols(self._algebra, shape, tensor.dtype, find_nodes)
        part.requires_grad_(tensor.requires_grad and torch.is_grad_enabled())
        self._parts[id(part)] = part, tensor, axes
        return part if shape else part.clone()  # type: ignore[return-value]

    def _index(self, tensor: torch.Tensor, index: list[Any]) -> torch.Tensor:
        index = [self._lift(x) if isinstance(x, torch.Tensor) else x for x in index]
        for x in index:
            if isinstance(x, Symbols) and (x.dim() > 0 or kind_of(x.dtype) != "int"):
                raise Untraceable(f"indexes by {x}", "index each axis by one integer")
        whole = self._lift(tensor)
        is_part = id(whole) in self._parts and whole._version == 0
        if not is_part or not all(isinstance(x, (Symbols, int, slice)) or x is ... for x in index):
            return _select(whole, index)
        _, source, axes = self._parts[id(whole)]
        axes = list(axes)
        free = [place for place, axis in enumerate(axes) if isinstance(axis, range)]
        for place, x in zip(free, _without_ellipsis(index, len(free)), strict=False):
            span: Any = axes[place]
            if isinstance(x, slice):
                axes[place] = span[x]
            elif isinstance(x, int):
                axes[place] = constant(span[x])
            elif span == range(source.shape[place]):
                axes[place] = x.nodes()[0]
            else:
                at = span.start + span.step * torch.where(x < 0, x.long() + len(span), x)
                axes[place] = at.nodes()[0]
        return self._part(source, axes)

    def _checked(self, returned: Any, role: str) -> Symbols:
        if isinstance(returned, (int, float)):
            returned = self._constants(torch.tensor(returned))
        remedy = "return one number" if role == "score_mod" else "return one bool"
        if not isinstance(returned, torch.Tensor):
            raise Untraceable(f"returns {type(returned).__name__}", remedy)
        result = self._lift(returned)
        if result.numel() != 1 or (role == "mask_mod" and result.dtype != torch.bool):
            raise Untraceable(f"returns {result.dtype} of shape {list(result.shape)}", remedy)
        return result

    def _differentiate(self, result: Symbols, score: torch.Tensor) -> tuple[Node, dict[Node, Node]]:
        if not result.requires_grad:
            return constant(0.0), {}
        _require_own_leaves(result)
        leaves = [part for part, _, _ in self._parts.values() if part.requires_grad]
        try:
            slope, *others = torch.autograd.grad(
                result, [score, *leaves], torch.ones_like(result), allow_unused=True
            )
        except RuntimeError as error:
            raise Untraceable(f"torch cannot find ({error})", "detach that part") from None
        slopes: dict[Node, Node] = {}
        for leaf, gradient in zip(leaves, others, strict=True):
            if gradient is not None:
                terms = self._lift_below_autograd(gradient).nodes()
                for read, term in zip(leaf.nodes(), terms, strict=True):
                    slopes[read] = node("add", "float", slopes.get(read, constant(0.0)), term)
        slope = torch.zeros(()) if slope is None else slope
        return self._lift_below_autograd(slope).nodes()[0], slopes


def _as_outline(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor if tensor.is_meta and type(tensor) is torch.Tensor else outline(tensor, tensor.shape)
    )


def _without_ellipsis(index: list[Any], rank: int) -> list[Any]:
    given = sum(x is not ... and x is not None for x in index)
    if given > rank:
        raise IndexError(f"too many indices for a tensor of {rank} axes")
    return [y for x in index for y in ([slice(None)] * (rank - given) if x is ... else [x])]


def _select(vector: torch.Tensor, index: list[Any]) -> torch.Tensor:
    """Indexes what the mod has computed, by comparing each symbolic index with every place."""
    index = _without_ellipsis(index, vector.dim())
    vector = vector[tuple(slice(None) if isinstance(x, Symbols) else x for x in index)]
    kept = [x for x in index if not isinstance(x, int)]
    for axis, x in reversed(list(enumerate(kept))):
        if isinstance(x, Symbols):
            choices, at = vector.unbind(axis), x.long() % vector.shape[axis]
            vector = choices[0]
            for place, choice in enumerate(choices[1:], 1):
                vector = torch.where(at == place, choice, vector)
    return vector


def _require_own_leaves(result: Symbols) -> None:
    """An autograd.Function takes its arguments unseen, so their gradients would be lost."""
    seen, stack = set(), [result.grad_fn]
    while stack:
        step: Any = stack.pop()
        if step is not None and step not in seen:
            seen.add(step)
            stack += [following for following, _ in step.next_functions]
            if not isinstance(getattr(step, "variable", result), Symbols):
                what = "runs through an autograd.Function into a captured tensor"
                raise Untraceable(what, "pass it an element, read by the mod's indices")


def _refusal(error: Untraceable, mod: Any, role: str) -> tuple[str, str, str, str]:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    if line := getattr(mod, "current_line", None):
        where = f", at {line}"
    elif own:
        where = f", at {own[-1].filename}:{own[-1].lineno}, in `{own[-1].line}`"
    elif code := getattr(mod, "__code__", None):
        where = f", at {code.co_filename}:{code.co_firstlineno}"
    else:
        where = ""
    return "unsupported", role, f"a function that {error.what}{where}", error.remedy
