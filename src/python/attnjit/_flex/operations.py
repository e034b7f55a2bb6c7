"""What ATen's operators do to single numbers. Other operators are decomposed into these."""

from __future__ import annotations

import functools
from collections.abc import Callable

from attnjit._flex.expression import FUNCTIONS, Node, apply, cast, constant

Operation = Callable[..., Node]


def _op(op: str) -> Operation:
    return functools.partial(apply, op)


def _swapped(op: str) -> Operation:
    return lambda a, b: apply(op, b, a)


def _logical(op: str) -> Operation:
    return lambda *operands: apply(op, *(cast(x, "bool") for x in operands))


def _add(a: Node, b: Node, alpha: Node | None = None, op: str = "add") -> Node:
    return apply(op, a, b if alpha is None or alpha.equals(1) else apply("mul", b, alpha))


def _are_whole(*operands: Node) -> bool:
    return all(x.kind != "float" for x in operands)


def _fmod(a: Node, b: Node) -> Node:
    """It has the sign of a."""
    if not _are_whole(a, b):
        return apply("fmod", a, b)
    return apply("mul", _sign(a), apply("mod", apply("abs", a), apply("abs", b)))


def _remainder(a: Node, b: Node) -> Node:
    """It has the sign of b, as Python's %."""
    if _are_whole(a, b):
        return apply("mod", a, b)
    rest = apply("fmod", a, b)
    return apply("where", apply("lt", apply("mul", rest, _sign(b)), 0), apply("add", rest, b), rest)


def _divide(a: Node, b: Node, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return apply("div", a, b)
    if _are_whole(a, b):
        return apply("floordiv", a if rounding_mode == "floor" else apply("sub", a, _fmod(a, b)), b)
    if rounding_mode == "trunc":
        return apply("trunc", apply("div", a, b))
    return apply("round", apply("div", apply("sub", a, _remainder(a, b)), b))


def _power(x: Node, power: Node) -> Node:
    if power.op == "constant" and power.value in range(65 if _are_whole(x, power) else 5):
        return functools.reduce(_op("mul"), [x] * int(power.value), constant(1))
    if x.equals(2):
        return apply("shl", 1, power) if _are_whole(x, power) else apply("exp2", power)
    if not _are_whole(x, power):
        return apply("pow", x, power)
    is_fraction = apply("and", apply("lt", power, 0), apply("lt", 1, apply("abs", x)))
    is_zero = apply("where", x, is_fraction, cast(power, "bool"))
    result = constant(1)
    for bit in range(6):  # Unless x is 0, 1 or -1, a higher power overflows.
        result = apply("mul", result, apply("where", apply("and", power, 1 << bit), x, 1))
        x = apply("mul", x, x)
    return apply("where", is_zero, 0, result)


def _sign(x: Node) -> Node:
    return apply("sub", apply("lt", 0, x), apply("lt", x, 0))


def _clamp(x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    x = x if min is None else apply("max", x, min)
    return x if max is None else apply("min", x, max)


def _rounding(op: str) -> Operation:
    return lambda x: x if _are_whole(x) else apply(op, x)


# By ATen's names. Each takes the operator's arguments, with nodes for tensors and numbers.
POINTWISE: dict[str, Operation] = {
    **{op: _op(op) for op in (*FUNCTIONS, "mul", "neg", "abs", "where", "lt", "le", "eq")},
    **{op: _rounding(op) for op in ("ceil", "floor", "round", "trunc")},
    **{f"bitwise_{op}": _op(op) for op in ("and", "or", "xor", "not")},
    **{f"logical_{op}": _logical(op) for op in ("and", "or", "xor", "not")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), _op("shl")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), _op("shr")),
    **dict.fromkeys(("sign", "sgn"), _sign),
    **dict.fromkeys(("clamp", "clamp_min"), _clamp),
    "add": _add,
    "sub": functools.partial(_add, op="sub"),
    "rsub": lambda a, b, alpha=None: _add(b, a, alpha, "sub"),
    "div": _divide,
    "floor_divide": functools.partial(_divide, rounding_mode="floor"),
    "remainder": _remainder,
    "fmod": _fmod,
    "pow": _power,
    "reciprocal": lambda x: apply("div", 1, x),
    "gt": _swapped("lt"),
    "ge": _swapped("le"),
    "ne": lambda a, b: apply("not", apply("eq", a, b)),
    "isnan": lambda x: apply("not", apply("eq", x, x)),
    "minimum": _op("min"),
    "maximum": _op("max"),
    "clamp_max": _op("min"),
    "relu": lambda x: apply("max", x, 0),
    "sigmoid": lambda x: apply("div", 1, apply("add", 1, apply("exp", apply("neg", x)))),
    "masked_fill": lambda x, mask, value: apply("where", mask, value, x),
}
# Each joins two numbers.
REDUCTIONS: dict[str, Operation] = {
    "sum": _op("add"),
    "prod": _op("mul"),
    "any": _logical("or"),
    "all": _logical("and"),
    **dict.fromkeys(("amax", "max"), _op("max")),
    **dict.fromkeys(("amin", "min"), _op("min")),
}
