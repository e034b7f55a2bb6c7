"""The parts of the manual and of the deployment schema that come from the option table."""

import json
import re
from collections.abc import Iterator

import table
from cpp_files import NOTICE, all_spec_flags
from rows import Arguments, Option, Role, Tensor


def _between(text: str, before: str, after: str, lines: str) -> str:
    """Replaces the lines between those that match two patterns."""
    found = re.search(rf"{before}.*\n((?s:.*?))^ *{after}", text, flags=re.M)
    if not found:
        raise LookupError(f"no lines match {before} and then {after}")
    return text[: found.start(1)] + lines + text[found.end(1) :]


def _code(names: str | None) -> str:
    return ", ".join(f"`{name}`" for name in names.split(", ")) if names else ""


def _cells(row: Option) -> Iterator[str]:
    yield _code(row.field)
    python = row.name(row.python)
    if Role.RETURNED in row.roles:
        python = f"{python}, return_{row.field}"
    is_implied = row.field == "seqused_k_offset"  # flash_attn_with_kvcache sets it.
    for name in (row.name(row.cpp), None if is_implied else python):
        yield "=" if name == row.field else _code(name)
    yield _code(row.cli or row.via)
    yield _code(row.sets.key if row.sets else None)
    meaning = row.help
    if isinstance(row, Tensor) and row.dtype:
        meaning = f"{row.dtype} [{', '.join(row.axes)}]: {meaning[0].lower()}{meaning[1:]}"
    yield re.sub(r"\[.*?\]", r"`\g<0>`", meaning).replace("*", "\\*")


def _rows(arguments: Arguments) -> Iterator[str]:
    for heading, rows in arguments.groups.items():
        yield f"| **{heading}** | | | | | |\n"
        for row in rows:
            yield "|" + "".join(f" {cell} |" if cell else " |" for cell in _cells(row)) + "\n"


def with_names(page: str) -> str:
    head = "| C | C++ | Python | CLI | Deployment flag | Meaning |\n" + "|---" * 6 + "|\n"
    rows = "".join(row for arguments in table.ALL for row in _rows(arguments))
    return _between(page, f"<!-- {NOTICE}", "<!-- End of", f"\n{head}{rows}\n")


def with_flags_and_dtypes(schema: str) -> str:
    def line(key: str, description: str) -> str:
        described = {"description": description} if description else {}
        return f'        "{key}": {json.dumps(described | {"$ref": "#/$defs/flags"})},\n'

    flags = "".join(line(flag.key, flag.help) for flag in all_spec_flags())
    schema = _between(schema, r'"layout": \{"\$ref"', '"bias": ', flags)
    dtypes = [dtype.name for dtype in table.REAL_DTYPES]
    for key, names in {"dtype": dtypes, "other_dtype": ["same", *dtypes]}.items():
        schema = re.sub(rf'(?<="{key}": {{"enum": )\[.*?\]', json.dumps(names), schema)
    return schema
