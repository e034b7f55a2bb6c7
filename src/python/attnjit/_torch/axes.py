"""Where the tensors of a call have their batch and their heads, along which it can be split."""

from __future__ import annotations

import re
from typing import Literal, TypeAlias

import torch

from attnjit._torch.packing import Flat, tensors_in

Kind: TypeAlias = Literal["batch", "head"]  # As the mods call these indices.

_MASKS = ("bias", "bool_mask", "block_mask")
_ROWS = ("q", "q_rope", "k", "v", "k_new", "v_new", "k_cache", "v_cache", "out", "outs", "d_out")
_LISTS = ("key_indices", "extra_key_indices", "extra_k", "extra_v")  # With heads as the rows have.
_LSES = ("lse", "lses", "d_lse")
_PER_HEAD = ("sinks", "max_scores")
_MAY_HAVE_BATCH = ("alibi_slopes", "q_descale", "k_descale", "v_descale", "out_descale")
_PER_SEQUENCE = (
    *("seqused_q", "seqused_k", "cache_leftpad", "offset", "prefix"),
    *("bidirectional_ranges", "tree_mask", "tree_positions"),
)
_SAME_FOR_ALL_SEQUENCES = ("sinks", "dropout_seed", "mod_inputs")
_SPLIT_BY_BATCH = (
    *_ROWS,
    *_LSES,
    *_MASKS,
    *_MAY_HAVE_BATCH,
    *_PER_SEQUENCE,
    *_SAME_FOR_ALL_SEQUENCES,
)
_MODS = ("score_mod", "mask_mod", "score_mod_derivative")
BROADCAST = (*_MASKS, *_MAY_HAVE_BATCH)  # An axis of 1 in these stands for all.


def axis_of(kind: Kind, name: str, rank: int) -> int | None:
    """For a tensor of a call that `splits` in this way, or its gradient."""
    name = name.partition(".")[0]
    if name in _MAY_HAVE_BATCH:
        return (0 if rank > 1 else None) if kind == "batch" else (None, 0, 1)[min(rank, 2)]
    if kind == "batch":
        return None if name in _SAME_FOR_ALL_SEQUENCES or rank == 0 else 0
    if name in (*_MASKS, "scores", "probabilities"):
        return 1 if rank == 4 else None
    if name in (*_ROWS, *_LISTS, *_LSES):
        return rank - 2 if rank > 1 else None
    if name in ("key_counts", "extra_key_counts"):
        return 1 if rank == 2 else None
    return 0 if name in _PER_HEAD and rank == 1 else None


def splits(kind: Kind, flat: Flat, results: dict[str, torch.Tensor]) -> bool:
    """Whether the parts of the call along that axis can run as calls of their own."""
    rows = leader(flat)
    if rows is None or any(re.search(rf"\b{kind}\b", flat.get(mod, "")) for mod in _MODS):
        return False
    if kind == "head":
        return "k_scales" not in flat  # Their rank does not tell where their heads are.
    names = [name.partition(".")[0] for name in (*tensors_in(flat), *results)]
    return rows.dim() == 4 and all(name in _SPLIT_BY_BATCH for name in names)


def leader(flat: Flat) -> torch.Tensor | None:
    """The tensor that has all of the call's sequences and heads. A conversion has none."""
    return next((flat[name] for name in ("q", "k", "outs.0") if name in flat), None)
