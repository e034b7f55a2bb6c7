"""The functions of attnjit.h and of the C++ in src/python, through ctypes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import (
    POINTER,
    addressof,
    c_bool,
    c_char_p,
    c_int32,
    c_size_t,
    c_ssize_t,
    c_void_p,
    py_object,
)
from functools import partial
from pathlib import Path

from attnjit._fields import (
    DTYPES,
    STATUSES,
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
    Tensor,
)


class Error(RuntimeError):
    """A refused or failed call. `code` names its kind, such as "invalid_argument"."""

    CODES = STATUSES

    def __init__(self, code: str, field: str, value: object, remedy: str) -> None:
        self.code, self.field, self.value, self.remedy = code, field, str(value), remedy
        super().__init__(code, field, self.value, remedy)

    def __str__(self) -> str:
        return f"{self.field} is {self.value}: {self.remedy}"


class Extents(ctypes.Structure):
    """A call's lengths as the library sees them. `mask_heads` is 1 if all heads have one mask."""

    _fields_ = tuple(
        (name, c_int32)
        for name in ("batch", "heads", "max_q", "max_k", "mask_heads", "cell_queries", "cell_keys")
    )


class Arguments(ctypes.Structure):
    """The structs of a call of attention. Only a backward call uses the second."""

    _fields_ = (("forward", ForwardArgs), ("backward", BackwardArgs))


class AlreadyRead(bytes):
    """An attnjit_tensor, which stands in a call for an array that was read in Python."""


class Reader(ctypes.Structure):
    """How the library reads one framework's tensors. arguments.hpp explains the fields."""

    _fields_ = (
        ("already_read", py_object),
        ("table", c_void_p),
        ("tensor_type", py_object),
        ("parameter_type", py_object),
        ("is_neg", py_object),
        ("barred_attribute", py_object),
        ("device_type", c_int32),
    )


NO_TABLE = Reader(AlreadyRead)
NOT_PLAIN = -1  # In place of a stream, where the library cannot take a value as it is.

_PATH = str(Path(__file__).with_name("libattnjit.so"))
_library = ctypes.CDLL(_PATH)  # Its calls release the GIL, since one may compile for seconds.
_library.attnjit_version.restype = c_char_p
_library.attnjit_last_error.restype = POINTER(LastError)
_library.attnjit_runtime_create.argtypes = (POINTER(RuntimeOptions), POINTER(c_void_p))
_library.attnjit_python_replace_runtime.restype = None
_library.attnjit_prepare.argtypes = (c_void_p, POINTER(PrepareArgs), c_void_p)
_library.attnjit_forward.argtypes = (c_void_p, POINTER(ForwardArgs), c_void_p)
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
_library.attnjit_python_extents.argtypes = (POINTER(ForwardArgs), POINTER(Extents))
_library.attnjit_python_is_quantised.restype = c_bool
_library.attnjit_python_check_training.argtypes = (c_int32, c_bool, c_bool)
_library.attnjit_python_warn.argtypes = (c_void_p, c_char_p)
_library.attnjit_python_has_dense_rows.restype = c_bool
_library.attnjit_python_read_dltensor.argtypes = (c_void_p, POINTER(Tensor), c_bool)
_library.attnjit_python_read_dltensor.restype = c_bool
xla_handler = _library.attnjit_python_xla_handler  # Only XLA calls it.

# These are entered with the GIL, and raise any exception that is set when they return.
_with_gil = ctypes.PyDLL(_PATH)
fill, fill_attention = _with_gil.attnjit_python_fill, _with_gil.attnjit_python_fill_attention
fill.argtypes = (POINTER(Reader), py_object, py_object, c_void_p)
fill_attention.argtypes = (*fill.argtypes, c_void_p, c_size_t)
fill.restype = fill_attention.restype = c_ssize_t
_attend = _with_gil.attnjit_python_attend
_attend.argtypes = (py_object,)

_open_capsule = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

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
        found = c_void_p()
        _check(_library.attnjit_python_runtime(ctypes.byref(found)))
        _shared.setdefault("runtime", found)  # Another thread may have replaced it meanwhile.
    return _shared["runtime"]


def replace_runtime(options: RuntimeOptions) -> None:
    """Other threads may be inside the old runtime, so it and its log callback are kept."""
    options.size = ctypes.sizeof(options)
    created = c_void_p()
    _check(_library.attnjit_runtime_create(options, ctypes.byref(created)))
    _library.attnjit_python_replace_runtime(created)
    _shared["runtime"] = created
    _options_in_use.append(options)


def attend(
    is_backward: bool,
    reader: Reader,
    places: dict[str, bytes],
    call: dict[str, object],
    stream: int | None,
    target: bytes | None,
    new_workspace: Callable[[int], int],
) -> bool:
    """Launches the call, or returns False if a value is not plain.

    Without a stream, the reader's table gives it. With a target, a call that needs a workspace on
    that GPU gets its address from `new_workspace(bytes)`.
    """
    runtime = (_shared.get("runtime") or _runtime()).value
    arguments = runtime, is_backward, addressof(reader), places, call, stream, target, new_workspace
    status: int = _attend(arguments)
    if status > 0:
        _check(status)
    return status != NOT_PLAIN


forward, backward = partial(attend, False), partial(attend, True)


def query(args: ForwardArgs | BackwardArgs, target: bytes | None) -> Support:
    support = Support(size=ctypes.sizeof(Support))
    ask = _library.attnjit_query if type(args) is ForwardArgs else _library.attnjit_query_backward
    _check(ask(_runtime(), args, target, support))
    return support


def launch(function: str, args: ctypes.Structure, stream: int) -> None:
    args.size = ctypes.sizeof(args)
    if status := getattr(_library, function)(_runtime(), args, stream):
        _check(status)


def exchange_table(kind: type) -> int | None:
    """DLPack's C functions for reading arrays of this type, if it has them."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    return None if capsule is None else int(_open_capsule(capsule, b"dlpack_exchange_api"))


def read_capsule(capsule: object, field: Tensor, may_be_scalar: bool) -> bool:
    """Reads what `__dlpack__` returned. False if the field cannot hold its dtype or rank."""
    tensor = _open_capsule(capsule, b"dltensor")
    return bool(_library.attnjit_python_read_dltensor(tensor, field, may_be_scalar))


def extents(args: ForwardArgs) -> Extents:
    found = Extents()
    _check(_library.attnjit_python_extents(args, found))
    return found


def default_out_dtype(q: str, v: str) -> str:
    """For a q and a v of these dtypes. All three are keys of DTYPES."""
    code = _library.attnjit_python_default_out_dtype(DTYPES[q], DTYPES[v])
    return next(name for name in DTYPES if DTYPES[name] == code)


def is_quantised(dtype: str) -> bool:
    return bool(_library.attnjit_python_is_quantised(DTYPES[dtype]))


def training_refusal(
    dtype: str = "bfloat16", has_score_mod: bool = False, has_derivative: bool = False
) -> tuple[str, ...] | None:
    """The parts of the Error with which the backward pass would refuse such a call, if it would."""
    try:
        _check(_library.attnjit_python_check_training(DTYPES[dtype], has_score_mod, has_derivative))
    except Error as error:
        return error.args
    return None


def has_dense_rows(tensor: AlreadyRead) -> bool:
    return bool(_library.attnjit_python_has_dense_rows(tensor))


def warn(message: str) -> None:
    _check(_library.attnjit_python_warn(_runtime(), message.encode(errors="replace")))


def stats() -> dict[str, float]:
    """Counts kernels, as `disk_hits`, `misses`, `compiles` and `evictions`; `cache_errors`; and
    `compile_seconds` and `wait_seconds`."""
    counts = Stats(size=ctypes.sizeof(Stats))
    _check(_library.attnjit_get_stats(_runtime(), counts))
    return {name: getattr(counts, name) for name, *_ in Stats._fields_[1:]}


def version() -> str:
    return str(_library.attnjit_version().decode())
