"""Settles the options of a call: turns the arguments that are not arrays into plain Python values.

A backward pass keeps these values, so none may be an object that the caller can still change, such
as a list or a tensor of one number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attnjit._abi import Error, training_refusal
from attnjit._fields import DESCALE_RANGE, EXTRAS, KEYWORDS, PAIRS
from attnjit._tensors import is_array, is_torch, require_no_derivative

if TYPE_CHECKING:
    from attnjit._call import Call

_SYMBOLS = ("SymBool", "SymFloat", "SymInt")  # To read one would fix it in the trace.
_TYPE_OF_KIND = {"flag": bool, "integer": int, "number": float, "pair": tuple, "inputs": dict}
_TYPES = {name: _TYPE_OF_KIND[k.kind] for name, k in KEYWORDS.items() if k.kind in _TYPE_OF_KIND}
_DERIVATIVE_ALONE = training_refusal(has_derivative=True)
_MAY_BE_ARRAYS = tuple(name for name, keyword in KEYWORDS.items() if keyword.array_field)


def known(extras: Mapping[str, Any]) -> Mapping[str, Any]:
    for name in extras:
        if name not in EXTRAS:
            remedy = f"use one of {', '.join(sorted(EXTRAS))}"
            raise Error("invalid_argument", name, "an unknown keyword", remedy)
    # Only a backward call hands it to the library, but a mistake should show at the forward call.
    has_derivative = extras.get("score_mod_derivative") is not None
    if has_derivative and extras.get("score_mod") is None and _DERIVATIVE_ALONE:
        raise Error(*_DERIVATIVE_ALONE)
    return extras


def settle(call: Call, is_traced: bool = False) -> None:
    """Changes `call`. A tracer cannot read a tensor, and leaves that to the operator as it runs."""
    for name, value in tuple(call.items()):
        if value is None or name not in _TYPES:
            continue
        kind = _TYPES[name]
        if kind is tuple:
            call[name] = pair(name, value, is_traced)
        elif kind is dict:
            call[name] = _by_name(name, value)
        elif type(value) is not kind and not _stays(name, value, is_traced):
            call[name] = _READERS[kind](name, value)


def flag(name: str, value: Any) -> bool:
    if value is None or type(value) is bool:
        return bool(value)
    return _read(name, value, "__float__", float, "pass True or False") != 0


def integer(name: str, value: Any) -> int:
    # operator.index would make torch.compile treat a length that varies as a constant.
    if type(value) is int or type(value).__name__ == "SymInt":
        return value  # type: ignore[no-any-return]
    return int(_read(name, value, "__index__", operator.index, "pass an integer"))


def int32(name: str, value: Any) -> int:
    """ctypes would silently drop the high bits."""
    whole = integer(name, value)
    if not -(2**31) <= whole < 2**31:
        raise Error("invalid_argument", name, whole, "pass a number that fits 32 bits")
    return whole


def length_bound(name: str, value: Any) -> Any:
    """Its range is checked, and a tensor read, as the call runs: a tracer may not know it."""
    return value if type(value) is int or is_array(value) else integer(name, value)


def number(name: str, value: Any) -> float:
    if is_array(value) and is_torch(value):
        require_no_derivative(name, value)
    return _read(name, value, "__float__", float, "pass a number")


def descale_number(name: str, value: Any) -> float:
    """The library would take 0 for none, and so a number that rounds to 0."""
    least, most, remedy = DESCALE_RANGE
    descale = number(name, value)
    if not least <= descale <= most:
        raise Error("invalid_argument", name, value, remedy)
    return descale


def is_unsplit(num_splits: Any) -> bool:
    """FlashAttention's `num_splits=1` is asked for to make a call batch-invariant."""
    return integer("num_splits", num_splits) == 1


def pair(name: str, value: Any, is_traced: bool = False) -> tuple[int, int]:
    is_plain = (type(value) is tuple or type(value) is list) and len(value) == 2
    if is_plain and type(value[0]) is int and type(value[1]) is int:
        return value[0], value[1]
    if not _has_two_items(value):
        raise Error("invalid_argument", name, f"{value!r:.80}", f"pass {PAIRS[name]}")
    sides = [
        -1 if side is None and name == "window_size" else side for side in (value[0], value[1])
    ]
    first, second = (s if _stays(name, s, is_traced) else integer(name, s) for s in sides)
    return first, second


def _has_two_items(value: Any) -> bool:
    if is_array(value):
        return tuple(value.shape) == (2,)
    is_row = isinstance(value, (tuple, list, Sequence)) and not isinstance(value, (str, bytes))
    return is_row and len(value) == 2


def is_mapping(value: object) -> bool:
    return isinstance(value, (dict, Mapping))  # The first is the faster test.


def _by_name(name: str, value: Any) -> dict[str, Any]:
    if not is_mapping(value) or not all(isinstance(key, str) for key in value):
        remedy = "pass a dict of tensors and numbers, by name"
        raise Error("invalid_argument", name, type(value).__name__, remedy)
    return dict(value)


def _stays(name: str, value: object, is_traced: bool) -> bool:
    """Whether it is not to be read now: it has a value for each sequence, or is being traced."""
    if is_array(value):
        return name in _MAY_BE_ARRAYS or (is_traced and is_torch(value))
    return is_traced and not isinstance(value, (int, float)) and type(value).__name__ in _SYMBOLS


def _read(name: str, value: Any, method: str, read: Callable[[Any], float], remedy: str) -> float:
    if isinstance(value, int) or (hasattr(value, method) and not isinstance(value, (str, bytes))):
        try:
            return read(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            pass  # An array has the method, whatever its size and dtype.
    raise Error("invalid_argument", name, f"{value!r:.80}", remedy)


_READERS: dict[type, Callable[[str, Any], object]] = {bool: flag, int: integer, float: number}
