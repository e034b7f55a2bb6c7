"""Every mask and score mod of the attn-gym package, at any size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask


@dataclass(frozen=True)
class Size:
    """`length` is a power of two, and at least 256."""

    batch: int
    heads: int
    length: int
    dim: int
    device: str = "cuda"
    dtype: torch.dtype = torch.bfloat16

    def integers(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    def learned(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return (torch.randn(shape, device=self.device, dtype=dtype) / 2).requires_grad_()

    @property
    def side(self) -> int:
        """Of the largest square image that fits."""
        return 1 << (self.length.bit_length() - 1) // 2

    @property
    def offsets(self) -> torch.Tensor:
        """Of documents of unequal lengths."""
        count = max(self.length // 700, 2)
        cuts = [round(self.length * (i / count) ** 1.3) for i in range(count + 1)]
        return self.integers(cuts)


class Mods(NamedTuple):
    score_mod: Callable[..., Any] | None = None
    block_mask: BlockMask | None = None
    learned: Sequence[torch.Tensor] = ()


def gym(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"attn_gym.{module}"), name)


def masked(size: Size, mask_mod: Callable[..., Any], is_shared: bool = True) -> Mods:
    batch, heads = (None, None) if is_shared else (size.batch, size.heads)
    length = size.length
    return Mods(None, create_block_mask(mask_mod, batch, heads, length, length, size.device))


def _causal(size: Size, score_mod: Callable[..., Any] | None = None) -> Mods:
    return masked(size, gym("masks.causal.causal_mask"))._replace(score_mod=score_mod)


def _tiles(size: Size) -> torch.Tensor:
    """A quarter of the tiles of 128 keys, for each such tile of queries."""
    tiles = size.length // 128
    scores = torch.rand(size.batch, size.heads, tiles, tiles, device=size.device)
    return scores.topk(max(tiles // 4, 1)).indices.int()


def _tile_sizes(size: Size) -> torch.Tensor:
    return size.integers([128 - tile % 4 // 3 * 40 for tile in range(3, size.length // 128 + 3)])


def _flamingo(size: Size) -> Any:
    starts = [image * size.length // 9 for image in range(8)]
    intervals = size.integers([[start, start + size.length // 4] for start in starts])
    generate = gym("masks.flamingo.generate_vision_cross_attention_mask_mod")
    return generate(intervals, size.length // 8)


def _shared_prefix(size: Size) -> Any:
    prefixes = size.integers([document // 4 * 4 for document in range(len(size.offsets) - 1)])
    return gym("masks.shared_prefix.generate_shared_prefix_mask_mod")(size.offsets, prefixes)


def _global_window(size: Size) -> Any:
    is_global = torch.arange(size.length, device=size.device) % (size.length // 4) == 0
    generate = gym("masks.global_sliding_window.generate_global_sliding_window")
    return generate(size.length // 16, is_global)


def _tree(size: Size) -> Mods:
    nodes = size.length // 2
    parents = [(node - 1) // 2 for node in range(nodes)]
    ancestors = gym("masks.jetspec.build_tree_ancestor_matrix")(parents, size.device)
    mask_mod = gym("masks.jetspec.generate_jetspec_tree_causal_mask_mod")(nodes, ancestors)
    return Mods(None, create_block_mask(mask_mod, None, None, nodes, size.length, size.device))


def _graph(size: Size, *trailing: int) -> torch.Tensor:
    shape = (size.batch, size.length, size.length, *trailing)
    return torch.randint(4, shape, device=size.device, dtype=torch.int32)


def _spatial_bias(size: Size) -> Mods:
    table = size.learned(size.heads, 4)
    generate = gym("mods.graphormer.generate_graphormer_spatial_bias")
    return Mods(generate(table, _graph(size)), learned=[table])


def _edge_bias(size: Size) -> Mods:
    tables = size.learned(size.heads, 3, 4)
    generate = gym("mods.graphormer.generate_graphormer_edge_bias")
    return Mods(generate(tables, _graph(size, 3), _graph(size)), learned=[tables])


def _rotary_parts(size: Size) -> Mods:
    shapes = [(size.batch, heads, size.length, size.dim // 2) for heads in (size.heads, 1)]
    parts = [size.learned(*shape, dtype=size.dtype) for shape in shapes]
    generate = gym("mods.latent_attention.generate_mla_rope_score_mod")
    return Mods(generate(*parts, size.heads, 1 / math.sqrt(size.dim)), learned=parts)


def _mask(path: str, arguments: Callable[[Size], Sequence[Any]]) -> Callable[[Size], Mods]:
    return lambda size: masked(size, gym(f"masks.{path}")(*arguments(size)))


CASES: dict[str, Callable[[Size], Mods]] = {
    "causal": _causal,
    "sliding window": _mask("sliding_window.generate_sliding_window", lambda s: [s.length // 8]),
    "prefix LM": _mask("prefix_lm.generate_prefix_lm_mask", lambda s: [s.length // 8]),
    "documents": _mask(
        "document_mask.generate_doc_mask_mod",
        lambda s: [gym("masks.causal.causal_mask"), s.offsets],
    ),
    "packed causal documents": _mask(
        "document_mask.generate_packed_causal_doc_mask_mod", lambda s: [s.offsets]
    ),
    "shared prefix": lambda s: masked(s, _shared_prefix(s)),
    "batchify": _mask(
        "batchify.batchify_mask_mod", lambda s: [gym("masks.causal.causal_mask"), s.length // 4]
    ),
    "block diffusion": _mask(
        "block_diffusion.generate_block_diffusion_mask", lambda s: [s.length // 2, 16]
    ),
    "dilated window": _mask(
        "dilated_sliding_window.generate_dilated_sliding_window", lambda s: [s.length // 8, 2]
    ),
    "global window": lambda s: masked(s, _global_window(s)),
    "Flamingo": lambda s: masked(s, _flamingo(s)),
    "JetSpec training": _mask(
        "jetspec.generate_jetspec_training_mask_mod", lambda s: [s.length // 8, 16]
    ),
    "JetSpec tree": _tree,
    "NATTEN": _mask("natten.generate_natten", lambda s: [s.length // s.side] * 2 + [13, 13]),
    "tiled NATTEN": _mask(
        "natten.generate_tiled_natten", lambda s: [s.length // s.side, s.side, 13, 13, 8, 8]
    ),
    "Morton NATTEN": _mask(
        "natten.generate_morton_natten", lambda s: [s.length // s.side, s.side, 13, 13]
    ),
    "sliding tiles, 2D": _mask(
        "sta.generate_sta_mask_mod_2d",
        lambda s: [(s.side, s.length // s.side), (s.side * 3 // 4,) * 2, (s.side // 4,) * 2],
    ),
    "sliding tiles, 3D": _mask(
        "sta.generate_sta_mask_mod_3d",
        lambda s: [
            (4 * s.length // s.side**2, s.side // 2, s.side // 2),
            (2, s.side * 3 // 8, s.side * 3 // 8),
            (2, s.side // 8, s.side // 8),
        ],
    ),
    "SVG spatial": _mask(
        "svg.generate_spatial_head_mask_mod",
        lambda s: [s.length // 32, 8, s.length // 8, 2, False, s.length // 64],
    ),
    "SVG temporal": _mask(
        "svg.generate_temporal_head_mask_mod", lambda s: [s.length // 32, 8, s.length // 8, 1]
    ),
    "VSA": lambda s: Mods(
        None,
        gym("masks.vsa.create_vsa_block_mask")(_tiles(s), 128, s.length // 128, _tile_sizes(s)),
    ),
    "VSA by its mod": lambda s: masked(
        s, gym("masks.vsa.generate_vsa_mask_mod")(_tiles(s), 128, _tile_sizes(s)), is_shared=False
    ),
    "ALiBi": lambda s: Mods(gym("mods.alibi.generate_alibi_bias")(s.heads)),
    "causal ALiBi": lambda s: _causal(s, gym("mods.alibi.generate_alibi_bias")(s.heads)),
    "softcap": lambda _: Mods(gym("mods.softcapping.generate_tanh_softcap")(30)),
    "approximate softcap": lambda _: Mods(gym("mods.softcapping.generate_tanh_softcap")(30, True)),
    "Sandwich": lambda s: _causal(
        s, gym("mods.sandwich.generate_sandwich_bias")(s.heads, s.length, device=s.device)
    ),
    "activation": lambda _: Mods(gym("mods.activation.generate_activation_score_mod")()),
    "Graphormer distances": _spatial_bias,
    "Graphormer edges": _edge_bias,
    "MLA rotary parts": _rotary_parts,
}


def inputs(size: Size, mods: Mods) -> list[torch.Tensor]:
    """Q, K and V."""
    q_len = mods.block_mask.seq_lengths[0] if mods.block_mask else size.length
    shapes = [(size.batch, size.heads, rows, size.dim) for rows in (q_len, *[size.length] * 2)]
    return [torch.randn(shape, device=size.device, dtype=size.dtype) for shape in shapes]
