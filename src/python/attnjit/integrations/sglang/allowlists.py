"""Gets the backend past the lists of built-in names that SGLang keeps for a few models."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attnjit.integrations.sglang import NAME

# Their lists stand for sinks, windows, chunks or wide heads, all of which attnjit has.
_LISTED = ("GptOss", "Gemma4For", "Gemma4Unified", "Llama4For", "Exaone4For", "ExaoneMo")
_FIELDS = ("attention_backend", "prefill_attention_backend", "decode_attention_backend")


def pass_allowlists(server_args: Any, adjust_to_model: Callable[[Any], None]) -> None:
    """The lists are local to one step of SGLang's start-up, so that step is shown Triton's name."""
    from sglang.srt.arg_groups.model_override_base import model_config_of, resolved_view
    from sglang.srt.arg_groups.overrides import declare_resolution

    settings = resolved_view(server_args)
    ours = [field for field in _FIELDS if getattr(settings, field) == NAME]
    model = model_config_of(server_args).hf_config.architectures[0] if ours else ""
    if model.startswith("DeepseekV4"):
        raise ValueError(
            f"attnjit does not serve {model}, for which SGLang always takes its own backend dsv4. "
            "Leave out --attention-backend."
        )
    if not model.startswith(_LISTED):
        adjust_to_model(server_args)
        return
    declare_resolution(server_args, NAME, **dict.fromkeys(ours, "triton"))
    adjust_to_model(server_args)
    declare_resolution(server_args, NAME, **dict.fromkeys(ours, NAME))
