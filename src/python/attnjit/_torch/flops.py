"""What FlopCounterMode counts. As for torch's own attention, a mask saves nothing."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from attnjit._launch import output_shape
from attnjit._torch import ops
from attnjit._torch.operator import Operator
from attnjit._torch.packing import Flat


def register() -> None:
    _count(ops.ATTENTION, products_with_k=1, products_with_v=1)
    _count(ops.ATTENTION_INTO, products_with_k=1, products_with_v=1)
    _count(ops.ATTENTION_BACKWARD, products_with_k=3, products_with_v=2)


def _count(operator: Operator, products_with_k: int, products_with_v: int) -> None:
    def formula(*args: Any, **_: Any) -> int:
        flat = operator.unpack(args)
        head_dim = sum(flat[name].shape[-1] for name in ("q", "q_rope") if name in flat)
        columns = products_with_k * head_dim + products_with_v * output_shape(flat)[-1]
        return 2 * _scores_of_a_head(flat) * flat["q"].shape[-2] * columns  # type: ignore[no-any-return]

    register_flop_formula(operator.overload.overloadpacket, get_raw=True)(formula)


def _scores_of_a_head(flat: Flat) -> Any:
    """By the lengths of the sequences where those can be read, and else by their bounds."""
    q = flat["q"]
    if "key_indices" in flat:
        return q.shape[0] * (_listed_keys(flat, "") + _listed_keys(flat, "extra_"))
    q_lens, kv_lens = _lengths(flat, "q"), _lengths(flat, "k")
    if kv_lens is not None and (q_lens is not None or q.dim() == 4):
        kv_lens = kv_lens + flat.get("seqused_k_offset", 0)
        return int((kv_lens * (q.shape[1] if q_lens is None else q_lens)).sum())
    pages = flat["block_table"].shape[-1] if "block_table" in flat else 1
    max_k = flat.get("max_k", 0)
    has_bound = isinstance(max_k, torch.SymInt) or (isinstance(max_k, int) and max_k > 0)
    return q.shape[:-2].numel() * (max_k if has_bound else pages * flat["k"].shape[-3])


def _listed_keys(flat: Flat, cache: str) -> Any:
    indices = flat.get(f"{cache}key_indices")
    block_size = max(flat.get(f"{cache}key_block_size", 1), 1)
    return 0 if indices is None else indices.shape[-1] * block_size


def _lengths(flat: Flat, side: str) -> torch.Tensor | None:
    used, starts = flat.get(f"seqused_{side}"), flat.get(f"cu_seqlens_{side}")
    given = starts if used is None else used
    if type(given) is not torch.Tensor or given.is_meta:
        return None
    return (given.diff() if used is None else given).long()
