"""The functions of attnjit.h, through ctypes."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_void_p
from pathlib import Path

from attnjit._structs import (
    AppendArgs,
    BackwardArgs,
    ConvertArgs,
    ForwardArgs,
    LastError,
    MergeArgs,
    PrepareArgs,
    RuntimeOptions,
    Stats,
    Support,
)


class Error(RuntimeError):
    """A refused or failed call. `code` names its kind, such as "invalid_argument"."""

    CODES = (
        "ok",
        "invalid_argument",
        "invalid_config",
        "unsupported",
        "compiler_unavailable",
        "compile_failed",
        "compile_forbidden",
        "driver_unavailable",
        "driver_failed",
        "io_failed",
        "internal_error",
    )

    def __init__(self, code: str, field: str, value: object, remedy: str) -> None:
        self.code, self.field, self.value, self.remedy = code, field, str(value), remedy
        super().__init__(code, field, self.value, remedy)

    def __str__(self) -> str:
        return f"{self.field} is {self.value}: {self.remedy}"


_library = ctypes.CDLL(str(Path(__file__).with_name("libattnjit.so")))
_library.attnjit_version.restype = c_char_p
_library.attnjit_last_error.restype = POINTER(LastError)
_library.attnjit_runtime_create.argtypes = (POINTER(RuntimeOptions), POINTER(c_void_p))
_library.attnjit_runtime_destroy.argtypes = (c_void_p,)
_library.attnjit_runtime_destroy.restype = None
_library.attnjit_prepare.argtypes = (c_void_p, POINTER(PrepareArgs), c_void_p)
_library.attnjit_forward.argtypes = (c_void_p, POINTER(ForwardArgs), c_void_p)
_library.attnjit_backward.argtypes = (c_void_p, POINTER(BackwardArgs), c_void_p)
_library.attnjit_derive_block_mask.argtypes = (c_void_p, POINTER(ForwardArgs), c_void_p)
_library.attnjit_append_kv.argtypes = (c_void_p, POINTER(AppendArgs), c_void_p)
_library.attnjit_merge_states.argtypes = (c_void_p, POINTER(MergeArgs), c_void_p)
_library.attnjit_convert.argtypes = (c_void_p, POINTER(ConvertArgs), c_void_p)
_library.attnjit_query.argtypes = (c_void_p, POINTER(ForwardArgs), c_char_p, POINTER(Support))
_library.attnjit_query_backward.argtypes = (
    c_void_p,
    POINTER(BackwardArgs),
    c_char_p,
    POINTER(Support),
)
_library.attnjit_get_stats.argtypes = (c_void_p, POINTER(Stats))

_shared: dict[str, c_void_p] = {}
_options_in_use: list[RuntimeOptions] = []


def _check(status: int) -> None:
    if status != 0:
        error = _library.attnjit_last_error().contents
        parts = (part.decode(errors="replace") for part in (error.field, error.value, error.remedy))
        raise Error(Error.CODES[status], *parts)


def _runtime() -> c_void_p:
    """The process's one runtime. It reads the environment on first use."""
    if not _shared:
        created = c_void_p()
        _check(_library.attnjit_runtime_create(None, ctypes.byref(created)))
        # setdefault settles a race with no lock that a fork could leave held.
        if _shared.setdefault("runtime", created) is not created:
            _library.attnjit_runtime_destroy(created)
    return _shared["runtime"]


def replace_runtime(options: RuntimeOptions) -> None:
    """Other threads may be inside the old one, so it and its log callback are kept."""
    options.size = ctypes.sizeof(options)
    created = c_void_p()
    _check(_library.attnjit_runtime_create(options, ctypes.byref(created)))
    _shared["runtime"] = created
    _options_in_use.append(options)


def generation() -> int:
    """Changes with the runtime, and so with the answers to queries."""
    return len(_options_in_use)


def workspace_bytes(args: ForwardArgs | BackwardArgs, target: bytes) -> int:
    """0 if this call needs none."""
    args.size = ctypes.sizeof(args)
    support = Support(size=ctypes.sizeof(Support))
    is_forward = isinstance(args, ForwardArgs)
    query = _library.attnjit_query if is_forward else _library.attnjit_query_backward
    _check(query(_runtime(), args, target, support))
    return int(support.workspace_bytes) if support.uses_workspace else 0


def launch(function: str, args: ctypes.Structure, stream: int) -> None:
    args.size = ctypes.sizeof(args)
    if status := getattr(_library, function)(_runtime(), args, stream):
        _check(status)


def stats() -> dict[str, float]:
    """Counts kernels, as `disk_hits`, `misses`, `compiles` and `evictions`; `cache_errors`; and
    `compile_seconds` and `wait_seconds`."""
    counts = Stats(size=ctypes.sizeof(Stats))
    _check(_library.attnjit_get_stats(_runtime(), counts))
    return {name: getattr(counts, name) for name, *_ in Stats._fields_[1:]}


def version() -> str:
    return str(_library.attnjit_version().decode())
