"""Waits for a GPU's default stream, through the driver, for callers that have no torch."""

from __future__ import annotations

import ctypes
import functools

from attnjit._abi import Error

DEFAULT_STREAM = 1  # As DLPack numbers it.


def finish_default_stream(ordinal: int) -> None:
    """In the GPU's primary context, which is the one that frameworks use."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(device), int(ordinal))
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    try:
        _call("cuCtxPushCurrent_v2", context)
        try:
            _call("cuStreamSynchronize", None)
        finally:
            _call("cuCtxPopCurrent_v2", ctypes.byref(context))
    finally:
        _call("cuDevicePrimaryCtxRelease_v2", device)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *args: object) -> None:
    if status := getattr(_driver(), function)(*args):
        remedy = "look for earlier work that faulted on this GPU"
        raise Error("driver_failed", function, f"CUDA error {status}", remedy)
