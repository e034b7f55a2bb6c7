"""A call as the few flat lists that an operator's schema can hold.

Saved programs hold calls in this form, so it may gain names and nothing else. Its types are those
that export, AOTInductor and torch.jit.trace can all store.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import torch

from attnjit._abi import Error
from attnjit._call import Call, plain_number

# A call with no None, and with the parts of a tuple or a dict under names such as window_size.0.
Flat: TypeAlias = dict[str, Any]

SCHEMA = "Tensor[] tensors, SymInt[] integers, float[] numbers, str names, str texts"
_PACKED = (torch.Tensor, str, torch.dtype, int, float)
_LITERALS = {"True": True, "False": False, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}


def flatten(call: Call) -> Flat:
    flat: Flat = {}
    for name, value in call.items():
        if isinstance(value, tuple):
            flat.update({f"{name}.{index}": part for index, part in enumerate(value)})
        elif name == "mod_inputs" and value is not None:
            flat.update({f"{name}.{_identifier(key)}": part for key, part in value.items()})
        elif value is not None:
            flat[name] = value
    return flat


def nest(flat: Flat) -> Call:
    call: Call = {}
    wholes: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        if "." in name:
            whole, part = name.split(".")
            wholes.setdefault(whole, {})[part] = value
        else:
            call[name] = value
    for name, parts in wholes.items():
        is_tuple = "0" in parts
        call[name] = (
            tuple([parts[str(index)] for index in range(len(parts))]) if is_tuple else parts
        )
    return call


def label(name: str) -> str:
    """How an error calls a value of a flat call."""
    whole, is_part, part = name.partition(".")
    return f"{whole}[{part if part.isdigit() else repr(part)}]" if is_part else name


def tensors_in(flat: Flat) -> dict[str, torch.Tensor]:
    return {name: value for name, value in flat.items() if isinstance(value, torch.Tensor)}


def pack(flat: Flat, first_names: list[str]) -> tuple[Any, ...]:
    """The arguments of SCHEMA. `first_names` are those of values that the operator takes apart.

    `names` has a word for each value, in their order. That of a text is `name:length`. Flags,
    dtypes and the numbers that JSON cannot hold come last, as `name=True` or `name=-inf`.
    """
    tensors, integers, numbers, texts = {}, {}, {}, {}
    literals = []
    for name, given in flat.items():
        value = given if isinstance(given, _PACKED) else plain_number(given)  # Such as NumPy's.
        if isinstance(value, torch.Tensor):
            tensors[name] = value
        elif isinstance(value, str):
            text = escaped(value)
            texts[f"{name}:{len(text)}"] = text
        elif isinstance(value, torch.dtype):
            literals.append(f"{name}={str(value).removeprefix('torch.')}")
        elif isinstance(value, (bool, torch.SymBool)):
            literals.append(f"{name}=True" if value else f"{name}=False")
        elif isinstance(value, (int, torch.SymInt)):
            integers[name] = value
        elif not isinstance(value, (float, torch.SymFloat)):
            remedy = "pass a torch.Tensor"
            raise Error("invalid_argument", label(name), type(value).__name__, remedy)
        elif -math.inf < value < math.inf:
            numbers[name] = float(value)
        else:
            literals.append(f"{name}={'inf' if value > 0 else '-inf' if value < 0 else 'nan'}")
    names = " ".join([*first_names, *tensors, *integers, *numbers, *texts, *literals])
    lists = list(tensors.values()), list(integers.values()), list(numbers.values())
    return *lists, names, "".join(list(texts.values()))


def unpack(first: list[Any], *packed: Any) -> Flat:
    """`first` has the values of `first_names`."""
    tensors, integers, numbers, names, texts = with_lists(packed)
    values, words = [*first, *tensors, *integers, *numbers], names.split()
    flat = dict(zip(words, values, strict=False))
    for word in words[len(values) :]:
        name, is_text, length = word.partition(":")
        if is_text:
            flat[name], texts = unescaped(texts[: int(length)]), texts[int(length) :]
        else:
            name, literal = word.split("=")
            flat[name] = _LITERALS[literal] if literal in _LITERALS else getattr(torch, literal)
    return flat


def with_lists(args: tuple[Any, ...]) -> list[Any]:
    """AOTInductor passes None for an empty list. Dispatch would not look into an optional one."""
    return [[] if arg is None else arg for arg in args]


def escaped(text: str) -> str:
    """Inductor copies an operator's strings, as they are, into comments and literals of its code.

    So line breaks, quotes and backslashes become Python's escapes, with ` for their backslash.
    """
    text = text.encode("unicode_escape").decode()
    return text.replace("`", r"\x60").replace('"', r"\x22").replace("'", r"\x27").replace("\\", "`")


def unescaped(text: str) -> str:
    return text.replace("`", "\\").encode().decode("unicode_escape")


def _identifier(name: str) -> str:
    if not name.isidentifier():
        raise Error("invalid_argument", "mod_inputs", f"named {name!r}", "use a C++ identifier")
    return name
