"""JAX for the tests: on its GPU, or under tests/emulated/emulate on two CPU devices."""

import ctypes
import os
import sys

import pytest
from device import EMULATED

if EMULATED:  # tools/dev installs it there, for one version of Python.
    sys.path.append(f"{os.environ['ATTNJIT_BUILD']}/jax/{sys.implementation.cache_tag}")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
jax = pytest.importorskip("jax")

if EMULATED:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    from attnjit import _abi
    from attnjit.jax import _ffi

    _host = ctypes.CDLL("libhost_memory.so")
    _handler = ctypes.cast(_abi.xla_handler, ctypes.c_void_p)
    ctypes.c_void_p.in_dll(_host, "xla_handler").value = _handler.value
    jax.ffi.register_ffi_target(_ffi.HANDLER, jax.ffi.pycapsule(_host.xla_handler_on_host))
    _ffi.gpu_target = EMULATED.encode
