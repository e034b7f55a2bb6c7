"""Writes expressions as the C++ of a mod, in 32 bits wherever their ranges allow."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from attnjit._flex.expression import FUNCTIONS, RANGES, Node, in_order

Range = tuple[int, int]

_INT32, _INT64 = RANGES["int32"], RANGES["int64"]
LARGEST_NUMBER = 2**24  # Of the ints that are inputs.
_SIGNS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"},
    **{"lt": "<", "le": "<=", "eq": "=="},
}
_NARROW = {"uint8": "unsigned char", "int8": "signed char", "int16": "short", "int32": "int"}
# Where a score is on its way to a 16-bit weight, these are exact enough.
_QUICK = {
    **{op: f"quick_{op}" for op in ("exp", "log", "erf")},
    "div": "quick_divide",
    "tanh": "tanh",
}


class Setting(NamedTuple):
    """What the text depends on, beside the expressions."""

    bound: int  # Only the indices of hidden scores reach it, and their results do not count.
    is_precise: bool

    @staticmethod
    def of(extents: Sequence[int], is_precise: bool) -> Setting:
        """An extent that is symbolic may be any."""
        longest = max(x if isinstance(x, int) else 2**31 for x in (*extents, 1024))
        return Setting(1 << (longest - 1).bit_length(), is_precise)


def body(
    result: Node,
    prefix: str,
    setting: Setting,
    numbers: Mapping[Node, str],
    slopes: Sequence[tuple[Node, Node]] = (),
) -> str:
    """Input i is named `prefix` and i. `slopes` has the derivatives by reads."""
    writer = _Writer(prefix, setting, numbers)
    for x in in_order([result, *(x for read, slope in slopes for x in (*read.args, slope))]):
        writer.define(x)
    for read, slope in slopes:
        element = f"{prefix}{read.value[0]}.derivative({writer.indices(read)})"
        writer.lines.append(f"{element} += {writer.texts[slope]};")
    return "\n".join([*writer.lines, f"return {writer.texts[result]};"])


class _Writer:
    def __init__(self, prefix: str, setting: Setting, numbers: Mapping[Node, str]) -> None:
        self.prefix, self.setting, self.numbers = prefix, setting, numbers
        self.lines: list[str] = []
        self.texts: dict[Node, str] = {}
        self.ranges: dict[Node, Range] = {}

    def define(self, x: Node) -> None:
        if x.kind == "int":
            exact = self._range(x)
            self.ranges[x] = exact if _within(exact, _INT64) else _INT64
        if x.op == "name":
            self.texts[x] = x.value
        elif x.op == "constant":
            self.texts[x] = self.numbers.get(x) or _literal(x)
        else:
            self.texts[x] = f"t{len(self.lines)}"
            self.lines.append(f"const {self._type(x)} {self.texts[x]} = {self._value(x)};")

    def indices(self, read: Node) -> str:
        """A tensor of no axes is passed with one."""
        name, texts = f"{self.prefix}{read.value[0]}", []
        for axis, x in enumerate(read.args):
            text = self.texts[x]
            from_end = f"{text} < 0 ? {text} + {name}.size({axis}) : {text}"
            texts.append(from_end if self.ranges[x][0] < 0 else text)
        return ", ".join(texts) or "0"

    def _type(self, *nodes: Node) -> str:
        if nodes[0].kind != "int":
            return nodes[0].kind
        return "int" if all(_within(self.ranges[x], _INT32) for x in nodes) else "int64_t"

    def _value(self, x: Node) -> str:
        op, texts = x.op, [self.texts[arg] for arg in x.args]
        if op == "read":
            return f"{self.prefix}{x.value[0]}({self.indices(x)})"
        if op == "cast":
            return f"static_cast<{self._type(x)}>({texts[0]})"
        if op == "wrap":
            return f"static_cast<{_NARROW[x.value]}>({texts[0]})"
        if op == "where":
            return "{} ? {} : {}".format(*texts)
        if op in ("min", "max"):
            return f"{op}({', '.join(texts)})"
        if x.kind == "int":
            return self._integer(x, texts)
        if op in _QUICK and "score" in x.names and not self.setting.is_precise:
            if not (op == "div" and "score" not in x.args[1].names):
                return f"{_QUICK[op]}({', '.join(texts)})"
            return "{} * (1 / {})".format(*texts)
        if op in FUNCTIONS or op in ("round", "abs"):
            function = {"round": "rint", "abs": "fabs", "tanh": "tanhf"}.get(op, op)
            return f"{function}({', '.join(texts)})"
        if op in ("neg", "not"):
            return ("-" if op == "neg" else "!") + texts[0]
        return f" {_SIGNS[op]} ".join(texts)

    def _integer(self, x: Node, texts: list[str]) -> str:
        op, common = x.op, self._type(x, *x.args)
        if op in ("floordiv", "mod"):
            return self._division(x, common, *texts)
        if op in ("shl", "shr"):
            low, high = self.ranges[x.args[1]]
            if low < 0 or high > 31:
                common = "int64_t"
            if low < 0 or high > 63:  # C++ leaves such a shift undefined.
                shifted = f"uint64_t({texts[0]}) << {texts[1]}"
                if op == "shl":
                    return f"uint64_t({texts[1]}) < 64 ? {shifted} : 0"
                return f"int64_t({texts[0]}) >> min(uint64_t({texts[1]}), uint64_t(63))"
        # Unsigned numbers may wrap, as torch's do.
        wraps = self.ranges[x] == _INT64 and op in ("add", "sub", "mul", "shl")
        first = texts[0] if common == "int" else f"{'u' if wraps else ''}int64_t({texts[0]})"
        if op == "abs":
            return f"{first} < 0 ? -{first} : {first}"
        if op in ("neg", "not"):
            return ("-" if op == "neg" else "~") + first
        return f"{first} {({**_SIGNS, 'shl': '<<', 'shr': '>>'})[op]} {texts[1]}"

    def _division(self, x: Node, common: str, a: str, b: str) -> str:
        """Python rounds the quotient down, and C++ towards zero."""
        (low, _), (least, most) = self.ranges[x.args[0]], self.ranges[x.args[1]]
        is_quotient = x.op == "floordiv"
        if least == most and least > 0 and least & (least - 1) == 0:
            shift = least.bit_length() - 1
            return f"{common}({a}) >> {shift}" if is_quotient else f"{a} & {least - 1}"
        if least != most or least == 0:  # A score that is hidden may divide by anything.
            b = f"({b} == 0 ? 1 : {b})"
        unsigned, sign = "uint32_t" if common == "int" else "uint64_t", "/" if is_quotient else "%"
        if low >= 0 and least >= 0:
            return f"{unsigned}({a}) {sign} {unsigned}({b})"
        rest = f"{common}({a}) % {b}"
        is_off = f"{rest} < 0" if least >= 0 else f"{rest} != 0 && ({a} < 0) != ({b} < 0)"
        if is_quotient:
            return f"{common}({a}) / {b} - ({is_off})"
        return f"{rest} + ({is_off} ? {b} : 0)"

    def _range(self, x: Node) -> Range:
        if x.op == "name":
            return 0, self.setting.bound - 1
        if x.op == "constant":
            return (-LARGEST_NUMBER, LARGEST_NUMBER) if x in self.numbers else (x.value, x.value)
        if x.op == "read":
            return RANGES[x.value[1]]
        if x.op == "cast":
            return (0, 1) if x.args[0].kind == "bool" else _INT64
        ranges = [self.ranges[arg] for arg in x.args if arg.kind == "int"]
        if x.op == "wrap":
            return ranges[0] if _within(ranges[0], RANGES[x.value]) else RANGES[x.value]
        return _range_of(x.op, ranges[0], ranges[-1])


def _range_of(op: str, a: Range, b: Range) -> Range:
    largest = max(map(abs, a))
    if op in ("shl", "shr") and not _within(b, (0, 63)):
        return _INT64
    if op == "floordiv" and b[0] <= 0:
        return (0, a[1]) if a[0] >= 0 and b[0] == 0 else (-largest, largest)
    if op == "mod":
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if op == "abs":
        return 0, largest
    if op == "and" and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if op in ("and", "or", "xor"):
        top = 1 << max((end if end >= 0 else ~end).bit_length() for end in (*a, *b))
        return 0 if min(a[0], b[0]) >= 0 else -top, top - 1
    if op == "where":
        return min(a[0], b[0]), max(a[1], b[1])
    # The others have their extremes at the ends of their operands.
    ends = [_MONOTONIC[op](i, j) for i in a for j in b]
    return min(ends), max(ends)


_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "floordiv")},
    **{"shl": operator.lshift, "shr": operator.rshift, "min": min, "max": max},
    **{"neg": lambda x, _: -x, "not": lambda x, _: ~x},
}


def _within(inner: Range, outer: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _literal(x: Node) -> str:
    if x.kind == "bool":
        return str(x.value).lower()
    if x.kind == "int":
        text = f"{x.value}" if x.value > -(2**63) else f"{x.value + 1} - 1"
        text = text if x.value != -(2**31) else "-2147483647 - 1"
    elif math.isnan(x.value):
        text = "-INFINITY + INFINITY"
    else:
        single = ctypes.c_float(x.value).value
        text = f"{single!r}f".replace("inff", "INFINITY")
    return f"({text})" if text.startswith("-") else text
