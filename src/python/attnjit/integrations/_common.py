"""What the backends of all engines share."""

from __future__ import annotations

import importlib.metadata
import os
from typing import TYPE_CHECKING

from attnjit._abi import Error
from attnjit._runtime import prepare

if TYPE_CHECKING:
    import torch

_ALLOW_UNKNOWN = "ATTNJIT_ALLOW_UNKNOWN_ENGINE"


def require_version(engine: str, known: tuple[str, ...]) -> None:
    """`engine` is its name on PyPI, and `known` are releases such as "1.0", with any patch level.

    An engine's backend interface is private. A new release may give a layer a feature that this
    backend would not see, and the result would be wrong with no error.
    """
    version = importlib.metadata.version(engine)
    if ".".join(version.split(".")[:2]) in known or os.environ.get(_ALLOW_UNKNOWN) == "1":
        return
    remedy = (
        f"attnjit's backend is for {engine} {' and '.join(known)}. Install that or a newer "
        f"attnjit, or set {_ALLOW_UNKNOWN}=1 and check the model's answers yourself"
    )
    raise Error("unsupported", f"{engine}'s version", version, remedy)


def load_deployment(device: torch.device) -> None:
    """Loads the kernels of the deployment file, if there is one, so that no request waits."""
    if os.environ.get("ATTNJIT_CONFIG"):
        prepare(device)
