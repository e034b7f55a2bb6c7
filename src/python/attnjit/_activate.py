"""The switch that puts attnjit behind the attention functions of other packages."""

from __future__ import annotations

import importlib
from contextlib import AbstractContextManager, ExitStack

from attnjit._options import flag

_installed: dict[str, ExitStack] = {}  # What undoes each integration that is in place.


def activate(
    *, flash_attn: bool = False, quantize: str | None = None, fast_softmax: bool = False
) -> AbstractContextManager[object]:
    """Runs torch's own attention on attnjit, in all threads, wherever attnjit is the faster.

    With `flash_attn`, the packages of FlashAttention 2 and 3 give attnjit's functions too. With
    `quantize`, "fp8_e4m3" or "int8", long inference calls run in 8 bits, which is less accurate.
    It takes effect at once. In a `with`, what this call turned on is turned off at the end.
    """
    wanted = ("pytorch", "flash_attn") if flag("flash_attn", flash_attn) else ("pytorch",)
    with ExitStack() as changes:
        for name in wanted:
            if name not in _installed:
                undo = changes.enter_context(ExitStack())
                _installed[name] = undo
                undo.callback(_installed.pop, name)
                importlib.import_module(f"attnjit.integrations.{name}").install(undo)
        if flag("fast_softmax", fast_softmax) or quantize is not None:
            from attnjit.integrations.pytorch import quantizing

            undo = changes.enter_context(ExitStack())
            _installed["pytorch"].callback(undo.close)  # The choice ends with the switch too.
            quantizing.select(undo, quantizing.Choice(quantize, bool(fast_softmax)))
        return changes.pop_all()


def deactivate() -> None:
    """Undoes every `activate`. A pending backward pass is not affected."""
    for undo in reversed(list(_installed.values())):
        undo.close()
