"""Tells SGLang's MLA models in which form to call the backend."""

from __future__ import annotations

from typing import Any

from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS

from attnjit.integrations.sglang import NAME


def choose_forms(runner: Any) -> None:
    # FlashAttention 3's rule: prompts are expanded, and long prefixes too, a chunk at a time.
    AttentionBackendRegistry.register(NAME, AttentionBackendRegistry.get_handler("fa3"))

    # Backends in this list get Q's two parts uncopied, but without Mistral's scaling by position.
    is_scaled = getattr(runner.model_config.hf_text_config, "llama_4_scaling", None) is not None
    if not is_scaled and NAME not in FORWARD_ABSORB_CORE_ATTENTION_BACKENDS:
        FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append(NAME)
