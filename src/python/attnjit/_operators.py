"""Has torch know attnjit's operators as soon as both packages are imported, in either order.

A saved program needs them before it calls anything, and a FlopCounterMode as it is made.
"""

import contextlib
import importlib

from attnjit._imports import after_import


def _register() -> None:
    # A torch that is too old must still import. The first call on its tensors raises the error.
    with contextlib.suppress(Exception):
        importlib.import_module("attnjit._torch.dispatch")
        importlib.import_module("attnjit._flex.ops")


after_import("torch", _register)
