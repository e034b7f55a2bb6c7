"""vLLM's kinds of KV cache, as attnjit's pools and keywords."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from vllm.platforms import current_platform

# By --kv-cache-dtype, the `kv_format` of each cache that has scales beside its tokens.
KV_FORMATS = {
    "fp8_per_token_head": "token_scales",
    "int8_per_token_head": "token_scales",
    "nvfp4": "nvfp4",
}
_MLA_ROW_BYTES = 656


@dataclass(frozen=True, slots=True)
class Pools:
    """One layer's cache. K and V are [pages, page, kv_heads, columns]."""

    k: torch.Tensor
    v: torch.Tensor
    scales: dict[str, Any]  # The keywords of a `kv_format`.
    has_descales: bool

    def keywords(self, k_descale: torch.Tensor, v_descale: torch.Tensor) -> dict[str, Any]:
        if not self.has_descales:
            return dict(self.scales)
        return {"k_descale": k_descale, "v_descale": v_descale, **self.scales}


def row_bytes(kv_cache_dtype: str | None, head_dim: int) -> tuple[int, int]:
    """Those of the codes and of the scales of one token and head, in one of `KV_FORMATS`."""
    return (head_dim // 2, head_dim // 16) if kv_cache_dtype == "nvfp4" else (head_dim, 4)


def pools_of(cache: torch.Tensor, kv_cache_dtype: str | None, head_dim: int) -> Pools:
    """The cache is [pages, kv_heads, page, all that K and V keep for a token]."""
    if kv_cache_dtype in KV_FORMATS:
        return _scaled_pools(cache.view(torch.uint8), kv_cache_dtype, head_dim)
    fp8 = _fp8_dtype(kv_cache_dtype)
    k, v = cache.view(fp8 or cache.dtype).transpose(1, 2).tensor_split((head_dim,), -1)
    return Pools(k, v, {}, has_descales=fp8 is not None)


def latent_pools_of(cache: torch.Tensor, kv_cache_dtype: str | None, latent_dim: int) -> Pools:
    """MLA's cache has no axis of heads, and V is the first columns of K."""
    fp8 = _fp8_dtype(kv_cache_dtype)
    k = cache.view(fp8 or cache.dtype).unsqueeze(-2)
    scales = {"kv_format": "mla_656"} if kv_cache_dtype == "fp8_ds_mla" else {}
    return Pools(k, k[..., :latent_dim], scales, has_descales=fp8 is not None)


def columns_of(kv_cache_dtype: str | None, *head_dims: int) -> int:
    """The last axis of a cache that keeps rows of these dims."""
    if kv_cache_dtype in KV_FORMATS:
        return sum(sum(row_bytes(kv_cache_dtype, dim)) for dim in head_dims)
    return _MLA_ROW_BYTES if kv_cache_dtype == "fp8_ds_mla" else sum(head_dims)


def _fp8_dtype(kv_cache_dtype: str | None) -> torch.dtype | None:
    """vLLM keeps an FP8 cache as bytes. This is what they mean where no scales lie among them."""
    if kv_cache_dtype in ("fp8", "fp8_e4m3"):
        e4m3: torch.dtype = current_platform.fp8_dtype()
        return e4m3
    return torch.float8_e5m2 if kv_cache_dtype == "fp8_e5m2" else None


def _scaled_pools(cache: torch.Tensor, kv_cache_dtype: str, head_dim: int) -> Pools:
    """Each head of a page holds its K rows, V rows, K scales and V scales, one after another.

    With each scale behind its row, the rows would be too ill aligned for TMA.
    """
    pages, heads, page, columns = cache.shape
    is_head_major = cache.stride(2) == columns
    strides = cache.stride(0), cache.stride(1) if is_head_major else page * columns, 1
    of_heads = cache.as_strided((pages, heads, page * columns), strides)

    is_nvfp4 = kv_cache_dtype == "nvfp4"
    k_codes, k_scale = row_bytes(kv_cache_dtype, head_dim)
    v_bytes = columns - k_codes - k_scale
    v_scale = v_bytes // 9 if is_nvfp4 else k_scale
    parts = of_heads.split([page * n for n in (k_codes, v_bytes - v_scale, k_scale, v_scale)], -1)
    k, v, k_scales, v_scales = (part.unflatten(-1, (page, -1)).transpose(1, 2) for part in parts)
    if not is_nvfp4:
        codes = torch.int8 if kv_cache_dtype == "int8_per_token_head" else _fp8_dtype("fp8")
        k, v = k.view(codes), v.view(codes)
        k_scales, v_scales = (part.view(torch.float32)[..., 0] for part in (k_scales, v_scales))
    scales = {"kv_format": KV_FORMATS[kv_cache_dtype], "k_scales": k_scales, "v_scales": v_scales}
    return Pools(k, v, scales, has_descales=is_nvfp4)
