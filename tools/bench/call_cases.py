"""Calls of scaled_dot_product_attention, with the published sizes of well-known models."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Literal


@dataclass(frozen=True)
class Call:
    name: str
    batch: int
    q_len: int
    kv_len: int
    heads: int
    head_dim: int
    group: int = 1  # Query heads for each KV head.
    v_head_dim: int | None = None
    dtype: str = "bfloat16"
    # Q, K and V are views of a projection each, or of one for all; or K and V are a cache.
    layout: Literal["projections", "fused", "cache"] = "projections"
    causal: bool = False
    padded: bool = False  # The sequences have from all of the keys down to half of them.
    window: int = 0  # A query sees the keys that are less far away than this. 0 is all.
    # One bias for all sequences, or one for each. A call that has one has no mask.
    bias: Literal["shared", "each"] | None = None
    dropout: float = 0.0
    trains: bool = False  # Both passes are timed, and a bias is learned.

    @property
    def scores(self) -> int:
        return self.batch * self.heads * self.q_len * self.kv_len

    @property
    def dims(self) -> tuple[int, int]:
        return self.head_dim, self.v_head_dim or self.head_dim


_half = partial(Call, dtype="float16")
_single = partial(Call, dtype="float32")
_training = partial(Call, trains=True)
_llm_training = partial(Call, causal=True, trains=True)
_decode = partial(Call, layout="cache")

# The numbers are the batch, the queries, the keys, the heads and the head dim.
AREAS = {
    "Vision": [
        _half("ViT-B/16", 256, 197, 197, 12, 64, layout="fused"),
        _training("ViT-B/16, training", 128, 197, 197, 12, 64, layout="fused"),
        _half("CLIP ViT-L/14 at 336", 32, 577, 577, 16, 64),
        _single("DINOv2-L at 518, fp32", 4, 1370, 1370, 16, 64, layout="fused"),
        Call("SigLIP so400m at 384", 16, 729, 729, 16, 72),
        _training("Swin-B stage 1, training", 2048, 49, 49, 4, 32, layout="fused", bias="shared"),
        Call("SAM ViT-H, windows", 25, 196, 196, 16, 80, layout="fused", bias="each"),
        Call("SAM ViT-H, global", 1, 4096, 4096, 16, 80, layout="fused", bias="each"),
    ],
    "Diffusion": [
        _half("SD 1.5, first level", 2, 4096, 4096, 8, 40),
        _half("SD 1.5, third level", 2, 256, 256, 8, 160),
        _half("SD 1.5, to the prompt", 2, 4096, 77, 8, 40),
        _half("SD 1.5 VAE", 1, 4096, 4096, 1, 512),
        _half("SDXL, last level", 2, 1024, 1024, 20, 64),
        _single("SDXL VAE, fp32", 1, 16384, 16384, 1, 512),
        _half("PixArt-Sigma, to the prompt", 2, 4096, 300, 16, 72, padded=True),
        Call("FLUX.1 at 1024", 1, 4608, 4608, 24, 128),
        _training("DiT-XL/2, training", 64, 256, 256, 16, 72, layout="fused"),
    ],
    "Video": [
        Call("Wan 2.1 1.3B", 1, 32760, 32760, 12, 128),
        Call("Wan 2.1 1.3B, to the prompt", 1, 32760, 512, 12, 128),
        _half("CogVideoX-2B", 2, 17776, 17776, 30, 64),
        _half("AnimateDiff, across frames", 8192, 16, 16, 8, 40),
    ],
    "Speech": [
        _half("Whisper large, encoder", 8, 1500, 1500, 20, 64),
        _half("Whisper large, decode", 8, 1, 1500, 20, 64, layout="cache"),
        _training("wav2vec 2.0 base, training", 16, 749, 749, 12, 64, padded=True, dropout=0.1),
        _single("WavLM large, fp32", 8, 499, 499, 16, 64, bias="each"),
    ],
    "Encoders": [
        _training("BERT base, training", 32, 512, 512, 12, 64, padded=True, dropout=0.1),
        _single("MiniLM-L6, fp32", 256, 128, 128, 12, 32, padded=True),
        Call("ModernBERT base, local", 2, 8192, 8192, 12, 64, layout="fused", window=65),
        _training("T5 base, training", 16, 512, 512, 12, 64, bias="shared", dropout=0.1),
        _half("CLIP text", 256, 77, 77, 12, 64, causal=True),
        _half("ESM-2 650M", 16, 1024, 1024, 20, 64, padded=True),
    ],
    "LLM training": [
        _llm_training("GPT-2, training", 12, 1024, 1024, 12, 64, layout="fused", dropout=0.1),
        _llm_training("Llama 3.1 8B, training", 1, 8192, 8192, 32, 128, group=4),
        _llm_training("Qwen2.5 7B, padded training", 4, 2048, 2048, 28, 128, group=7, padded=True),
        _llm_training("Phi-3 mini, training", 2, 4096, 4096, 32, 96, layout="fused"),
        _llm_training("Gemma 3 4B local, training", 2, 4096, 4096, 8, 256, group=2, window=1024),
        _llm_training("DeepSeek V3, training", 1, 4096, 4096, 128, 192, v_head_dim=128),
    ],
    "LLM inference": [
        Call("Llama 3.1 8B, prompt", 1, 1900, 1900, 32, 128, group=4, causal=True),
        _half("Phi-2, padded prompts", 8, 700, 700, 32, 80, causal=True, padded=True),
        _decode("Llama 3.1 8B, decode", 1, 1, 3000, 32, 128, group=4),
        _decode("Qwen2.5 7B, padded decode", 32, 1, 2500, 28, 128, group=7, padded=True),
        _decode("Gemma 2B, decode", 8, 1, 6000, 8, 256, group=8),
        _decode("Falcon 7B, decode", 16, 1, 1800, 71, 64, group=71),
    ],
}
