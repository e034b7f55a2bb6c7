"""A call is a dict of its arguments by keyword, where None means absent. This makes its struct.

The library fills the struct (src/python/arguments.hpp), but only from plain values: those of the
built-in types, and tensors that DLPack's table can read. Any other value is made plain here, or
refused by its name.
"""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import struct
from collections.abc import Callable, Iterator
from ctypes import Structure, byref, c_double, c_float, c_int32, c_int64
from typing import TYPE_CHECKING, Any, TypeAlias

from attnjit import _abi
from attnjit._abi import NO_TABLE, NOT_PLAIN, Arguments, Error, Reader
from attnjit._fields import KEYWORDS, WRITTEN, BackwardArgs, ForwardArgs, Keyword, ModInput, Tensor
from attnjit._options import descale_number, int32, settle
from attnjit._tensors import is_array, may_be_scalar

if TYPE_CHECKING:
    from attnjit._launch import Framework

Call: TypeAlias = dict[str, Any]

# Each keyword that makes a call write in place, and the argument that it writes.
WRITES = {**{name: name for name in WRITTEN}, "k_new": "k", "v_new": "v"}
_SCALES = {"k": "k_scales", "v": "v_scales"}  # They are written with their cache.
# Where one name must stand for a tensor among the mods' inputs, it is this and the input's own.
MOD_INPUT = "mod_inputs."
FORWARD_KEYWORDS = {
    **KEYWORDS,
    "heads_first": Keyword("heads_first", ()),  # q, k, v and out are [..., heads, length, dim].
    "out_like_q": Keyword("flag", ()),  # The output has its axes in memory in the order of q's.
}
_GRADIENTS = [name for name, field_type, *_ in BackwardArgs._fields_ if field_type is Tensor]
_BACKWARD_KEYWORDS = {
    **{name: Keyword("tensor", (name,)) for name in _GRADIENTS},
    "d_mod_inputs": Keyword("inputs", ("d_mod_inputs", "d_mod_input_count")),
    "score_mod_derivative": Keyword("text", ("score_mod_derivative",)),
    "deterministic": Keyword("flag", ("deterministic",)),
}
_KEYWORDS = FORWARD_KEYWORDS | _BACKWARD_KEYWORDS
_KINDS = (
    "tensor",
    "flag",
    "integer",
    "fp32",
    "fp64",
    "pair",
    "text",
    "inputs",
    "memory",
    "dtype",
    "heads_first",
)


def _place(args: type[Structure], name: str, keyword: Keyword, start: int = 0) -> bytes:
    """A Place of arguments.cpp, in a struct that lies `start` bytes into those that it fills."""
    kind, fields, array_field, marker = keyword
    types: dict[str, Any] = {field: field_type for field, field_type, *_ in args._fields_}
    if kind == "tensor":
        array_field = fields[0]
    elif kind == "number":
        kind = {c_float: "fp32", c_double: "fp64"}[types[fields[0]]]
    elif kind == "flag":
        assert all(types[field] in (c_int32, c_int64) for field in fields)  # Either half will do.
    elif kind in ("integer", "pair"):
        assert all(types[field] is c_int32 for field in fields)
    parts = *(*fields, "", "")[:2], array_field, marker
    offsets = (start + getattr(args, field).offset if field else -1 for field in parts)
    least = 1 if name == "block_mask_size" else -(2**31)  # The library takes 0 for the default.
    return struct.pack("B?5i", _KINDS.index(kind), may_be_scalar(name), least, *offsets)


PLACES = {
    name: _place(ForwardArgs, name, keyword) for name, keyword in FORWARD_KEYWORDS.items()
} | {
    name: _place(BackwardArgs, name, keyword, Arguments.backward.offset)
    for name, keyword in _BACKWARD_KEYWORDS.items()
}


def plainer_forms(framework: Framework, call: Call) -> Iterator[tuple[Reader, Call, int | None]]:
    """For a call that was not plain: each form to try, with its reader and any stream to use."""
    call = _with_plain_options(call)
    if framework.reader:
        yield framework.reader, call, None
    yield NO_TABLE, _with_arrays_read(call, framework.read), framework.stream(call["q"])
    raise AssertionError("the library takes any call in its last form")


def describe(framework: Framework, call: Call) -> tuple[ForwardArgs, int]:
    """The call's struct and its stream."""
    arguments, stream = describe_both(framework, call)
    return arguments.forward, stream


def describe_both(framework: Framework, call: Call) -> tuple[Arguments, int]:
    as_it_is = [(framework.reader, call, None)] if framework.reader else []
    forms = itertools.chain(as_it_is, plainer_forms(framework, call))
    while True:
        reader, form, stream = next(forms)
        inputs = form.get("mod_inputs")
        count = 2 * len(inputs) if type(inputs) is dict else 0  # Each may have a gradient.
        args, room = Arguments(), (ModInput * count)()
        args.kept = form, room  # The structs point into them.
        found = _abi.fill_attention(reader, PLACES, form, byref(args), room, len(room))
        if found != NOT_PLAIN:
            return args, found if stream is None else stream


def fill(framework: Framework, args: Structure, arrays: Call, **own_names: str) -> int:
    """Reads arrays into the fields of their names, and returns the stream of the first.

    `own_names` gives the caller's names for the fields, to use in errors.
    """
    places = _tensor_places(type(args))
    if framework.reader:
        stream: int = _abi.fill(framework.reader, places, arrays, byref(args))
        if stream != NOT_PLAIN:
            return stream
    given = {name: array for name, array in arrays.items() if array is not None}
    read = {name: framework.read(own_names.get(name, name), array) for name, array in given.items()}
    _abi.fill(NO_TABLE, places, read, byref(args))
    return framework.stream(next(iter(given.values())))


def written_names(call: Call) -> list[str]:
    """The arguments that the call changes in place."""
    names = [written for name, written in WRITES.items() if call.get(name) is not None]
    return names + [_SCALES[n] for n in names if n in _SCALES and call.get(_SCALES[n]) is not None]


def tensor_named(call: Call, name: str) -> Any:
    if name.startswith(MOD_INPUT):
        return call["mod_inputs"][name.removeprefix(MOD_INPUT)]
    return call[name]


def block_mask_size(size: tuple[int, int]) -> tuple[int, int]:
    sides = int32("block_mask_size", size[0]), int32("block_mask_size", size[1])
    if min(sides) < 1:
        raise Error("invalid_argument", "block_mask_size", size, "pass two positive numbers")
    return sides


def text(name: str, value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        wanted = "its name" if name in ("kv_format", "quantize") else "C++ text"
        raise Error("invalid_argument", name, repr(value), f"pass {wanted}, in a str")
    return value.encode().decode()  # A plain str, even of a subclass.


def _with_plain_options(call: Call) -> Call:
    plain = {name: value for name, value in call.items() if value is not None}
    settle(plain)
    for name, value in plain.items():
        kind = _KEYWORDS[name].kind
        if kind == "integer" and not is_array(value):
            int32(name, value)
        elif may_be_scalar(name) and not is_array(value):
            descale_number(name, value)
        elif name == "block_mask_size":
            block_mask_size(value)
        elif kind == "pair":
            plain[name] = tuple(int32(name, side) for side in value)
        elif kind == "text":
            plain[name] = text(name, value)
        elif kind == "inputs":
            plain[name] = {text(_label(key), key): plain_number(value[key]) for key in value}
    return plain


def _with_arrays_read(call: Call, read: Callable[[str, Any], bytes]) -> Call:
    """The call's options are plain already."""
    arrays = {
        name: read(name, value)
        for name, value in call.items()
        if _KEYWORDS[name].kind == "tensor" or (_KEYWORDS[name].array_field and is_array(value))
    }
    if "workspace" in call:
        arrays["workspace"] = _contiguous("workspace", read("workspace", call["workspace"]))
    inputs = {
        name: {k: v if type(v) in (int, float) else read(_label(k), v) for k, v in value.items()}
        or None
        for name, value in call.items()
        if _KEYWORDS[name].kind == "inputs"
    }
    return {**call, **arrays, **inputs}


def _contiguous(name: str, read: bytes) -> bytes:
    tensor = Tensor.from_buffer_copy(read)
    shape, strides = tensor.shape[: tensor.rank], tensor.strides[: tensor.rank]
    for axis, length in enumerate(shape):
        if length > 1 and strides[axis] != math.prod(shape[axis + 1 :]) and 0 not in shape:
            raise Error("invalid_argument", f"{name}.strides", strides, "pass a contiguous tensor")
    return read


def _label(mod_input: str) -> str:
    return f"mod_inputs[{mod_input!r}]"


def plain_number(value: object) -> object:
    if isinstance(value, numbers.Integral):
        return int(float(value))  # The struct holds it as a double.
    return float(value) if isinstance(value, numbers.Real) else value


@functools.cache
def _tensor_places(args: type[Structure]) -> dict[str, bytes]:
    names = (name for name, field_type, *_ in args._fields_ if field_type is Tensor)
    return {name: _place(args, name, Keyword("tensor", (name,))) for name in names}
