"""Fused attention kernels, generated at run time.

Importing this package starts neither torch, JAX, the GPU driver nor the compiler.
"""

import importlib as _importlib
import typing as _typing

from attnjit import _operators  # noqa: F401
from attnjit._abi import Error, stats, version
from attnjit._activate import activate, deactivate
from attnjit._backward import Gradients, backward
from attnjit._context_parallel import context_parallel_attention
from attnjit._convert import amax, convert, quantize
from attnjit._flash import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from attnjit._flex import flex_attention
from attnjit._helpers import append_kv, derive_block_mask
from attnjit._kvcache import flash_attn_with_kvcache
from attnjit._merge import merge_states
from attnjit._query import Support, query
from attnjit._runtime import Event, configure, prepare
from attnjit._sdpa import scaled_dot_product_attention
from attnjit._sparse import sparse_attention
from attnjit._transformers import register_transformers

__version__ = version()
__all__ = [
    "Error",
    "Event",
    "Gradients",
    "Support",
    "__version__",
    "activate",
    "amax",
    "append_kv",
    "backward",
    "configure",
    "context_parallel_attention",
    "convert",
    "deactivate",
    "derive_block_mask",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
    "flex_attention",
    "merge_states",
    "prepare",
    "quantize",
    "query",
    "register_transformers",
    "scaled_dot_product_attention",
    "sparse_attention",
    "stats",
]

if not _typing.TYPE_CHECKING:  # A type checker would take any name for valid.

    def __getattr__(name: str) -> object:
        if name == "jax":
            return _importlib.import_module("attnjit.jax")
        raise AttributeError(f"module 'attnjit' has no attribute {name!r}")
