"""The attention function that the layers of transformers call."""

from __future__ import annotations

from typing import Any

import torch

from attnjit._abi import Error
from attnjit._attention import attend
from attnjit._call import Call
from attnjit._torch.model_documents import keep_documents_apart
from attnjit._torch.model_masks import AttnjitMask

# Models pass on all their keywords. Of those that are about attention, these are not supported.
_REFUSED = ("output_attentions", "head_mask", "indices", "block_indices", "cache")


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: AttnjitMask | torch.Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    s_aux: torch.Tensor | None = None,
    position_bias: torch.Tensor | None = None,
    deterministic: bool | None = None,
    **keywords: Any,
) -> tuple[torch.Tensor, None]:
    """From [batch, heads, length, dim] to [batch, length, heads, dim]."""
    for name in _REFUSED:
        if keywords.get(name) is not None and keywords[name] is not False:
            raise Error("unsupported", name, "given", 'use attn_implementation="eager" for it')
    sinks = s_aux if sinks is None else sinks  # Models have two names for them.
    call: Call = {
        "q": query.transpose(1, 2),
        "k": key.transpose(1, 2),
        "v": value.transpose(1, 2),
        "dropout_p": dropout,
        "softmax_scale": scaling,
        "softcap": softcap,
        "sinks": None if sinks is None else sinks.float(),
        "bias": position_bias,
        "deterministic": deterministic,
    }
    if attention_mask is None:
        attention_mask = _implied_mask(module, key.shape[2] - query.shape[2], keywords)
    if isinstance(attention_mask, AttnjitMask):
        _require_length("query", query.shape[2], attention_mask.q_length)
        _require_length("key", key.shape[2], attention_mask.kv_length)
        call.update(_described_mask(attention_mask, query.device))
    else:
        call.update(_tensor_mask(attention_mask, position_bias, key.shape[2]))
    call.update(keep_documents_apart(call, attention_mask, keywords))
    if call["bias"] is not None and call["bias"].dtype != query.dtype:
        call["bias"] = call["bias"].float()
    out: torch.Tensor = attend(call)
    return out.view(query.shape[0], query.shape[2], *out.shape[-2:]), None


def _implied_mask(module: torch.nn.Module, offset: int, keywords: dict[str, Any]) -> AttnjitMask:
    """For a layer that gets none. The defaults are those of transformers' flash attention."""
    causal, window = keywords.get("is_causal"), keywords.get("sliding_window")
    reach = -1 if window is None else window - 1
    causal = getattr(module, "is_causal", True) if causal is None else causal
    return AttnjitMask(bool(causal), (reach, reach), offset)


def _require_length(name: str, length: int, of_mask: int | None) -> None:
    """A model that adds keys may extend its mask only if that is a tensor, and say nothing."""
    if of_mask is not None and length != of_mask:
        remedy = f'the mask was made for {of_mask}; use attn_implementation="eager" for this model'
        raise Error("unsupported", f"{name}.shape[2]", length, remedy)


def _described_mask(mask: AttnjitMask, device: torch.device) -> Call:
    """A model may be spread over several GPUs."""
    offset, real_keys = mask.offset, mask.real_keys
    return {
        "causal": mask.causal,
        "window_size": mask.window,
        "offset": offset.to(device) if isinstance(offset, torch.Tensor) else offset,
        "bool_mask": None if real_keys is None else real_keys[:, None, None].to(device),
    }


def _tensor_mask(mask: torch.Tensor, bias: torch.Tensor | None, kv_len: int) -> Call:
    if mask.dim() != 4:
        remedy = "make it [batch, heads, queries, keys], with 1 for any of them"
        raise Error("invalid_argument", "attention_mask.rank", mask.dim(), remedy)
    mask = mask[..., :kv_len]
    if mask.is_floating_point():
        return {"bias": mask if bias is None else mask + bias}
    return {"bool_mask": mask.bool()}
