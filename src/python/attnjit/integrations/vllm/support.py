"""What attnjit serves, in vLLM's terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from vllm import envs
from vllm.utils.torch_utils import kv_cache_dtype_str_to_dtype
from vllm.v1.attention.backend import AttentionBackend, MultipleOf

import attnjit
from attnjit.integrations.vllm.cache import columns_of, latent_pools_of, pools_of

if TYPE_CHECKING:
    from vllm.config import VllmConfig

_PAGE = 16
_POOL_PAGES = 1 << 16  # A small pool of an odd head dim could be copied, and a real one cannot.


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
        return self._query(
            tokens,
            cu_seqlens_q=_integers(sequences + 1),
            seqused_k=_integers(sequences),
            block_table=_integers(sequences, -(-max_k // _PAGE)),
            causal=True,
        )

    def touch_workspace(self, config: VllmConfig, device: torch.device) -> None:
        """For vLLM's profiling run, which gives the cache all the memory that it saw unused."""
        limits = config.scheduler_config
        most = self.query(
            limits.max_num_batched_tokens, limits.max_num_seqs, config.model_config.max_model_len
        )
        torch.empty(most.workspace_bytes, dtype=torch.uint8, device=device)

    def touch_sparse_workspace(self, lists: torch.Tensor) -> None:
        """The same, where each token lists its keys. `lists` has room for the largest step's."""
        most = self._query(len(lists), key_indices=_integers(len(lists), 1, lists.shape[1]))
        lists.new_empty(most.workspace_bytes, dtype=torch.uint8)

    def _query(self, tokens: int, **keywords: Any) -> attnjit.Support:
        q = torch.empty(tokens, self.heads, self.head_dim, dtype=self.dtype, device="meta")
        kind = self.kv_cache_dtype
        stored = self.dtype if kind in (None, "auto") else kv_cache_dtype_str_to_dtype(kind, None)
        if self.is_latent:
            cache = q.new_empty(_POOL_PAGES, _PAGE, columns_of(kind, self.head_dim), dtype=stored)
            pools = latent_pools_of(cache, kind, self.v_head_dim)
        else:
            columns = columns_of(kind, self.head_dim, self.v_head_dim)
            cache = q.new_empty(_POOL_PAGES, self.kv_heads, _PAGE, columns, dtype=stored)
            pools = pools_of(cache, kind, self.head_dim)
        descale = q.new_empty(1, dtype=torch.float32)
        keywords |= pools.keywords(descale, descale) | engine_options()
        return attnjit.query(q, pools.k, pools.v, **keywords)


def _integers(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.int32, device="meta")


class CommonSupport(AttentionBackend):
    """The answers that all the backends share."""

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

    @classmethod
    def supports_combination(
        cls,
        head_size: int,
        dtype: torch.dtype,
        kv_cache_dtype: str | None,
        block_size: int | None,
        use_mla: bool,
        has_sink: bool,
        use_sparse: bool,
        *_: Any,
    ) -> str | None:
        """The reason to decline, beside those that vLLM derives from the other answers."""
        suited = ("ATTNJIT_MLA_SPARSE" if use_sparse else "ATTNJIT_MLA") if use_mla else "ATTNJIT"
        if cls.get_name() != suited:
            return f"this layer needs --attention-backend {suited}"
        if not cls.supports_kv_cache_dtype(kv_cache_dtype):
            served = ", ".join(cls.supported_kv_cache_dtypes)
            return f"--kv-cache-dtype is {kv_cache_dtype}: use one of {served}"
        return None


class LatentSupport(CommonSupport):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [
        *CommonSupport.supported_kv_cache_dtypes,
        "fp8_ds_mla",
    ]
