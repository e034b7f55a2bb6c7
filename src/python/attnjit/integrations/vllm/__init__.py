"""attnjit as an attention backend of vLLM. docs/vllm.md has the manual.

vLLM runs `register` in each of its processes, whichever backend is chosen. So this module only
gives it names, and vLLM imports the classes when one of them is asked for.
"""

from __future__ import annotations

import importlib
import logging
import os
from typing import Any

from attnjit._abi import Error
from attnjit.integrations._common import require_version

KNOWN_VERSIONS = ("0.36",)

_BACKENDS = {
    "ATTNJIT": f"{__name__}.Backend",
    "ATTNJIT_MLA": f"{__name__}.MLABackend",
    "ATTNJIT_MLA_SPARSE": f"{__name__}.SparseMLABackend",
}
_MODULES = {
    "Backend": "backend",
    "MLABackend": "mla",
    "MLAPrefill": "mla_prefill",
    "SparseMLABackend": "mla_sparse",
}


def __getattr__(name: str) -> Any:
    """Checks the version first, since in another the import itself may fail."""
    if name not in _MODULES:
        raise AttributeError(name)
    require_version("vllm", KNOWN_VERSIONS)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def register() -> None:
    """The plugin's entry point. It may run more than once."""
    try:
        _add_names()
    except (ImportError, AttributeError):
        # Whoever has not chosen attnjit must still be able to start this vLLM.
        try:
            require_version("vllm", KNOWN_VERSIONS)
        except Error as error:
            logging.getLogger(__name__).warning("%s", error)
            return
        raise
    _replace_built_in()


def _add_names() -> None:
    from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum
    from vllm.v1.attention.backends.registry import AttentionBackendEnum

    for name, path in _BACKENDS.items():
        _add_member(AttentionBackendEnum, name, path)
    _add_member(MLAPrefillBackendEnum, "ATTNJIT", f"{__name__}.MLAPrefill")


def _add_member(names: Any, name: str, path: str) -> None:
    if name not in names.__members__:
        # A spawned process unpickles its config before it loads plugins, and would lack the name.
        names.register(name, path).__reduce_ex__ = lambda _: (_unpickled, (names, name))


def _unpickled(names: Any, name: str) -> Any:
    _add_names()
    return names[name]


def _replace_built_in() -> None:
    """For layers whose backend vLLM picks by itself, such as those of a draft model."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    for name in os.environ.get("ATTNJIT_VLLM_REPLACES", "").upper().replace(",", " ").split():
        if name not in AttentionBackendEnum.__members__:
            remedy = f"use some of {', '.join(AttentionBackendEnum.__members__)}"
            raise Error("invalid_argument", "ATTNJIT_VLLM_REPLACES", name, remedy)
        ours = "ATTNJIT_MLA" if "MLA" in name else "ATTNJIT"
        ours += "_SPARSE" if "MLA_SPARSE" in name else ""
        register_backend(AttentionBackendEnum[name], _BACKENDS[ours])
