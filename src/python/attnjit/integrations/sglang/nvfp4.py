"""Opens `--kv-cache-dtype nvfp4` to the backend. SGLang keeps it for its own, on Blackwell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attnjit.integrations.sglang import NAME


def pass_nvfp4_checks(server_args: Any, check: Callable[[Any], None]) -> None:
    """Wraps the steps of start-up that would put those backends in its place, or refuse the GPU."""
    from sglang.srt.arg_groups.model_override_base import attention_backends_of, resolved_view

    settings = resolved_view(server_args)
    backends = {*attention_backends_of(settings), settings.speculative_draft_attention_backend}
    is_ours = settings.kv_cache_dtype == "nvfp4" and backends - {None} == {NAME}
    if is_ours and settings.prefill_kv_cache_dequant_dtype == "auto":
        return
    check(server_args)


def declare_access() -> None:
    """A pool allocates its scales only for a backend that is known to read the packed codes."""
    from sglang.srt.layers.quantization import fp4_kv_cache_quant_method as fp4

    kind = fp4.KVCacheAttentionAccessKind.NATIVE_FP4
    ours = fp4.KVCacheBackendMatcher(exact=frozenset([NAME]))
    known = fp4.KV_CACHE_ATTENTION_ACCESS_REGISTRY["nvfp4"]
    fp4.KV_CACHE_ATTENTION_ACCESS_REGISTRY["nvfp4"] = (
        *(access for access in known if access.backend_matcher != ours),
        *(fp4.KVCacheAttentionAccess(phase, kind, ours) for phase in fp4.KVCacheAttentionPhase),
    )
