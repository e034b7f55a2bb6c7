"""The Python package's _fields.py: ctypes structs from attnjit.h, and keywords from the table."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import astuple

import table
from cpp_files import NOTICE
from header import Field, Header
from rows import MAX_EXTENT, Arguments, Flag, Integer, Number, Option, Other, Role, Tensor, Text

KINDS = {Tensor: "tensor", Flag: "flag", Integer: "integer", Number: "number", Text: "text"}
HINTS = {
    "tensor": "torch.Tensor | None",
    "flag": "bool",
    "integer": "int",
    "number": "float",
    "text": "str | None",
    "pair": "tuple[int, int] | None",
    "inputs": "Mapping[str, torch.Tensor | float] | None",
    "memory": "torch.Tensor | None",
    "dtype": "torch.dtype | None",
}

PREAMBLE = f'''"""The structs of attnjit.h, and the keywords of a call.

{NOTICE}
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypedDict

if TYPE_CHECKING:
    import torch


class Keyword(NamedTuple):
    kind: str  # One of: {", ".join(HINTS)}.
    fields: tuple[str, ...]  # Of ForwardArgs. A pair has two, as have inputs and memory.
    array_field: str = ""  # Takes the value instead, if that is an array.
    marker: str = ""  # A field to set to 1 when the keyword is given.


class Returned(NamedTuple):
    """An output that the package allocates on request, and returns after `out`."""

    field: str
    dtype: str
    axes: tuple[str, ...]
'''


class Keyword:
    """What the rows with one Python name add up to."""

    def __init__(self, rows: list[Option], kind: str = "") -> None:
        values = [row for row in rows if Role.MARKER not in row.roles]
        self.marker = next((row.field for row in rows if row not in values), "")
        self.array_field = ""
        if len(values) == 2 and (arrays := [row for row in values if isinstance(row, Tensor)]):
            self.array_field = arrays[0].field
            values.remove(arrays[0])
        self.fields = tuple(row.field for row in values)
        self.kind = kind or ("pair" if _is_pair(values) else _kind_of(values[0]))

    def hint(self) -> str:
        array = " | torch.Tensor" if self.array_field else ""
        may_be_none = self.marker or (array and self.kind == "number")
        return HINTS[self.kind] + array + (" | None" if may_be_none else "")

    def text(self) -> str:
        given = {"array_field": self.array_field, "marker": self.marker}
        optional = "".join(f', {name}="{field}"' for name, field in given.items() if field)
        return f'Keyword("{self.kind}", {_literal(self.fields)}{optional})'


def _is_pair(rows: list[Option]) -> bool:
    return [type(row) for row in rows] == [Integer, Integer]


def _kind_of(row: Option) -> str:
    if isinstance(row, Other):
        return "memory" if Role.WRITTEN in row.roles else "inputs"
    return next(kind for row_type, kind in KINDS.items() if isinstance(row, row_type))


def _literal(value: object) -> str:
    return repr(value).replace("'", '"').replace("e+", "e")  # As the formatter writes them.


def _keywords() -> dict[str, Keyword]:
    rows: dict[str, list[Option]] = {}
    for row in table.FORWARD.rows:
        if name := row.name(row.python):
            rows.setdefault(name, []).append(row)
    keywords = {name: Keyword(group) for name, group in rows.items()}
    for row in table.BACKWARD.rows:
        if (name := row.name(row.python)) and not isinstance(row, Tensor):
            keywords[name] = Keyword([], _kind_of(row))
    keywords |= {f"return_{row.field}": Keyword([], "flag") for row in _returned()}
    return keywords | {"out_dtype": Keyword([], "dtype")}


def _returned() -> list[Tensor]:
    return [r for r in table.FORWARD.rows if isinstance(r, Tensor) and Role.RETURNED in r.roles]


def _class_name(c_name: str) -> str:
    name = c_name.removeprefix("attnjit_").title().replace("_", "")
    return "LastError" if name == "Error" else name  # The package's Error is the exception.


def _ctype(field: Field) -> str:
    base = field.type.removesuffix("*")
    is_pointer = base != field.type
    if base.startswith("attnjit_"):
        ctype = f"ctypes.POINTER({_class_name(base)})" if is_pointer else _class_name(base)
    elif is_pointer:
        ctype = "ctypes.c_char_p" if base == "char" else "ctypes.c_void_p"
    else:
        ctype = f"ctypes.c_{base if base == 'size_t' else base.removesuffix('_t')}"
    return f"{ctype} * {field.extent.removeprefix('ATTNJIT_')}" if field.extent else ctype


def _structs(header: Header) -> Iterator[str]:
    for name, members in header.types.items():
        if name in header.callbacks:
            parameters = ", ".join(map(_ctype, members))
            yield f"{_class_name(name)} = ctypes.CFUNCTYPE(None, {parameters})\n"
        else:
            lines = "".join(f'        ("{field.name}", {_ctype(field)}),\n' for field in members)
            yield f"class {_class_name(name)}(ctypes.Structure):\n    _fields_ = (\n{lines}    )\n"


def _dict(name: str, items: Iterable[tuple[str, object]]) -> str:
    return f"{name} = {{\n" + "".join(f'    "{key}": {value},\n' for key, value in items) + "}\n"


def _tuple(name: str, items: Iterable[str | None], comment: str) -> str:
    names = list(dict.fromkeys(item for item in items if item))
    lines = "".join(f'    "{item}",\n' for item in names)
    return f"# {comment}\n{name} = " + (f"(\n{lines})\n" if names[1:] else f'("{names[0]}",)\n')


def _codes(header: Header) -> str:
    dtypes = sorted(
        (header.constants[dtype.name.upper()], dtype.torch)
        for dtype in (*table.REAL_DTYPES, *table.INTEGER_DTYPES)
    )
    return "".join(
        (
            f"MAX_RANK = {header.constants['MAX_RANK']}\n",
            _dict("DTYPES", ((name, code) for code, name in dtypes)),
            _dict("FAMILIES", header.codes("FAMILY").items()),
            _dict("COMPILE_POLICIES", header.codes("COMPILE").items()),
            _dict("EVENT_KINDS", header.codes("EVENT").items()),
            _tuple("STATUSES", header.statuses, "In the order of their codes."),
        )
    )


def _roles() -> str:
    def written_fields(arguments: Arguments) -> Iterator[str]:
        return (row.field for row in arguments.rows if Role.WRITTEN in row.roles)

    rows = table.FORWARD.rows
    written = [row.name(row.python) for row in rows if Role.WRITTEN in row.roles]
    masking = (row.name(row.python) for row in rows if Role.MASK in row.roles)
    refused = (row.name(row.python) for row in rows if row.forward_only)
    gradients = (field.removeprefix("d_") for field in written_fields(table.BACKWARD))
    torch_names = {dtype.name: dtype.torch for dtype in (*table.REAL_DTYPES, *table.INTEGER_DTYPES)}
    returned = (
        (
            f"return_{row.field}",
            f"Returned{_literal((row.field, torch_names[row.dtype], row.axes))}",
        )
        for row in _returned()
    )
    return "".join(
        (
            f"MAX_EXTENT = {MAX_EXTENT}\n",
            f"DROPOUT_RATES = {_literal(astuple(table.RATE))}\n",
            f"DESCALE_RANGE = {_literal(astuple(table.DESCALE))}\n",
            _dict("RETURNED", returned),
            _dict("PAIRS", ((name, json.dumps(text)) for name, text in table.PAIRS.items())),
            _tuple("WRITTEN", written, "The keywords whose tensors a call changes in place."),
            _tuple("SHAPES_MASK", masking, "The keywords that derive_block_mask takes."),
            _tuple("FORWARD_ONLY", (*refused, *written), "A call with these has no gradients."),
            _tuple("DIFFERENTIABLE", gradients, "Each has a gradient, in the field d_<name>."),
            _tuple("APPEND_WRITTEN", written_fields(table.APPEND), "What append_kv writes."),
        )
    )


def _typed_dicts(keywords: dict[str, Keyword]) -> Iterator[str]:
    def hints(names: Iterable[str]) -> str:
        return "".join(f"    {name}: {keywords[name].hint()}\n" for name in names)

    of_lists = [row.field for row in table.KEY_LISTS]
    spelt_out = (*table.FLASH_KEYWORDS, *table.KVCACHE_KEYWORDS, *of_lists)
    yield (
        "class CommonExtras(TypedDict, total=False):\n"
        '    """What every attention function takes, beyond FlashAttention 2\'s arguments."""\n\n'
    ) + hints(name for name in keywords if name not in spelt_out)
    yield (
        "class Extras(CommonExtras, total=False):\n"
        '    """With those that flash_attn_with_kvcache has among its own arguments."""\n\n'
    ) + hints(table.KVCACHE_KEYWORDS)
    sparse = {row.name(row.python) for row in table.WITH_KEY_INDICES}
    yield (
        "class SparseExtras(TypedDict, total=False):\n"
        '    """What sparse_attention takes, beyond its own arguments."""\n\n'
    ) + hints(
        name
        for name in keywords
        if name not in spelt_out and name.removeprefix("return_") in (*sparse, "out_dtype")
    )
    yield (
        "EXTRAS = dict.fromkeys(Extras.__annotations__)"
        "  # Before 2.9, torch cannot trace a frozenset.\n"
        "SPARSE_EXTRAS = dict.fromkeys(SparseExtras.__annotations__)\n"
    )


def fields(header: Header) -> str:
    keywords = _keywords()
    table_of_keywords = _dict("KEYWORDS", ((name, k.text()) for name, k in keywords.items()))
    parts = (*_structs(header), table_of_keywords + _roles(), *_typed_dicts(keywords))
    return "\n\n".join((PREAMBLE, _codes(header), *parts))
