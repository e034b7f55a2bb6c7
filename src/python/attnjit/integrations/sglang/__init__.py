"""SGLang's attention backend `attnjit`.

SGLang calls `register` in each of its processes, whichever backend is chosen. So that only enters
the name and its hooks, and the rest is imported once the backend is made.
"""

from __future__ import annotations

import contextlib
from typing import Any

from attnjit import Error
from attnjit.integrations._common import load_deployment, require_version

NAME = "attnjit"
VERSIONS = ("1.0",)


def register() -> None:
    try:
        require_version("sglang", VERSIONS)
    except Error:
        # The name leads to a clear refusal, if this SGLang still takes names in the same way.
        with contextlib.suppress(ImportError, AttributeError):
            _enter_name()
        return
    _enter_name()

    from sglang.srt.arg_groups import choices
    from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

    from attnjit.integrations.sglang.allowlists import pass_allowlists
    from attnjit.integrations.sglang.nvfp4 import declare_access, pass_nvfp4_checks

    choices.add_draft_attention_backend_choices([NAME])
    choices.add_chunked_prefix_cache_attention_backend(NAME)
    choices.add_deterministic_attention_backend_choices([NAME])
    choices.add_radix_supported_deterministic_attention_backend_choices([NAME])
    register_resolution_hook("handle_model_specific_adjustments")(pass_allowlists)
    register_resolution_hook("handle_nvfp4_prefill_kv_dequant_dtype")(pass_nvfp4_checks)
    register_resolution_hook("handle_kv4_compatibility")(pass_nvfp4_checks)
    declare_access()


def _enter_name() -> None:
    from sglang.srt.arg_groups.choices import add_attention_backend_choices
    from sglang.srt.layers.attention.attention_registry import register_attention_backend

    register_attention_backend(NAME)(_create_backend)
    add_attention_backend_choices([NAME])


def _create_backend(runner: Any) -> Any:
    require_version("sglang", VERSIONS)
    from attnjit.integrations.sglang import backend, drafts, images, mla, support

    support.require_served(runner)
    if runner.use_mla_backend:
        mla.choose_forms(runner)
    if runner.is_draft_worker:
        drafts.offer_backends()
    images.take_ranges(runner.model)
    load_deployment(runner.req_to_token_pool.req_to_token.device)
    if mla.is_sparse(runner):
        from attnjit.integrations.sglang.sparse import SparseBackend

        return SparseBackend(runner)
    return backend.AttnjitBackend(runner)
