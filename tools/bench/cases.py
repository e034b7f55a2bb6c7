"""The shapes that the benchmark times."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str
    batch: int
    q_len: int
    kv_len: int
    heads: int
    kv_heads: int
    head_dim: int
    v_head_dim: int
    causal: bool

    @property
    def flops(self) -> int:
        """Of the two products, over the scores that the mask leaves."""
        hidden = self.q_len * (self.q_len - 1) // 2 if self.causal else 0
        scores = self.batch * self.heads * (self.q_len * self.kv_len - hidden)
        return 2 * scores * (self.head_dim + self.v_head_dim)

    @property
    def kv_bytes(self) -> int:
        return 2 * self.batch * self.kv_len * self.kv_heads * (self.head_dim + self.v_head_dim)


def _grid() -> list[Case]:
    """16k tokens a batch and 2,048 features a token, however they are divided."""
    cases = []
    for dim in (64, 128, 256):
        for length in (1024, 4096, 16384):
            for mask in ("full", "causal"):
                name, heads = f"d{dim}-{length // 1024}k-{mask}", 2048 // dim
                shape = (16384 // length, length, length, heads, heads, dim, dim)
                cases.append(Case(name, *shape, causal=mask == "causal"))
    return cases


PREFILL = [
    *_grid(),
    Case("llama8b-8k", 2, 8192, 8192, 32, 8, 128, 128, causal=True),
    Case("llama8b-512", 1, 512, 512, 32, 8, 128, 128, causal=True),
    Case("llama8b-chunk", 2, 2048, 16384, 32, 8, 128, 128, causal=True),
    Case("deepseek-4k", 1, 4096, 4096, 128, 128, 192, 128, causal=True),
    Case("siglip-729", 32, 729, 729, 16, 16, 72, 72, causal=False),
    Case("bert-512", 64, 512, 512, 12, 12, 64, 64, causal=False),
    Case("video-32k", 1, 32760, 32760, 12, 12, 128, 128, causal=False),
]

_TRAINED = ("d64-4k", "d128-4k", "d128-16k", "d256-4k", "llama8b-8k", "deepseek-4k", "bert-512")
BACKWARD = [case for case in PREFILL if case.name.startswith(_TRAINED)]

DECODE = [
    Case("decode-b1-2k", 1, 1, 2048, 32, 8, 128, 128, causal=False),
    Case("decode-b1-32k", 1, 1, 32768, 32, 8, 128, 128, causal=False),
    Case("decode-b1-128k", 1, 1, 131072, 32, 8, 128, 128, causal=False),
    Case("decode-b16-8k", 16, 1, 8192, 32, 8, 128, 128, causal=False),
    Case("decode-b64-4k", 64, 1, 4096, 32, 8, 128, 128, causal=False),
    Case("decode-b256-1k", 256, 1, 1024, 32, 8, 128, 128, causal=False),
    Case("decode-mqa-b32-16k", 32, 1, 16384, 16, 1, 128, 128, causal=False),
]
