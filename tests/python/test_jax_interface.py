"""Holds our declarations of XLA's foreign function interface to XLA's own header."""

import importlib.util
import subprocess
from pathlib import Path

import pytest

HEADER = "xla/ffi/api/c_api.h"
# For each struct of ours: theirs, and our name and theirs for each field that is used.
STRUCTS = {
    "Extension": ("InternalExtension", {"type": "type"}),
    "Version": ("Api_Version", {"major": "major_version", "minor": "minor_version"}),
    "Metadata": ("Metadata", {"version": "api_version", "traits": "traits"}),
    "MetadataExtension": ("Metadata_Extension", {"metadata": "metadata"}),
    "ErrorArgs": ("Error_Create_Args", {"message": "message", "code": "errc"}),
    "StreamArgs": ("Stream_Get_Args", {"context": "ctx", "stream": "stream"}),
    "Api": ("Api", {"create_error": "XLA_FFI_Error_Create", "get_stream": "XLA_FFI_Stream_Get"}),
    "Buffer": ("Buffer", {"data": "data"}),
    "Buffers": ("Args", {"count": "size", "items": "args"}),
    "Name": ("ByteSpan", {"text": "ptr", "length": "len"}),
    "Array": ("Array", {"count": "size", "data": "data"}),
    "Attributes": (
        "Attrs",
        {"count": "size", "types": "types", "names": "names", "items": "attrs"},
    ),
    "CallFrame": (
        "CallFrame",
        {"extension": "extension_start", "api": "api", "context": "ctx"}
        | {"arguments": "args", "results": "rets", "attributes": "attrs"},
    ),
}
CLAIMS = [
    "api_major == XLA_FFI_API_MAJOR && api_minor <= XLA_FFI_API_MINOR",
    "metadata_extension == XLA_FFI_Extension_Metadata",
    "array_attribute == XLA_FFI_AttrType_ARRAY",
    "invalid_argument == XLA_FFI_Error_Code_INVALID_ARGUMENT",
    "internal_error == XLA_FFI_Error_Code_INTERNAL",
    "offsetof(Buffers, count) == offsetof(XLA_FFI_Rets, size)",
    "offsetof(Buffers, items) == offsetof(XLA_FFI_Rets, rets)",
]


def test_our_declarations_agree_with_xlas_header(root, build, tmp_path):
    package = importlib.util.find_spec("jaxlib")
    folder = Path(package.origin).parent if package else next(build.glob("jax/*/jaxlib"), None)
    if folder is None:
        pytest.skip("no jaxlib")
    claims = list(CLAIMS)
    for ours, (theirs, fields) in STRUCTS.items():
        for own, their in fields.items():
            claims.append(f"offsetof({ours}, {own}) == offsetof(XLA_FFI_{theirs}, {their})")
            claims.append(f"sizeof({ours}::{own}) == sizeof(XLA_FFI_{theirs}::{their})")
    lines = [f'#include "{HEADER}"', '#include "python/xla.hpp"', "using namespace attnjit::xla;"]
    source = tmp_path / "claims.cpp"
    source.write_text("\n".join(lines + [f"static_assert({claim});" for claim in claims]))
    folders = ["-isystem", folder / "include", "-I", root / "src"]
    command = ["c++", "-std=c++20", "-fsyntax-only", *folders, source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
