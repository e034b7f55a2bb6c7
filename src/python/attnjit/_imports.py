"""Acts on a module when the program imports it, without importing it ourselves."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[], object]) -> Callable[[], None]:
    """Runs `action` once the module is imported, which may be now or never.

    It returns a function that ends the wait.
    """
    watch = _Watch(name, action)
    if sys.modules.get(name) is not None:
        action()
    else:
        sys.meta_path.insert(0, watch)
    return watch.end


class _Watch:
    """A finder that lets the others find the module, and stands in for its loader."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action = name, action
        self._is_asking = False  # Python holds its import lock while a finder runs.

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._finish)  # type: ignore[assignment]
        return spec

    def end(self) -> None:
        # Another thread may be walking the list, so it is replaced and not changed.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def _finish(self) -> None:
        self.end()
        self._action()


class _Loader:
    def __init__(self, loader: Any, finish: Callable[[], None]) -> None:
        self._loader, self._finish = loader, finish

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finish()
