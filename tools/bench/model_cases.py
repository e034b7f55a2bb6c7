"""Unedited models of timm, diffusers and torch.nn, with random weights, and an input for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

Built = tuple[torch.nn.Module, dict[str, Any]]  # A model, and the keywords of a call.


@dataclass(frozen=True)
class ModelCase:
    name: str
    build: Callable[[], Built]
    trains: bool = False  # A forward and a backward pass, where the others take only the first.
    is_small: bool = False  # Its calls stay with torch, so it shows what that costs.


def vit(name: str, batch: int, **config: Any) -> Built:
    import timm

    # DINOv2 starts with each layer's result scaled to nearly nothing, which would hide a fault.
    model = timm.create_model(name, init_values=None, **config)
    return model, {"x": torch.randn(batch, 3, *model.patch_embed.img_size)}


def unet(batch: int = 8, side: int = 64, **config: Any) -> Built:
    """Stable Diffusion 1.5's, whose head dims are 40, 80 and 160."""
    from diffusers import UNet2DConditionModel

    return UNet2DConditionModel(cross_attention_dim=768, **config), {
        "sample": torch.randn(batch, 4, side, side),
        "timestep": torch.tensor([500]),
        "encoder_hidden_states": torch.randn(batch, 77, 768),
    }


def flux(pixels: int = 4096, words: int = 512, **config: Any) -> Built:
    """FLUX.1's transformer on a megapixel, with 6 of its 57 blocks."""
    from diffusers import FluxTransformer2DModel

    return FluxTransformer2DModel(num_layers=2, num_single_layers=4, **config), {
        "hidden_states": torch.randn(1, pixels, 64),
        "encoder_hidden_states": torch.randn(1, words, 4096),
        "pooled_projections": torch.randn(1, 768),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.randint(64, (pixels, 3)),
        "txt_ids": torch.zeros(words, 3, dtype=torch.long),
    }


def wan(video: tuple[int, ...] = (21, 60, 104), heads: int = 12, width: int = 8960) -> Built:
    """Wan 2.1 1.3B on five seconds of 480p, with 2 of its 30 blocks."""
    from diffusers import WanTransformer3DModel

    return WanTransformer3DModel(num_attention_heads=heads, ffn_dim=width, num_layers=2), {
        "hidden_states": torch.randn(1, 16, *video),
        "timestep": torch.tensor([500]),
        "encoder_hidden_states": torch.randn(1, 512, 4096),
    }


def transformer(
    batch: int = 8, length: int = 2048, heads: int = 16, layers: int = 3, is_padded: bool = False
) -> Built:
    """An encoder and a causal decoder. Padded sources have from half of the length to all of it."""
    width = 64 * heads
    model = torch.nn.Transformer(width, heads, layers, layers, 4 * width, 0.0, batch_first=True)
    inputs = {
        "src": torch.randn(batch, length, width),
        "tgt": torch.randn(batch, length, width),
        "tgt_mask": torch.ones(length, length, dtype=torch.bool).triu(1),
        "tgt_is_causal": True,
    }
    if is_padded:
        padding = torch.arange(length) >= torch.linspace(length, length // 2, batch)[:, None]
        inputs |= {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    return model, inputs


_DINOV2 = "vit_large_patch14_dinov2"
CASES = [
    ModelCase("timm ViT-B/16, 256 x 197", partial(vit, "vit_base_patch16_224", 256)),
    ModelCase("timm DINOv2-L, 16 x 1370", partial(vit, _DINOV2, 16)),
    ModelCase("timm DINOv2-L, 16 x 1370, training", partial(vit, _DINOV2, 16), trains=True),
    ModelCase(
        "timm DINOv2-L, 4 x 1370, training", partial(vit, _DINOV2, 4), trains=True, is_small=True
    ),
    ModelCase("diffusers SD 1.5 UNet, 8 x 4096", unet),
    ModelCase("diffusers FLUX.1, 4608", flux),
    ModelCase("diffusers Wan 2.1, 32760", wan),
    ModelCase("nn.Transformer, 8 x 2048", transformer),
    ModelCase("nn.Transformer, 8 x 2048, padded", partial(transformer, is_padded=True)),
    ModelCase("nn.Transformer, 8 x 2048, training", transformer, trains=True),
    ModelCase(
        "nn.Transformer, 8 x 2048, padded, training",
        partial(transformer, is_padded=True),
        trains=True,
    ),
]
