"""Which calls of scaled_dot_product_attention run in 8 bits, after activate(quantize=...)."""

from __future__ import annotations

import functools
import sys
from contextlib import ExitStack
from typing import NamedTuple

import torch

from attnjit import _abi, _gpu
from attnjit._call import Call
from attnjit.integrations.pytorch.rule import refusal

# Making the copies takes as long as 8 bits save where a query sees about this many keys, and a key
# as many queries.
LEAST_LENGTH = 4096


class Choice(NamedTuple):
    quantize: str | None
    fast_softmax: bool


_chosen: Choice | None = None


def select(undo: ExitStack, choice: Choice) -> None:
    global _chosen
    # A mistake shows on any target. What the GPU at hand lacks is logged when a call meets it.
    reason = refusal("sm_90a", torch.bfloat16, (128, 128), **choice._asdict())
    if reason and reason.code == "invalid_argument":
        raise reason
    undo.callback(setattr, sys.modules[__name__], "_chosen", _chosen)
    _chosen = choice
    config = torch.compiler.config
    undo.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += f"+{choice.quantize}" + "-fast_softmax" * choice.fast_softmax


def apply(call: Call) -> None:
    """Adds the user's choice to a call of long inference."""
    if _chosen is None:
        return
    q, k, v = call["q"], call["k"], call["v"]
    trains = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    # A mask would keep the call from the loop that repays the copies.
    if trains or call["dropout_p"] or "bias" in call or "bool_mask" in call:
        return
    least = 2 * LEAST_LENGTH if call["causal"] else LEAST_LENGTH
    if q.shape[2] < least or k.shape[2] < least:
        return
    if _is_supported(_chosen, q.device.index, q.dtype, (int(q.shape[3]), int(v.shape[3]))):
        call.update(_chosen._asdict())


@functools.cache
def _is_supported(choice: Choice, ordinal: int, dtype: torch.dtype, dims: tuple[int, int]) -> bool:
    if reason := refusal(_gpu.target(ordinal).decode(), dtype, dims, **choice._asdict()):
        _abi.warn(f"a call of scaled_dot_product_attention is not quantised: {reason}")
    return reason is None
