"""Tells SGLang's MLA models in which form to call the backend."""

from __future__ import annotations

from typing import Any

from sglang.srt.configs.model_config import is_deepseek_dsa
from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry
from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS

from attnjit.integrations.sglang import NAME


def is_sparse(runner: Any) -> bool:
    return bool(runner.use_mla_backend and is_deepseek_dsa(runner.model_config.hf_config))


def scales_by_position(runner: Any) -> bool:
    """As Mistral's models do."""
    return getattr(runner.model_config.hf_text_config, "llama_4_scaling", None) is not None


def choose_forms(runner: Any) -> None:
    AttentionBackendRegistry.register(NAME, _form_of)

    # Backends in this list get Q's two parts uncopied, but without the scaling by position.
    if not scales_by_position(runner) and NAME not in FORWARD_ABSORB_CORE_ATTENTION_BACKENDS:
        FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append(NAME)


def _form_of(layer: Any, batch: Any) -> Any:
    """The rule of `fa3` expands prompts, and long prefixes too, a chunk at a time.

    That of `dsa` expands only prompts whose keys would all be chosen.
    """
    return AttentionBackendRegistry.get_handler("dsa" if layer.use_dsa else "fa3")(layer, batch)
