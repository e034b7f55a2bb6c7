"""Answers the imports of FlashAttention 2 and 3, and the questions about their distributions."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from attnjit import _abi

# Each of FlashAttention's modules, and the one here that has its names.
_MODULES = {
    "flash_attn": "v2",
    "flash_attn.flash_attn_interface": "v2",
    "flash_attn.bert_padding": "padding",
    "flash_attn.layers": None,
    "flash_attn.layers.rotary": "rotary",
    "flash_attn_interface": "v3",
    "flash_attn_3": None,
    "flash_attn_3.flash_attn_interface": "v3",
}
# The releases whose interfaces these are, by their top-level modules.
_DISTRIBUTIONS = {
    "flash_attn": ("2.8.3+attnjit", "flash_attn"),
    "flash_attn_3": ("3.0.0+attnjit", "flash_attn_3", "flash_attn_interface"),
}


def install(undo: ExitStack) -> None:
    undo.callback(_refresh_transformers)
    undo.callback(sys.modules.update, _take_modules())  # Those of a real FlashAttention.
    undo.callback(_take_modules)
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    undo.callback(sys.meta_path.remove, finder)
    _refresh_transformers()
    diffusers = sys.modules.get("diffusers.utils.import_utils")
    if diffusers and not str(getattr(diffusers, "_flash_attn_version", "")).endswith("+attnjit"):
        _abi.warn(
            "diffusers looks for FlashAttention only as it is imported; "
            "for its flash backends, call activate(flash_attn=True) before that"
        )


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _MODULES if name in sys.modules}


def _refresh_transformers() -> None:
    """transformers remembers which packages it has found."""
    remembered = getattr(sys.modules.get("transformers.utils.import_utils"), "__dict__", {})
    for name, value in remembered.items():
        if name == "PACKAGE_DISTRIBUTION_MAPPING":
            value.clear()
            value.update(importlib.metadata.packages_distributions())
        elif ("flash_attn" in name or "distribution" in name) and hasattr(value, "cache_clear"):
            value.cache_clear()


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Any, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in _MODULES:
            return None
        spec = importlib.machinery.ModuleSpec(fullname, self, origin="attnjit")
        if any(name.startswith(f"{fullname}.") for name in _MODULES):
            # A real FlashAttention still gives the modules that are not about attention.
            real = importlib.machinery.PathFinder.find_spec(fullname, path)
            spec.submodule_search_locations = list((real and real.submodule_search_locations) or [])
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if own_name := _MODULES[module.__name__]:
            own = importlib.import_module(f"{__name__}.{own_name}")
            vars(module).update({name: getattr(own, name) for name in own.__all__})
        if module.__name__ in _DISTRIBUTIONS:
            vars(module)["__version__"] = _DISTRIBUTIONS[module.__name__][0]

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        wanted = getattr(context, "name", None)
        for name in _DISTRIBUTIONS:
            if wanted is None or wanted.lower().replace("-", "_") == name:
                yield _Distribution(name)


class _Distribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        version, *modules = _DISTRIBUTIONS[name]
        self._texts = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "top_level.txt": "\n".join(modules),
        }

    def read_text(self, filename: str) -> str | None:
        return self._texts.get(filename)

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parent / str(path)
