"""What a mod computes, as a graph of operations on single numbers."""

from __future__ import annotations

import json
import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

# An int has 64 bits, and a float 32.
Kind: TypeAlias = Literal["bool", "int", "float"]
KINDS: tuple[Kind, ...] = ("bool", "int", "float")
INDICES = ("batch", "head", "query", "key")
# The functions of floats that torch and C++ both have under one name.
FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "cos", "cosh", "erf"),
    *("erfc", "exp", "exp2", "expm1", "floor", "fmod", "log", "log10", "log1p", "log2", "pow"),
    *("rsqrt", "sin", "sinh", "sqrt", "tan", "tanh", "trunc"),
)
RANGES = {
    "uint8": (0, 2**8 - 1),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
}


class Node:
    """Equal nodes are one object, so make them with `node`.

    | op | args | value |
    |---|---|---|
    | constant | | the number |
    | name | | "score", or one of INDICES |
    | read | the indices, which count from the end if negative | the input's place, and its dtype |
    | cast | a number of another kind | |
    | wrap | an int | the narrower dtype into whose range it wraps |
    | any other | operands of one kind, after the condition of `where` | |
    """

    def __init__(self, op: str, kind: Kind, args: tuple[Node, ...], value: Any) -> None:
        self.op, self.kind, self.args, self.value = op, kind, args, value
        self.names: frozenset[str] = frozenset([value] if op == "name" else []).union(
            *(arg.names for arg in args)
        )

    def equals(self, number: float) -> bool:
        return self.op == "constant" and self.value == number


_NODES: weakref.WeakValueDictionary[object, Node] = weakref.WeakValueDictionary()


def node(op: str, kind: Kind, *args: Node, value: Any = None) -> Node:
    simpler = _simplified(op, kind, args)
    return simpler or _NODES.setdefault((op, kind, args, repr(value)), Node(op, kind, args, value))


def constant(value: float) -> Node:
    kind: Kind = "bool" if isinstance(value, bool) else "int" if isinstance(value, int) else "float"
    return node("constant", kind, value=value)


def name(text: str) -> Node:
    return node("name", "float" if text == "score" else "int", value=text)


def cast(x: Node, kind: Kind) -> Node:
    if x.kind == kind:
        return x
    if x.op == "constant" and (kind != "int" or math.isfinite(x.value)):
        return constant({"bool": bool, "int": int, "float": float}[kind](x.value))
    return node("cast", kind, x)


def apply(op: str, *operands: Node | float) -> Node:
    """The operands are promoted to one kind, as in torch."""
    args = [x if isinstance(x, Node) else constant(x) for x in operands]
    first = [cast(args.pop(0), "bool")] if op == "where" else []
    kind = max((x.kind for x in args), key=KINDS.index)
    if op in FUNCTIONS or op in ("div", "round"):
        kind = "float"
    elif kind == "bool" and op not in ("and", "or", "xor", "not", "eq", "where"):
        kind = "int"
    result: Kind = "bool" if op in ("lt", "le", "eq") else kind
    return node(op, result, *first, *(cast(x, kind) for x in args))


def _simplified(op: str, kind: Kind, args: tuple[Node, ...]) -> Node | None:
    """Drops what and_masks, or_masks and autograd add, which would hide a mod's form."""
    if op == "where" and args[0].op == "constant":
        return args[1] if args[0].value else args[2]
    if op in ("sub", "div") and args[1].equals(0 if op == "sub" else 1):
        return args[0]
    neutral = {"add": 0, "or": 0, "mul": 1, "and": 1 if kind == "bool" else -1}.get(op)
    if neutral is None:
        return None
    return args[1] if args[0].equals(neutral) else args[0] if args[1].equals(neutral) else None


def in_order(roots: Iterable[Node]) -> list[Node]:
    """All that the roots need, each after its operands."""
    done: dict[Node, None] = {}
    stack = list(roots)[::-1]
    while stack:
        if missing := [arg for arg in stack[-1].args if arg not in done]:
            stack += missing[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def rewritten(roots: Iterable[Node], change: Callable[[Node], Node]) -> dict[Node, Node]:
    """The new form of each node. `change` gets a node whose operands have theirs."""
    new: dict[Node, Node] = {}
    for x in in_order(roots):
        new[x] = change(node(x.op, x.kind, *(new[arg] for arg in x.args), value=x.value))
    return new


def reads(roots: Iterable[Node]) -> list[int]:
    """The places of the inputs that the roots read."""
    return sorted({x.value[0] for x in in_order(roots) if x.op == "read"})


def to_json(root: Node) -> str:
    places = {x: place for place, x in enumerate(in_order([root]))}
    return json.dumps([[x.op, x.kind, [places[a] for a in x.args], x.value] for x in places])


def from_json(text: str) -> Node:
    nodes: list[Node] = []
    for op, kind, args, value in json.loads(text):
        value = tuple(value) if op == "read" else value
        nodes.append(node(op, kind, *(nodes[place] for place in args), value=value))
    return nodes[-1]
