"""The C ABI of attnjit.h, through ctypes."""

from __future__ import annotations

import ctypes
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from pathlib import Path

MAX_RANK = 5
DTYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4}


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class ForwardArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("q", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("has_scale", c_int32),
        ("scale", c_float),
        ("causal", c_int32),
        ("mask_alignment", c_int32),
        ("sm_margin", c_int32),
        ("refuse_simt", c_int32),
        ("cu_seqlens_q", Tensor),
        ("cu_seqlens_k", Tensor),
        ("seqused_q", Tensor),
        ("seqused_k", Tensor),
        ("page_table", Tensor),
        ("page_starts", Tensor),
        ("last_page_lengths", Tensor),
        ("fault", Tensor),
        ("max_q", c_int32),
        ("max_k", c_int32),
        ("offsets", Tensor),
        ("prefixes", Tensor),
        ("offset", c_int32),
        ("has_window", c_int32),
        ("window_left", c_int32),
        ("window_right", c_int32),
        ("chunk", c_int32),
        ("key_start", c_int32),
        ("sink_tokens", c_int32),
        ("prefix", c_int32),
        ("bias", Tensor),
        ("sinks", Tensor),
        ("alibi_slopes", Tensor),
        ("alibi_heads", c_int32),
        ("alibi_first_head", c_int32),
        ("softcap", c_float),
        ("batch_invariant", c_int32),
    )


class Support(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("workspace_bytes", c_size_t),
        ("family", c_int32),
        ("uses_workspace", c_int32),
    )


class Stats(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("compiles", c_uint64),
        ("disk_hits", c_uint64),
        ("compile_seconds", c_double),
    )


class LastError(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("status", c_int64),
        ("field", c_char_p),
        ("value", c_char_p),
        ("remedy", c_char_p),
        ("message", c_char_p),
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
_library.attnjit_runtime_create.argtypes = (c_void_p, POINTER(c_void_p))
_library.attnjit_runtime_destroy.argtypes = (c_void_p,)
_library.attnjit_runtime_destroy.restype = None
_library.attnjit_forward.argtypes = (c_void_p, POINTER(ForwardArgs), c_void_p)
_library.attnjit_query.argtypes = (c_void_p, POINTER(ForwardArgs), c_char_p, POINTER(Support))
_library.attnjit_get_stats.argtypes = (c_void_p, POINTER(Stats))

_shared: dict[str, c_void_p] = {}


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


def workspace_bytes(args: ForwardArgs, target: bytes) -> int:
    """0 if this call needs none."""
    args.size = ctypes.sizeof(args)
    support = Support(size=ctypes.sizeof(Support))
    _check(_library.attnjit_query(_runtime(), args, target, support))
    return int(support.workspace_bytes) if support.uses_workspace else 0


def forward(args: ForwardArgs, stream: int) -> None:
    args.size = ctypes.sizeof(args)
    _check(_library.attnjit_forward(_runtime(), args, stream))


def stats() -> dict[str, float]:
    """Counts of this process: `compiles`, `disk_hits` and `compile_seconds`."""
    counts = Stats(size=ctypes.sizeof(Stats))
    _check(_library.attnjit_get_stats(_runtime(), counts))
    return {name: getattr(counts, name) for name in ("compiles", "disk_hits", "compile_seconds")}


def version() -> str:
    return str(_library.attnjit_version().decode())
