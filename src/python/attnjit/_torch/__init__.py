"""The part of the package that imports torch."""

import torch  # noqa: F401 (its import may import the modules here, so none must be half done)
