"""The shapes that the benchmark times."""

from __future__ import annotations

from dataclasses import dataclass, replace

BACKWARD_WORK = 2.5  # Five products, where the forward pass has two.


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
    window: int = 0  # The keys that a query sees, its own among them. 0 is all.
    softcap: float = 0.0
    alibi: bool = False
    page: int = 0  # Keys in a page. 0 is a dense cache.

    @property
    def flops(self) -> int:
        """Of the two products, over the scores that the mask leaves."""
        scores = self.q_len * self.kv_len
        if self.causal:
            behind = range(self.kv_len - self.q_len + 1, self.kv_len + 1)
            scores = sum(min(keys, self.window or keys) for keys in behind)
        return 2 * self.batch * self.heads * scores * (self.head_dim + self.v_head_dim)

    @property
    def kv_bytes(self) -> int:
        return 2 * self.batch * self.kv_len * self.kv_heads * (self.head_dim + self.v_head_dim)

    @property
    def decode(self) -> bool:
        return self.q_len == 1

    @property
    def bottom_right(self) -> bool:
        """Whether it matters that the last query stands at the last key."""
        return self.causal and self.q_len != self.kv_len


@dataclass(frozen=True)
class Suite:
    """The cases of one table, whose ratios make one mean."""

    name: str
    cases: list[Case]
    backward: bool = False

    @property
    def unit(self) -> str:
        return "GB/s" if self.cases[0].decode else "TFLOP/s"

    def work(self, case: Case) -> float:
        """What one call does, in the unit's numerator."""
        if case.decode:
            return case.kv_bytes / 1e9
        return case.flops * (BACKWARD_WORK if self.backward else 1) / 1e12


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

VARIANTS = [
    Case("mistral-window", 1, 16384, 16384, 32, 8, 128, 128, causal=True, window=4096),
    Case("gptoss-window", 2, 8192, 8192, 64, 8, 64, 64, causal=True, window=128),
    Case("gemma2-softcap", 2, 8192, 8192, 16, 8, 256, 256, causal=True, softcap=50.0),
    Case("bloom-alibi", 4, 4096, 4096, 32, 32, 128, 128, causal=True, alibi=True),
]

# Servers like pages of 16. A page of 128 is a whole block of keys, which suits kernels best.
PAGED_PREFILL = [
    Case("page16-4k", 2, 4096, 4096, 32, 8, 128, 128, causal=True, page=16),
    Case("page128-4k", 2, 4096, 4096, 32, 8, 128, 128, causal=True, page=128),
    Case("page16-chunk", 2, 2048, 16384, 32, 8, 128, 128, causal=True, page=16),
]

PAGED_DECODE = [
    Case("page16-b16-4k", 16, 1, 4096, 32, 8, 128, 128, causal=False, page=16),
    Case("page16-b64-4k", 64, 1, 4096, 32, 8, 128, 128, causal=False, page=16),
    Case("page128-b64-4k", 64, 1, 4096, 32, 8, 128, 128, causal=False, page=128),
]

# Odd lengths, which no tile divides. Those just past a power of two waste most of their last tile.
UNEVEN_PREFILL = [
    Case("d64-1025-full", 16, 1025, 1025, 32, 32, 64, 64, causal=False),
    Case("d64-5003-causal", 3, 5003, 5003, 32, 32, 64, 64, causal=True),
    Case("d128-777-causal", 21, 777, 777, 16, 16, 128, 128, causal=True),
    Case("d128-4097-full", 4, 4097, 4097, 16, 16, 128, 128, causal=False),
    Case("d128-9999-causal", 2, 9999, 9999, 32, 8, 128, 128, causal=True),
    Case("d256-1501-full", 11, 1501, 1501, 8, 8, 256, 256, causal=False),
    Case("d256-3001-causal", 5, 3001, 3001, 8, 8, 256, 256, causal=True),
]

UNEVEN_DECODE = [
    Case("decode-b1-2049", 1, 1, 2049, 32, 8, 128, 128, causal=False),
    Case("decode-b23-5003", 23, 1, 5003, 32, 8, 128, 128, causal=False),
]

# By the flag that picks them.
SUITES = {
    "prefill": [Suite("Prefill", PREFILL)],
    "variants": [Suite("Variants", VARIANTS)],
    "decode": [Suite("Decode", DECODE)],
    "paged": [Suite("Paged prefill", PAGED_PREFILL), Suite("Paged decode", PAGED_DECODE)],
    "uneven": [Suite("Uneven prefill", UNEVEN_PREFILL), Suite("Uneven decode", UNEVEN_DECODE)],
    "backward": [Suite("Backward", BACKWARD, backward=True)],
}


def select(flags: list[str], texts: list[str]) -> list[Suite]:
    """The flags' suites, cut down to the cases whose names contain one of the texts, if any."""
    suites = [suite for flag in flags for suite in SUITES[flag]]
    for text in texts:
        if not any(text in case.name for suite in suites for case in suite.cases):
            raise ValueError(f"no case of {' or '.join(flags)} matches {text}")

    def wanted(case: Case) -> bool:
        return not texts or any(text in case.name for text in texts)

    suites = [replace(suite, cases=list(filter(wanted, suite.cases))) for suite in suites]
    return [suite for suite in suites if suite.cases]
