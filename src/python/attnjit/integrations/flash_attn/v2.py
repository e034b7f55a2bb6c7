"""FlashAttention 2's functions. The package's own have their arguments already."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

import attnjit
from attnjit import (
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from attnjit._abi import Error
from attnjit._torch.dispatch import new_seed

__all__ = [
    "_flash_attn_backward",
    "_flash_attn_forward",
    "_wrapped_flash_attn_backward",
    "_wrapped_flash_attn_forward",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def _with_s_aux(function: Callable[..., Any]) -> Callable[..., Any]:
    """transformers passes sinks by that name, and drops them unless the signature shows it."""

    @functools.wraps(function)
    def attention(*args: Any, s_aux: torch.Tensor | None = None, **keywords: Any) -> Any:
        if s_aux is None:
            return function(*args, **keywords)
        return function(*args, sinks=s_aux, **keywords)

    *named, extras = inspect.signature(function).parameters.values()
    added = inspect.Parameter("s_aux", inspect.Parameter.KEYWORD_ONLY, default=None)
    vars(attention)["__signature__"] = inspect.Signature([*named, added, extras])
    return attention


flash_attn_func = _with_s_aux(attnjit.flash_attn_func)
flash_attn_varlen_func = _with_s_aux(attnjit.flash_attn_varlen_func)
flash_attn_with_kvcache = _with_s_aux(attnjit.flash_attn_with_kvcache)


def _flash_attn_forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: torch.Tensor | None,
    return_softmax: bool,
) -> tuple[torch.Tensor, ...]:
    """The forward pass by itself, as ring attention calls it: (out, lse, nothing, rng_state)."""
    if return_softmax:
        raise Error("unsupported", "return_softmax", True, "use attnjit's keyword probabilities")
    state = new_seed(q).repeat(2) if dropout_p else q.new_empty(2, dtype=torch.int64)
    window = window_size_left, window_size_right
    options = dropout_p, softmax_scale, causal, window, softcap, alibi_slopes
    with torch.no_grad():
        out, lse = attnjit.flash_attn_func(
            q, k, v, *options, dropout_seed=state[:1] if dropout_p else None, return_lse=True
        )
    return out, lse, q.new_empty(0), state


def _flash_attn_backward(
    dout: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    softmax_lse: torch.Tensor,
    dq: torch.Tensor,
    dk: torch.Tensor,
    dv: torch.Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: torch.Tensor | None,
    deterministic: bool,
    rng_state: torch.Tensor | None = None,
) -> None:
    """Writes `dq`, `dk` and `dv`."""
    gradients = attnjit.backward(
        dout,
        q,
        k,
        v,
        out,
        softmax_lse,
        dropout_p=dropout_p,
        softmax_scale=softmax_scale,
        causal=causal,
        window_size=(window_size_left, window_size_right),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        deterministic=deterministic,
        dropout_seed=rng_state[:1] if dropout_p and rng_state is not None else None,
    )
    for place, gradient in ((dq, gradients.q), (dk, gradients.k), (dv, gradients.v)):
        place.copy_(gradient)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_backward = _flash_attn_backward
