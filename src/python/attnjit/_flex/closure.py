"""Describes all that a function can see, so that a trace is used again only where it is right.

Two functions with equal descriptions compute the same from their tensors, if they are pure. Making
one takes microseconds, and tracing takes milliseconds.
"""

from __future__ import annotations

import abc
import dis
import enum
import functools
import itertools
import sys
import types
import typing
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import torch

_PLAIN = frozenset(
    (type(None), type(...), bool, int, str, bytes, range, torch.dtype, torch.device, torch.finfo)
)
# They hold no state that a mod could read.
_STATELESS = (
    enum.Enum,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    torch._ops.OpOverload,
    torch._ops.OpOverloadPacket,
)
_LIBRARIES = {"attnjit", "torch", *sys.stdlib_module_names} - {"os", "sys", "random", "time"}
_ANY_ATTRIBUTE = frozenset(("getattr", "vars", "attrgetter", "__dict__", "__getattribute__"))
_ANYTHING = frozenset(("globals", "eval", "exec", "import"))
# Torch calls these of a Module or of an autograd.Function.
_CALLED_BY_TORCH = ("forward", "backward", "setup_context", "_forward_hooks", "_forward_pre_hooks")
_MEMBERS = ("_parameters", "_buffers", "_modules")
_NEVER_CALLED = ("__init__", "__post_init__", "__repr__", "__setattr__", "__setstate__", "__str__")
_NAMESPACES = (type, types.ModuleType, types.SimpleNamespace)
# The code of any other class of a library may read any attribute.
_PASSIVE = (*_NAMESPACES, abc.ABC, typing.Generic, typing.Protocol, tuple, torch.nn.Module)
_CACHED = type(functools.cache(abs))
_MISSING = object()


class Opaque(Exception):
    """The function sees something whose changes cannot be noticed."""


class _Code(NamedTuple):
    code: types.CodeType  # It keeps the id from being used again.
    globals: tuple[str, ...]
    names: frozenset[str]  # Of globals and attributes.
    whole: frozenset[str]  # The variables of which it uses more than attributes.


_codes: dict[int, _Code] = {}


def describe(function: object) -> tuple[Hashable, list[torch.Tensor]]:
    """The description, and the tensors, of which it holds only the shapes and dtypes."""
    walk = _Walk()
    walk.visit(function)
    walk.visit_attributes()
    return tuple(walk.facts), walk.tensors


def describe_tensor(tensor: torch.Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, tensor.requires_grad


class _Walk:
    def __init__(self) -> None:
        self.facts: list[object] = []
        self.tensors: list[torch.Tensor] = []
        self._seen: dict[int, tuple[int, object]] = {}
        self._objects: list[tuple[object, set[str]]] = []  # With the attributes visited so far.
        self._codes: list[_Code] = []
        self._callable: set[int] = set()

    def visit(self, x: Any, may_be_called: bool = True) -> None:
        kind, facts = type(x), self.facts
        if may_be_called:
            self._callable.add(id(x))
        if kind in _PLAIN:
            facts += kind, repr(x) if kind is torch.finfo else x
        elif kind is float:
            facts += kind, x.hex()
        elif id(x) in self._seen:
            facts += "again", self._seen[id(x)][0]
        else:
            self._seen[id(x)] = len(self._seen), x
            if kind is types.FunctionType:
                self._visit_function(x)
            else:
                self._visit_other(x)

    def _visit_all(self, items: Iterable[object]) -> None:
        self.facts.append("(")
        for item in items:
            self.visit(item)
        self.facts.append(")")

    def _visit_function(self, function: Any) -> None:
        code = _codes.get(id(function.__code__)) or _read(function.__code__)
        self.facts.append(code.code)
        self._codes.append(code)
        for name, cell in zip(code.code.co_freevars, function.__closure__ or (), strict=True):
            try:
                self.visit(cell.cell_contents, may_be_called=name in code.whole)
            except ValueError:  # The variable has no value yet.
                self.facts.append(_MISSING)
        if code.globals and not _is_library(function.__globals__.get("__name__")):
            for name in code.globals:
                self.visit(function.__globals__.get(name))
        if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
            self._visit_all((function.__defaults__, function.__kwdefaults__, function.__dict__))

    def _visit_other(self, x: Any) -> None:
        kind: Any = type(x)
        if isinstance(x, torch.Tensor):
            if kind not in (torch.Tensor, torch.nn.Parameter):
                raise Opaque(kind.__name__)
            self.facts.append(describe_tensor(x))
            self.tensors.append(x)
        elif isinstance(x, types.ModuleType) and _is_library(x.__name__):
            self.facts.append(x)
        elif isinstance(x, (tuple, list, set, frozenset, dict)):
            self.facts.append(kind)
            self._visit_all([y for pair in x.items() for y in pair] if isinstance(x, dict) else x)
            if not _is_library(kind.__module__):
                self._objects.append((x, set()))
        elif isinstance(x, _STATELESS):
            self.facts.append(x)
        elif isinstance(x, types.BuiltinFunctionType):
            self.facts += x.__module__, x.__qualname__
            self.visit(x.__self__)
        elif isinstance(x, types.MethodType):
            self.facts.append(kind)
            self.visit(x.__func__)
            self.visit(x.__self__, may_be_called=False)
        elif isinstance(x, functools.partial):
            self._visit_all((x.func, x.args, x.keywords))
        elif isinstance(x, (property, staticmethod, classmethod)):
            self._visit_all((kind, x.fget if isinstance(x, property) else x.__func__))
        elif isinstance(x, type) and _is_library(x.__module__):
            self.facts.append(x)
        elif kind is _CACHED:
            self._visit_all((kind, x.__wrapped__))
        elif kind.__new__ is object.__new__ or isinstance(x, _NAMESPACES):  # It has no part in C.
            self.facts.append(x if isinstance(x, type) else kind)
            self._objects.append((x, set()))
        elif isinstance(x, (int, float)) or getattr(x, "shape", None) == ():  # As of numpy.
            self.facts += kind, repr(x)
        else:
            raise Opaque(kind.__name__)

    def visit_attributes(self) -> None:
        """An object may pass to any function, so it is taken to show all that any of them names."""
        done = -1
        while self._objects and done != len(self.facts):
            done = len(self.facts)
            names = frozenset[str]().union(*(code.names for code in self._codes))
            # A mod that only reads its module's attributes sees nothing of `forward`.
            calls_self = any("self" in code.whole for code in self._codes)
            for x, visited in self._objects:  # The list grows meanwhile.
                is_called = calls_self or id(x) in self._callable or isinstance(x, type)
                wanted = names.union(_CALLED_BY_TORCH) if is_called else names
                for name, value in _attributes(x, None if names & _ANY_ATTRIBUTE else wanted):
                    if name not in visited:
                        visited.add(name)
                        self.facts += self._seen[id(x)][0], name
                        self.visit(value)
        if any(code.names & _ANYTHING for code in self._codes):
            raise Opaque("globals, eval or import")


def _attributes(x: Any, wanted: frozenset[str] | None) -> list[tuple[str, object]]:
    """Those of the object and of its classes. None wants all. No code of the object's is run."""
    classes = [c for c in (x if isinstance(x, type) else type(x)).__mro__ if c is not object]
    own = {} if isinstance(x, type) else getattr(x, "__dict__", {})
    spaces = [own]
    if isinstance(x, torch.nn.Module):
        spaces += [own[members] for members in _MEMBERS]
    is_known = all(cls in _PASSIVE or not _is_library(cls.__module__) for cls in classes)
    found = [
        (f"{count}.{name}", space[name])
        for count, space in enumerate(spaces)
        for name in (space if wanted is None or not is_known else sorted(space.keys() & wanted))
    ]
    for count, cls in enumerate(classes):
        for name, value in () if _is_library(cls.__module__) else vars(cls).items():
            is_special = name.startswith("__")
            if isinstance(value, types.MemberDescriptorType):  # A slot.
                value = getattr(x, name, None)
            elif is_special and (name in _NEVER_CALLED or type(value) is not types.FunctionType):
                continue
            if is_special or wanted is None or name in wanted:
                found.append((f"class {count}.{name}", value))
    return found


@functools.cache
def _is_library(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] in _LIBRARIES


def _read(code: types.CodeType) -> _Code:
    loaded: dict[str, None] = {}
    names, whole, codes = set[str](), set[str](), [code]
    for part in codes:
        codes += [x for x in part.co_consts if isinstance(x, types.CodeType)]
        names.update(part.co_names)
        for instruction, following in itertools.pairwise(dis.get_instructions(part)):
            if any(kind in instruction.opname for kind in ("LOAD_FAST", "DEREF", "LOAD_CLOSURE")):
                variables = instruction.argval
                *first, last = variables if isinstance(variables, tuple) else [variables]
                is_owner = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
                whole.update(first if is_owner else [*first, last])
            elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                loaded[instruction.argval] = None
            elif instruction.opname == "IMPORT_NAME" and not _is_library(instruction.argval):
                names.add("import")
    if len(_codes) > 4096:
        _codes.clear()
    read = _Code(code, tuple(loaded), frozenset(names), frozenset(whole))
    return _codes.setdefault(id(code), read)
