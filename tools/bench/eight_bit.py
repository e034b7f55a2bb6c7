#!/usr/bin/env python3
"""Times 8-bit attention against attnjit's bf16 and cuDNN's FP8, and measures its error.

Run it as: PYTHONPATH=build/python tools/bench/eight_bit.py [--scales]
"""

from __future__ import annotations

import argparse
import importlib.util
from typing import Any

import torch

import attnjit
from cudnn_fp8 import Quantised, cudnn_fp8
from timing import Attend, Contender, race, times

BF16, INT8 = torch.bfloat16, torch.int8
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
MODES = {
    "bf16": (BF16, BF16, BF16),
    "e4m3": (E4M3, E4M3, E4M3),
    "e5m2": (E5M2, E5M2, E5M2),
    "int8": (INT8, INT8, INT8),
    "int8 Q and K, bf16 V": (INT8, INT8, BF16),
    "int8 Q and K, e4m3 V": (INT8, INT8, E4M3),
    "e4m3 cache": (BF16, E4M3, E4M3),
    "e5m2 cache": (BF16, E5M2, E5M2),
    "int8 cache": (BF16, INT8, INT8),
}
SCALED = {  # A format, and the dtype of its rows.
    "e4m3 by token": ("token_scales", E4M3),
    "int8 by token": ("token_scales", INT8),
    "NVFP4": ("nvfp4", torch.uint8),
}
BLOCK = 64  # Rows that share a descale, where int8 Q and K stand beside another V.


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=BF16)


def quantize_blocks(tensor: torch.Tensor, rows: int = BLOCK) -> Quantised:
    blocks = tensor.float().unflatten(1, (-1, rows))
    descale = blocks.abs().amax((2, 4), keepdim=True) / 127
    return (blocks / descale).round().to(INT8).flatten(1, 2), descale[:, :, 0, :, 0].transpose(1, 2)


def with_scales(mode: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, Any]:
    """K and V are appended to a dense cache, whose scales lie in tensors of their own."""
    kv_format, dtype = SCALED[mode]
    keywords: dict[str, Any] = {"kv_format": kv_format}
    caches = {}
    for name, tensor in (("k", k), ("v", v)):
        *rows, dim = tensor.shape
        if kv_format == "nvfp4":
            caches[name] = tensor.new_empty((*rows, dim // 2), dtype=dtype)
            keywords[f"{name}_scales"] = tensor.new_empty((*rows, dim // 16), dtype=E4M3)
            keywords[f"{name}_descale"] = attnjit.amax(tensor.contiguous()) / (6 * 448)
        else:
            caches[name] = torch.empty_like(tensor, dtype=dtype)
            keywords[f"{name}_scales"] = tensor.new_empty(rows, dtype=torch.float32)
    slots = torch.arange(k.shape[0] * k.shape[1], device="cuda").view(k.shape[:2])
    attnjit.append_kv(k, v, caches["k"], caches["v"], slots, **keywords)
    return {"q": q, **caches, **keywords}


def stored(mode: str, *qkv: torch.Tensor) -> dict[str, Any]:
    """The keywords of a call on these tensors."""
    if mode in SCALED:
        return with_scales(mode, *qkv)
    dtypes = MODES[mode]
    keywords: dict[str, Any] = {}
    for name, tensor, dtype in zip("qkv", qkv, dtypes, strict=True):
        if dtype == BF16:
            keywords[name] = tensor
        elif dtype == INT8 and dtypes[2] != INT8:
            keywords[name], keywords[f"{name}_descale"] = quantize_blocks(tensor)
            keywords[f"{name}_descale_block"] = BLOCK
        else:
            keywords[name], keywords[f"{name}_descale"] = attnjit.quantize(tensor, dtype)
    return keywords


def dense(keywords: dict[str, Any], causal: bool) -> Attend:
    return lambda _: attnjit.flash_attn_func(causal=causal, **keywords)


def with_heads_first(pools: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: pool.transpose(1, 2).contiguous().transpose(1, 2) for name, pool in pools.items()}


def with_scales_after_rows(pools: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """As in vLLM's own backends, where each head of a token is K, its scale, V and its scale."""
    if "k_scales" not in pools:
        return pools
    dtypes = {name: pools[name].dtype for name in ("k", "k_scales", "v", "v_scales")}
    parts = [pools[name].view(*pools["k"].shape[:3], -1).view(torch.uint8) for name in dtypes]
    records = with_heads_first({"all": torch.cat(parts, -1)})["all"]
    views = zip(dtypes, records.split([part.shape[-1] for part in parts], -1), strict=True)
    return {name: view.view(dtypes[name]).squeeze(-1) for name, view in views}


LAYOUTS = {"heads first": with_heads_first, "a scale after each row": with_scales_after_rows}


def paged(keywords: dict[str, Any], page: int, layout: str = "", keys: int = 0) -> Attend:
    """Pages are shuffled over the pool. With `keys`, each sequence uses only so many."""
    batch, length = keywords["k"].shape[:2]
    pools = {
        name: keywords[name].view(-1, page, *keywords[name].shape[2:])
        for name in keywords.keys() & {"k", "v", "k_scales", "v_scales"}
    }
    rest = keywords | (LAYOUTS[layout](pools) if layout else pools)
    q, k_pool, v_pool = (rest.pop(name) for name in "qkv")
    table = torch.randperm(len(k_pool), device="cuda", dtype=torch.int32).view(batch, -1)
    used = torch.full((batch,), keys or length, device="cuda", dtype=torch.int32)
    return lambda _: attnjit.flash_attn_with_kvcache(
        q, k_pool, v_pool, cache_seqlens=used, block_table=table, causal=True, **rest
    )


def distance(result: torch.Tensor, exact: torch.Tensor) -> float:
    return float((result.double() - exact.double()).norm() / exact.double().norm())


def report_prefill() -> None:
    print("| 16k tokens | bf16 | e4m3 | Over bf16 | e4m3 output | cuDNN | Over cuDNN |")
    print("|---|---|---|---|---|---|---|")
    out_descale = torch.full((1,), 1 / 64, device="cuda")
    for dim in (128, 256):
        qkv = [random(1, 16384, 2048 // dim, dim) for _ in range(3)]
        fp8 = stored("e4m3", *qkv)
        narrow = {**fp8, "out_dtype": E4M3, "out_descale": out_descale}
        for causal in (False, True):
            calls = [dense(keywords, causal) for keywords in (stored("bf16", *qkv), fp8, narrow)]
            if importlib.util.find_spec("cudnn"):
                pairs = [(fp8[name], fp8[f"{name}_descale"]) for name in "qkv"]
                calls.append(cudnn_fp8(pairs, causal, out_descale))
            field = [Contender(call, 2) for call in calls]
            race(field)
            flops = 4 * 2048 * 16384 * (16385 / 2 if causal else 16384)
            wide, own, own_narrow, *peer = (flops / entry.seconds() / 1e12 for entry in field)
            if peer and not distance(field[2].outputs[-1], field[3].outputs[-1]) < 0.1:
                raise SystemExit("attnjit's result differs from cuDNN's")
            against = f"{peer[0]:.0f} | {own_narrow / peer[0]:.2f}" if peer else "- | -"
            name = f"d{dim} {'causal' if causal else 'full'}"
            rates = f"{wide:.0f} | {own:.0f} | {own / wide:.2f} | {own_narrow:.0f}"
            print(f"| {name} | {rates} | {against} |")


def report_cached_prefill() -> None:
    """The last column is the kernel that widens each block by itself, and never a whole cache."""
    modes = ("e4m3 cache", "e4m3 by token", "NVFP4")
    print(f"\n| Causal prefill, over bf16 | {' | '.join(modes)} | `batch_invariant` |")
    print("|---|---|---|---|---|")
    for batch, queries, keys, kv_heads, page, used in (
        (1, 8192, 8192, 32, 0, 0),
        (1, 8192, 8192, 8, 0, 0),
        (1, 8192, 8192, 8, 16, 0),
        (1, 2048, 32768, 8, 16, 0),
        (4, 512, 8192, 8, 16, 0),
        (4, 256, 8192, 8, 16, 0),
        (4, 256, 8192, 8, 16, 256),
        (16, 64, 8192, 8, 16, 0),
        (32, 8, 8192, 8, 16, 0),
    ):
        qkv = [random(batch, queries, 32, 128), *(random(batch, keys, kv_heads, 128) for _ in "kv")]
        keywords = [stored(mode, *qkv) for mode in ("bf16", *modes)]
        keywords.append({**keywords[1], "batch_invariant": True})
        field = [
            Contender(paged(each, page, keys=used) if page else dense(each, True), 4)
            for each in keywords
        ]
        race(field)
        wide, *own = (entry.seconds() for entry in field)
        layout = f"pages of {page}" if page else "dense"
        length = f"{f'{used} of ' if used else ''}{keys // 1024}k"
        name = f"{batch} x {queries} on {length}, 32/{kv_heads} heads, {layout}"
        print(f"| {name} | {' | '.join(f'{wide / seconds:.2f}' for seconds in own)} |")


def report_decode() -> None:
    modes = ("e4m3 cache", "int8 cache", "e4m3")
    print(f"\n| Decode, over bf16 | 8-bit KV, MB | {' | '.join(modes)} |\n|---|---|---|---|---|")
    for batch, length, page, dim in (
        (1, 131072, 0, 128),
        (64, 8192, 0, 128),
        (32, 4096, 16, 128),
        (64, 8192, 16, 128),
        (64, 8192, 64, 64),
        (64, 4096, 64, 256),
    ):
        qkv = random(batch, 1, 32, dim), *(random(batch, length, 8, dim) for _ in range(2))
        keywords = [stored(mode, *qkv) for mode in ("bf16", *modes)]
        field = [
            Contender(paged(each, page) if page else dense(each, True), 8) for each in keywords
        ]
        race(field)
        ratios = " | ".join(f"{field[0].seconds() / entry.seconds():.2f}" for entry in field[1:])
        name = f"d{dim}, {batch} x {length // 1024}k, {f'pages of {page}' if page else 'dense'}"
        print(f"| {name} | {2 * qkv[1].numel() / 1e6:.0f} | {ratios} |")


def report_scaled_decode() -> None:
    modes = ("e4m3 by token", "NVFP4")
    print(f"\n| Decode, over bf16 | {' | '.join(modes)} |\n|---|---|---|")
    for batch, length, page, dim, layout in (
        (32, 4096, 16, 128, ""),
        (64, 8192, 16, 128, ""),
        (64, 8192, 16, 128, "heads first"),
        (64, 8192, 4, 128, ""),
        (64, 8192, 64, 64, ""),
        (64, 8192, 64, 64, "heads first"),
        (64, 4096, 64, 256, ""),
        (64, 8192, 16, 128, "a scale after each row"),
    ):
        qkv = random(batch, 1, 32, dim), *(random(batch, length, 8, dim) for _ in range(2))
        field = [Contender(paged(stored(mode, *qkv), page, layout), 8) for mode in ("bf16", *modes)]
        race(field)
        ratios = " | ".join(f"{field[0].seconds() / entry.seconds():.2f}" for entry in field[1:])
        name = f"d{dim}, {batch} x {length // 1024}k, pages of {page}, {layout}".removesuffix(", ")
        print(f"| {name} | {ratios} |")


def true_size(keywords: dict[str, Any], name: str) -> torch.Tensor:
    descale = keywords.get(f"{name}_descale", 1)
    if f"{name}_descale_block" in keywords:
        descale = descale.repeat_interleave(BLOCK, 2).transpose(1, 2)[..., None]
    values: torch.Tensor = keywords[name].double() * descale
    return values


def exact(*qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = (tensor.double().transpose(1, 2) for tensor in qkv)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2)


def report_modes() -> None:
    print("\n| Mode | Speed | Error, 1k keys | 128k keys | 128k, V near 1 | From bf16 inputs |")
    print("|---|---|---|---|---|---|")
    timed = [random(1, 8192, 16, 128) for _ in range(3)]
    q, k, v = random(1, 256, 2, 128), random(1, 131072, 2, 128), random(1, 131072, 2, 128)
    for mode in MODES:
        own, wide = times(dense(stored(mode, *timed), True), dense(stored("bf16", *timed), True))
        errors = []
        for qkv in ((q, k[:, :1024], v[:, :1024]), (q, k, v), (q, k, 1 + v / 8)):
            keywords = stored(mode, *qkv)
            out = attnjit.flash_attn_func(batch_invariant=True, **keywords)
            errors.append(distance(out, exact(*(true_size(keywords, name) for name in "qkv"))))
        errors.append(distance(dense(stored(mode, q, k, v), False)(0), exact(q, k, v)))
        print(f"| {mode} | {wide / own:.2f} | {' | '.join(f'{error:.2%}' for error in errors)} |")


def report_formats() -> None:
    """All errors are against the unquantised inputs."""
    print("\n| Cache | N(0,1) | Tokens of many sizes | Outlying columns in K |\n|---|---|---|---|")
    q, k, v = random(1, 256, 2, 128), random(1, 16384, 2, 128), random(1, 16384, 2, 128)
    sizes = random(1, 16384, 2, 1).exp()
    columns = torch.where(torch.arange(128, device="cuda") % 32 == 0, 16, 1).to(BF16)
    cases = (q, k, v), (q, k * sizes.clamp(max=1), v * sizes**2), (q / columns, k * columns, v)
    for mode in ("e4m3 cache", "int8 cache", *SCALED):
        errors = (distance(dense(stored(mode, *qkv), False)(0), exact(*qkv)) for qkv in cases)
        print(f"| {mode} | {' | '.join(f'{error:.2%}' for error in errors)} |")
    for record, dim in ((656, 576), (584, 512), (528, 512)):
        q, k = random(1, 256, 1, dim), random(1, 16384, 1, dim)
        pool = k.new_empty((1, 16384, 1, record), dtype=torch.uint8)
        name, slots = f"mla_{record}", torch.arange(16384, device="cuda")[None]
        attnjit.append_kv(k, None, pool, None, slots, kv_format=name)
        out = attnjit.flash_attn_func(q, pool, pool[..., :512], kv_format=name)
        print(f"| {name} | {distance(out, exact(q, k, k[..., :512])):.2%} | | |")


def report_conversion() -> None:
    wide = random(2**28)
    narrow, descale = attnjit.quantize(wide, E4M3)
    own, peer = times(
        lambda _: attnjit.convert(wide, E4M3, output_descale=descale, out=narrow),
        lambda _: narrow.copy_(wide),
    )
    rates = [(wide.nbytes + narrow.nbytes) / seconds / 1e9 for seconds in (own, peer)]
    print(f"\nbf16 to e4m3: {rates[0]:.0f} GB/s; torch's cast, with no descale: {rates[1]:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", action="store_true", help="only the caches that have scales")
    only_scales = parser.parse_args().scales
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}\n")
    report_scaled_decode()
    report_formats()
    report_cached_prefill()
    if not only_scales:
        report_prefill()
        report_decode()
        report_modes()
        report_conversion()
