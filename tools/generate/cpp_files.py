"""The C++ that comes from the option table. src/options/options.hpp says what it does."""

from collections.abc import Iterable, Iterator

import table
from header import Header
from rows import (
    ANY_FLOAT,
    AXES,
    SAME,
    Arguments,
    DType,
    Flag,
    Integer,
    Length,
    Number,
    Option,
    Role,
    SpecFlag,
    Tensor,
    Text,
    Vector,
)

NOTICE = "Generated from src/options/table.py by `tools/dev generate`. Do not edit."


def all_spec_flags() -> list[SpecFlag]:
    flags = [row.sets for row in table.FORWARD.rows] + [arguments.sets for arguments in table.ALL]
    return list(dict.fromkeys(flag for flag in flags if flag))


def _file(*lines: str) -> str:
    return "\n".join((f"// {NOTICE}", "// clang-format off", *lines, ""))


def _unit(includes: Iterable[str], lines: Iterable[str], namespace: str) -> list[str]:
    opening = [*(f"#include {path}" for path in includes), "", f"namespace {namespace} {{", ""]
    return [*opening, *lines, "", f"}}  // namespace {namespace}"]


def _header(includes: Iterable[str], *lines: str, namespace: str = "attnjit") -> str:
    return _file("#pragma once", "", *_unit(includes, lines, namespace))


def _block(opening: str, body: Iterable[str], closing: str = "}") -> list[str]:
    return [f"{opening} {{", *(f"  {line}" if line else "" for line in body), closing]


def _member(flag: SpecFlag) -> str:
    return flag.member or flag.key


def spec_members() -> str:
    return _file(
        *(
            f"bool {_member(flag)} = false;" + (f"  ///< {flag.help}" if flag.help else "")
            for flag in all_spec_flags()
        )
    )


def spec_flags() -> str:
    def entry(flag: SpecFlag) -> str:
        is_returned = any(r.sets == flag and Role.RETURNED in r.roles for r in table.FORWARD.rows)
        suits_lists = any(row.sets == flag for row in table.WITH_KEY_INDICES)
        booleans = f", {is_returned}, true".lower() if suits_lists else ", true" * is_returned
        return f'{{"{flag.key}", &Spec::{_member(flag)}{booleans}}},'

    return _file(*map(entry, all_spec_flags()))


def dtype_names() -> str:
    def names(variable: str, dtypes: tuple[DType, ...]) -> list[str]:
        proper = [(dtype.name, dtype) for dtype in dtypes]
        aliases = [(alias, dtype) for dtype in dtypes for alias in dtype.aliases.split()]
        entries = (f'    {{"{name}", DType::{d.cpp or d.name}}},' for name, d in proper + aliases)
        return [f"inline constexpr auto {variable} = make_names<DType>({{", *entries, "});"]

    return _header(
        ("<attnjit/types.hpp>", '"support/names.hpp"'),
        "/// The dtypes that attention is computed on.",
        *names("dtype_names", table.REAL_DTYPES),
        *names("integer_names", table.INTEGER_DTYPES),
    )


def plain_options(header: Header) -> str:
    def members() -> Iterator[str]:
        for row in table.FORWARD.rows:
            if row.call != SAME:
                continue
            if isinstance(row, Vector):
                yield f"View {row.field};  ///< {row.help}."
            elif isinstance(row, Flag):
                yield f"bool {row.field} = false;  ///< {row.help}."
            elif isinstance(row, Number):
                c_type = header.type_of(table.FORWARD.struct, row.field)
                yield f"{c_type.replace('int32_t', 'int')} {row.field} = 0;  ///< {row.help}."

    return _header(
        ('"spec/view.hpp"',),
        "/// The members of a Call that no other part of it holds.",
        *_block("struct PlainOptions", members(), "};"),
    )


def returned_vectors() -> str:
    rows = [r for r in table.FORWARD.rows if isinstance(r, Vector) and Role.RETURNED in r.roles]
    members = ("std::string_view name;", "Tensor ForwardArgs::* member;")
    return _header(
        ("<array>", "<string_view>", "<attnjit/forward_args.hpp>"),
        "/// An optional output of one dimension, which Python and the CLI allocate on request.",
        *_block("struct ReturnedVector", members, "};"),
        "",
        f"inline constexpr std::array<ReturnedVector, {len(rows)}> returned_vectors{{{{",
        *(f'    {{"{row.field}", &ForwardArgs::{row.name(row.cpp)}}},' for row in rows),
        "}};",
    )


def _is_on(row: Option) -> str:
    if isinstance(row, Tensor):
        return f"is_given(args.{row.field})"
    return f"args.{row.field} != {'nullptr' if isinstance(row, Text) else 0}"


def _refusals_beside_key_indices() -> Iterator[str]:
    # These may be set where there is no window and no input.
    always_set = ("has_window", "mod_inputs")
    for row in table.FORWARD.rows:
        if row in table.WITH_KEY_INDICES or row.field in always_set:
            continue
        is_on = _is_on(row)
        if isinstance(row, Number) and row.range == table.WINDOW_SIDE:
            is_on = f"args.has_window != 0 ? args.{row.field} != -1 : {is_on}"
        yield f'if ({is_on}) refuse_beside_key_indices("{row.field}");'


def _range_check(row: Number, c_type: str) -> Iterator[str]:
    if not row.range:
        return
    ends = (row.range.least, row.range.most)
    suffix = "F" if c_type == "float" else ""
    least, most = (end if isinstance(row, Integer) else f"{float(end)}{suffix}" for end in ends)
    remedy = f', "{row.range.remedy}"' if row.range.remedy else ""
    yield f'require_within("{row.field}", args.{row.field}, {least}, {most}{remedy});'


def _length(row: Vector, batch: str, heads: str) -> str:
    axis = "std::nullopt" if row.length == Length.ANY else AXES[row.length]
    return axis.replace("batch", batch).replace("heads", heads)


def _reading(arguments: Arguments, header: Header) -> Iterator[str]:
    for row in arguments.rows:
        field, member = row.field, row.name(row.call)
        if isinstance(row, Number):
            yield from _range_check(row, header.type_of(arguments.struct, field))
        if member and isinstance(row, Number):
            yield f"call.{member} = args.{field};"
        elif member and isinstance(row, Flag):
            yield f"call.{member} = {_is_on(row)};"
        elif isinstance(row, Vector):
            length = _length(row, "call.batch.size", "call.heads()")
            dtype = "any_float" if row.dtype == ANY_FLOAT else f"DType::{row.dtype}"
            yield f"if ({_is_on(row)})"
            yield (
                f'  call.{member} = checked_vector("{field}", args.{field}, {dtype}, '
                f'{length}, "{row.length.value}");'
            )
    for flag in all_spec_flags():
        if setters := [_is_on(row) for row in arguments.rows if row.sets == flag]:
            yield f"call.spec.{_member(flag)} = {' || '.join(setters)};"


def _views(function: str, arguments: Arguments, role: Role) -> list[str]:
    members = (
        row.name(row.call)
        for row in arguments.rows
        if role in row.roles and not isinstance(row, Flag | Number)
    )
    body = (f"list.add(call.{member});" for member in members if member)
    return ["", *_block(f"void {function}(const {arguments.call}& call, ViewList& list)", body)]


def options(header: Header) -> str:
    lines: list[str] = []
    for arguments in table.ALL:
        reader = f"void read_options(const {arguments.struct}& args, {arguments.call}& call)"
        lines += _block(reader, _reading(arguments, header))
        lines += _views("add_tensors", arguments, Role.NONE)
        lines += [*_views("add_outputs", arguments, Role.WRITTEN), ""]
    refusals = (
        line
        for row in table.FORWARD.rows
        if row.forward_only
        for line in (
            f"if ({_is_on(row)})",
            f'  fail(ErrorCode::unsupported, "{row.field}", "given", "{row.forward_only}");',
        )
    )
    lines += _block("void refuse_forward_only(const attnjit_forward_args& args)", refusals)
    beside_lists = "void refuse_positional_options(const attnjit_forward_args& args)"
    lines += ["", *_block(beside_lists, _refusals_beside_key_indices())]
    lines += _views("add_mask_tensors", table.FORWARD, Role.MASK)
    checks = ("append_call", "backward_call", "checks", "convert_call")
    includes = ('"options/options.hpp"', *(f'"spec/{name}.hpp"' for name in checks))
    return _file(*_unit(includes, lines, "attnjit"))


def plain_flags() -> str:
    structs = {"forward": table.FORWARD, "backward": table.BACKWARD}
    # Each row, and the member that its flag sets.
    flags = [
        (row, row.field if isinstance(row, Vector) else f"{name}.{row.name(row.cpp)}")
        for name, arguments in structs.items()
        for row in arguments.rows
        if row.cli
    ]
    vectors = [row for row, _ in flags if isinstance(row, Vector)]

    def added(row: Option, member: str) -> str:
        verb = "add_flag" if isinstance(row, Flag | Vector) else "add_option"
        is_random = isinstance(row, Vector) and Role.WRITTEN not in row.roles
        return f'command.{verb}("{row.cli}", {member}, "{row.help}{", at random" * is_random}");'

    def sampled(row: Option, member: str, flag: SpecFlag) -> str:
        value = row.sample if isinstance(row, Number) else "true"
        return f"if (spec.{_member(flag)}) {member} = {value};"

    outlines = (
        f"if ({row.field}) args.{row.name(row.cpp)} = "
        f"{{nullptr, DType::{'fp32' if row.dtype == ANY_FLOAT else row.dtype}, "
        f"{{{_length(row, 'sizes.batch', 'sizes.heads')}}}}};"
        for row in vectors
    )
    of_backward = ", ".join(f'"{row.cli}"' for row in table.BACKWARD.rows if row.cli)
    body = [
        "ForwardArgs forward;  ///< With no tensors.",
        "BackwardArgs backward;",
        *(f"bool {row.field} = false;" for row in vectors),
        "",
        f"static constexpr std::array of_backward{{{of_backward}}};",
        "",
        "template <class Command>",
        *_block("void add_to(Command& command)", (added(*flag) for flag in flags)),
        "",
        "/// Turns on what the spec has, with ordinary values.",
        *_block(
            "void sample(const Spec& spec)",
            (sampled(row, member, row.sets) for row, member in flags if row.sets),
        ),
        "",
        "/// With no memory behind the vectors.",
        *_block(
            "ForwardArgs outline(const harness::Sizes& sizes) const",
            ("ForwardArgs args = forward;", *outlines, "return args;"),
        ),
    ]
    return _header(
        ("<attnjit/attnjit.hpp>", '"harness/problem.hpp"'),
        "/// The flags that each set one option of a call.",
        *_block("struct PlainFlags", body, "};"),
        namespace="attnjit::cli",
    )
