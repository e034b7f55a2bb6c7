"""The 8-bit modes that model_error.py compares, and each as a causal call of attnjit's kernels.

Tensors are [batch, length, heads, dim], and Q, K and V start as bf16.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import torch

BF16, INT8, NIBBLES = torch.bfloat16, torch.int8, torch.uint8
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
LARGEST_CODE = {E4M3: 448, E5M2: 57344, INT8: 127, NIBBLES: 6}
BLOCK = 128  # The rows of a head that share a block descale.

Span = Literal["tensor", "head", "block", "token_scales", "nvfp4"]


@dataclass(frozen=True)
class Format:
    dtype: torch.dtype
    span: Span  # What shares a descale, or else the `kv_format`.


@dataclass(frozen=True)
class Mode:
    """A tensor without a format stays in bf16."""

    q: Format | None = None
    k: Format | None = None
    v: Format | None = None
    fast_softmax: bool = False
    quantize: str = ""  # With it the call itself smooths K, and then makes the three formats.


def _cache(dtype: torch.dtype, span: Span) -> Mode:
    return Mode(None, Format(dtype, span), Format(dtype, span))


_E4M3, _E5M2, _INT8 = (Format(dtype, "head") for dtype in (E4M3, E5M2, INT8))
_BLOCKS = Format(INT8, "block")
MODES = {
    "bf16": Mode(),
    "e4m3": Mode(_E4M3, _E4M3, _E4M3),
    "e4m3-fast": Mode(_E4M3, _E4M3, _E4M3, fast_softmax=True),
    "e5m2": Mode(_E5M2, _E5M2, _E5M2),
    "int8": Mode(_INT8, _INT8, _INT8),
    "int8-blocks": Mode(_BLOCKS, _BLOCKS, _E4M3),
    "quantize-e4m3": Mode(_E4M3, _E4M3, _E4M3, quantize="fp8_e4m3"),
    "quantize-e4m3-fast": Mode(_E4M3, _E4M3, _E4M3, fast_softmax=True, quantize="fp8_e4m3"),
    "quantize-int8": Mode(_BLOCKS, _BLOCKS, _E4M3, quantize="int8"),
    "quantize-int8-fast": Mode(_BLOCKS, _BLOCKS, _E4M3, fast_softmax=True, quantize="int8"),
    "cache-e4m3": _cache(E4M3, "tensor"),
    "cache-e5m2": _cache(E5M2, "tensor"),
    "cache-int8": _cache(INT8, "tensor"),
    "cache-e4m3-tokens": _cache(E4M3, "token_scales"),
    "cache-int8-tokens": _cache(INT8, "token_scales"),
    "cache-nvfp4": _cache(NIBBLES, "nvfp4"),
}


def descales_for(x: torch.Tensor, form: Format) -> torch.Tensor:
    """They broadcast against x, and take each span's largest magnitude to the largest code."""
    peaks = x.float().abs().amax(3, keepdim=True)
    if form.span == "block":
        peaks = torch.cat([b.amax(1, keepdim=True).expand_as(b) for b in peaks.split(BLOCK, 1)], 1)
    elif form.span != "token_scales":
        peaks = peaks.amax(1 if form.span == "head" else (0, 1, 2), keepdim=True)
    return (peaks / LARGEST_CODE[form.dtype]).clamp(min=2**-126)


def nearest_codes(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return (x.round() if dtype == INT8 else x).to(dtype)


def nvfp4_descale(x: torch.Tensor) -> torch.Tensor:
    """The one that takes the largest scale to the top of e4m3."""
    return x.abs().max().float().view(1) / (LARGEST_CODE[NIBBLES] * LARGEST_CODE[E4M3])


def by_kernels(
    mode: Mode, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float
) -> torch.Tensor:
    import attnjit  # The model of the arithmetic shares this file, and needs no build.

    call: dict[str, Any] = {"q": q, "k": k, "v": v}
    if mode.quantize:
        call["quantize"] = mode.quantize
    elif mode.k and mode.k.span in ("token_scales", "nvfp4"):
        cache = _empty_cache("k", k, mode.k) | _empty_cache("v", v, mode.k)
        call |= cache
        slots = torch.arange(k.shape[0] * k.shape[1], device=k.device).view(k.shape[:2])
        attnjit.append_kv(k, v, cache.pop("k"), cache.pop("v"), slots, **cache)
    else:
        for name, form in zip("qkv", (mode.q, mode.k, mode.v), strict=True):
            if form and form.span == "tensor":
                call[name], call[f"{name}_descale"] = attnjit.quantize(call[name], form.dtype)
            elif form:
                call |= _with_descales(name, call[name], form)
    out = attnjit.flash_attn_func(
        softmax_scale=scale, causal=True, fast_softmax=mode.fast_softmax, **call
    )
    assert isinstance(out, torch.Tensor)
    return out


def _with_descales(name: str, x: torch.Tensor, form: Format) -> dict[str, Any]:
    descales = descales_for(x, form)
    codes = nearest_codes(x.float() / descales, form.dtype)
    if form.span == "head":
        return {name: codes, f"{name}_descale": descales[:, 0, :, 0]}
    blocks = descales[:, ::BLOCK, :, 0].transpose(1, 2)
    return {name: codes, f"{name}_descale": blocks, f"{name}_descale_block": BLOCK}


def _empty_cache(name: str, x: torch.Tensor, form: Format) -> dict[str, Any]:
    *rows, dim = x.shape
    if form.span == "token_scales":
        codes, scales = x.new_empty(x.shape, dtype=form.dtype), x.new_empty(rows, dtype=torch.float)
        return {"kv_format": form.span, name: codes, f"{name}_scales": scales}
    return {
        "kv_format": form.span,
        name: x.new_empty((*rows, dim // 2), dtype=form.dtype),
        f"{name}_scales": x.new_empty((*rows, dim // 16), dtype=E4M3),
        f"{name}_descale": nvfp4_descale(x),
    }
