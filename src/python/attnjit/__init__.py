"""Fused attention kernels, generated at run time.

Importing this package starts neither torch, the GPU driver nor the compiler.
"""

from attnjit._abi import Error, stats, version
from attnjit._flash import flash_attn_func

__version__ = version()
__all__ = ["Error", "__version__", "flash_attn_func", "stats"]
