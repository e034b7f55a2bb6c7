"""The attention function that the layers of transformers call."""

from __future__ import annotations

from typing import Any

import torch

from attnjit._abi import Error
from attnjit._attention import attend
from attnjit._call import Call
from attnjit._torch.lazy_mask import AttnjitMask
from attnjit._torch.model_documents import keep_documents_apart
from attnjit._torch.model_indices import as_key_lists, checked_indices, hide_unchosen
from attnjit._torch.model_support import maintains_is_causal

# Models pass on all their keywords. Of those that are about attention, these are not supported.
_REFUSED = ("output_attentions", "head_mask", "block_indices", "cache")
_USE_EAGER = 'use attn_implementation="eager"'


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
    indices: torch.Tensor | None = None,
    **keywords: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [batch, heads, length, dim], and returns [batch, length, heads, dim]."""
    for name in _REFUSED:
        if keywords.get(name) is not None and keywords[name] is not False:
            raise Error("unsupported", name, "given", f"attnjit does not take it; {_USE_EAGER}")
    sinks = s_aux if sinks is None else sinks  # Models have two names for them.
    token_sinks = None
    if sinks is not None and sinks.dim() == 4:  # The kernels take only one for each head.
        sinks, token_sinks = None, sinks
    call: Call = {
        "q": query.transpose(1, 2),
        "k": key.transpose(1, 2),
        "v": value.transpose(1, 2),
        "dropout_p": dropout,
        "softmax_scale": scaling,
        "softcap": softcap,
        "sinks": sinks,
        "bias": position_bias,
        "deterministic": deterministic,
        "return_lse": token_sinks is not None,
    }
    if attention_mask is None:
        attention_mask = _implied_mask(module, key.shape[2] - query.shape[2], keywords)
    if not isinstance(attention_mask, AttnjitMask):
        call.update(_tensor_mask(attention_mask, position_bias, key.shape[2]))
    elif "tensor" in attention_mask.cached:  # The model may have changed it in place.
        call.update(_tensor_mask(attention_mask.tensor(), position_bias, key.shape[2]))
    else:
        _require_length("query", query.shape[2], attention_mask.q_length)
        _require_length("key", key.shape[2], attention_mask.kv_length)
        call.update(_described_mask(attention_mask, query.device))
    if indices is not None:
        indices = checked_indices(indices, call["q"])
        call.update(hide_unchosen(call, indices))
    call.update(keep_documents_apart(call, attention_mask, keywords))
    if indices is not None:
        call = as_key_lists(call, indices) or call
    if call.get("bias") is not None and call["bias"].dtype != query.dtype:
        call["bias"] = call["bias"].float()
    try:
        result: Any = attend(call)
    except Error as error:  # Its fields mean nothing to one who called only the model.
        remedy = f"{error.remedy} (in attnjit's attention for {type(module).__name__})"
        raise Error(error.code, error.field, error.value, remedy) from None
    out: torch.Tensor = result if token_sinks is None else _with_sinks(*result, token_sinks)
    return out.view(query.shape[0], query.shape[2], *out.shape[-2:]), None


def _with_sinks(out: torch.Tensor, lse: torch.Tensor, sinks: torch.Tensor) -> torch.Tensor:
    """`sinks` is [batch, heads, queries, 1]. Each takes its share of a row's weight."""
    rows = lse.transpose(-1, -2)
    kept = (rows - sinks.transpose(1, 2).reshape(rows.shape)).sigmoid()
    return (out * kept[..., None]).to(out.dtype)


def _implied_mask(module: torch.nn.Module, offset: int, keywords: dict[str, Any]) -> AttnjitMask:
    """For a layer that is given no mask, the one that transformers' flash attention implies."""
    if not maintains_is_causal(type(module).__module__):
        return AttnjitMask()  # As in `eager`.
    causal, window = keywords.get("is_causal"), keywords.get("sliding_window")
    reach = -1 if window is None else window - 1
    causal = getattr(module, "is_causal", True) if causal is None else causal
    return AttnjitMask(bool(causal), (reach, reach), offset=offset)


def _require_length(name: str, length: int, of_mask: int | None) -> None:
    """A model that adds keys may extend its mask only if that is a tensor, and say nothing."""
    if of_mask is not None and length != of_mask:
        remedy = f"attnjit's mask was made for {of_mask}; {_USE_EAGER} for this model"
        raise Error("unsupported", f"{name}.shape[2]", length, remedy)


def _described_mask(mask: AttnjitMask, device: torch.device) -> Call:
    """The mask's keywords. Its tensors move to the layer's GPU, since a model may span several."""
    offset, real_keys = mask.offset, mask.real_keys
    return {
        "causal": mask.causal,
        "window_size": mask.window,
        "attention_chunk": mask.chunk,
        "key_start": mask.key_start,
        "offset": offset.to(device) if isinstance(offset, torch.Tensor) else offset,
        "bool_mask": None if real_keys is None else real_keys[:, None, None].to(device),
    }


def _tensor_mask(mask: torch.Tensor, bias: torch.Tensor | None, kv_len: int) -> Call:
    if mask.dim() != 4:
        remedy = "attnjit needs [batch, heads, queries, keys], with 1 for any of them"
        raise Error("invalid_argument", "attention_mask.rank", mask.dim(), remedy)
    mask = mask[..., :kv_len]
    if mask.is_floating_point():
        return {"bias": mask if bias is None else mask + bias}
    return {"bool_mask": mask.bool()}
