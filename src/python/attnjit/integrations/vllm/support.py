"""What attnjit serves, in vLLM's terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from vllm import envs
from vllm.platforms import current_platform
from vllm.utils.torch_utils import kv_cache_dtype_str_to_dtype
from vllm.v1.attention.backend import MultipleOf

import attnjit

if TYPE_CHECKING:
    from vllm.config import VllmConfig

_PAGE = 16
_POOL_PAGES = 1 << 16  # A small pool of an odd head dim could be copied, and a real one cannot.


def fp8_dtype(kv_cache_dtype: str | None) -> torch.dtype | None:
    """vLLM keeps an FP8 cache as bytes. This is what they mean, or None for any other cache."""
    if kv_cache_dtype in ("fp8", "fp8_e4m3"):
        e4m3: torch.dtype = current_platform.fp8_dtype()
        return e4m3
    return torch.float8_e5m2 if kv_cache_dtype == "fp8_e5m2" else None


def engine_options() -> dict[str, Any]:
    """The keywords of every call. A server on `simt` would only seem to work."""
    return {"refuse_simt": True, "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT)}


@dataclass(frozen=True)
class Layer:
    """A layer over a paged cache, as far as a query must know it."""

    dtype: torch.dtype
    kv_cache_dtype: str | None
    head_dim: int
    v_head_dim: int
    heads: int = 1
    kv_heads: int = 1
    is_latent: bool = False  # V is the first columns of K.

    def query(self, tokens: int = 1, sequences: int = 1, max_k: int = _PAGE) -> attnjit.Support:
        pages, fp8 = -(-max_k // _PAGE), fp8_dtype(self.kv_cache_dtype)
        with torch.device("meta"):
            q = torch.empty(tokens, self.heads, self.head_dim, dtype=self.dtype)
            width = self.head_dim + (0 if self.is_latent else self.v_head_dim)
            shape = _POOL_PAGES, _PAGE, self.kv_heads, width
            pool = torch.empty(shape, dtype=fp8 or self._cache_float())
            v = pool[..., : self.v_head_dim] if self.is_latent else pool[..., self.head_dim :]
            descale = torch.empty(1, dtype=torch.float32) if fp8 else None
            return attnjit.query(
                q,
                pool[..., : self.head_dim],
                v,
                cu_seqlens_q=torch.empty(sequences + 1, dtype=torch.int32),
                seqused_k=torch.empty(sequences, dtype=torch.int32),
                block_table=torch.empty(sequences, pages, dtype=torch.int32),
                causal=True,
                k_descale=descale,
                v_descale=descale,
                **engine_options(),
            )

    def _cache_float(self) -> torch.dtype:
        if self.kv_cache_dtype in (None, "auto"):
            return self.dtype
        named: torch.dtype = kv_cache_dtype_str_to_dtype(self.kv_cache_dtype, None)
        return named

    def touch_workspace(self, config: VllmConfig, device: torch.device) -> None:
        """For vLLM's profiling run, which gives the cache all the memory that it saw unused."""
        limits = config.scheduler_config
        most = self.query(
            limits.max_num_batched_tokens, limits.max_num_seqs, config.model_config.max_model_len
        )
        torch.empty(most.workspace_bytes, dtype=torch.uint8, device=device)


class CommonSupport:
    """The answers that the backends for MLA and for all else share."""

    supported_kv_cache_dtypes: ClassVar[list[str]] = [
        *("auto", "float16", "bfloat16", "fp8", "fp8_e4m3")
    ]

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[MultipleOf]:
        """Any size works, but vLLM picks a hybrid model's by this, and TMA likes whole tiles."""
        return [MultipleOf(_PAGE)]

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True
