"""Which calls of scaled_dot_product_attention run in 8 bits, after activate(quantize=...)."""

from __future__ import annotations

import functools
import re
from contextlib import ExitStack
from typing import NamedTuple

import torch

from attnjit import _abi, _gpu
from attnjit._call import Call
from attnjit.integrations.pytorch.rule import refusal

# Making the copies takes as long as 8 bits save where a query sees about this many keys, and a key
# as many queries.
LEAST_LENGTH = 6144


class Choice(NamedTuple):
    quantize: str | None
    fast_softmax: bool


# The choices that have not ended, by what ends each. The last one applies.
_choices: dict[ExitStack, Choice] = {}


def select(undo: ExitStack, choice: Choice) -> None:
    # A mistake shows on any target. What the GPU at hand lacks is logged when a call meets it.
    reason = refusal("sm_90a", torch.bfloat16, (128, 128), **choice._asdict())
    if reason and reason.code == "invalid_argument":
        raise reason
    _choices[undo] = choice
    _tag_compiled_graphs()
    undo.callback(_tag_compiled_graphs)
    undo.callback(_choices.pop, undo)


def apply(call: Call) -> None:
    """Adds the user's choice to a call of long inference."""
    if not _choices:
        return
    q, k, v = call["q"], call["k"], call["v"]
    trains = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    # A mask would keep the call from the loop that repays the copies.
    if trains or call["dropout_p"] or "bias" in call or "bool_mask" in call:
        return
    least = 2 * LEAST_LENGTH if call["causal"] else LEAST_LENGTH
    if not (_reaches(q.shape[2], least) and _reaches(k.shape[2], least)):
        return
    choice = next(reversed(_choices.values()))
    if _is_supported(choice, q.device.index, q.dtype, (int(q.shape[3]), int(v.shape[3]))):
        call.update(choice._asdict())


@functools.cache
def _is_supported(choice: Choice, ordinal: int, dtype: torch.dtype, dims: tuple[int, int]) -> bool:
    if reason := refusal(_gpu.target(ordinal).decode(), dtype, dims, **choice._asdict()):
        _abi.warn(f"a call of scaled_dot_product_attention is not quantised: {reason}")
    return reason is None


def _tag_compiled_graphs() -> None:
    """Keeps the graphs of different choices apart in torch's caches."""
    config = torch.compiler.config
    config.cache_key_tag = re.sub(r"\+Choice\(.*?\)", "", config.cache_key_tag)
    if _choices:
        config.cache_key_tag += f"+{next(reversed(_choices.values()))}"


def _reaches(length: int, least: int) -> bool:
    # An exported program must serve every length of its range, so it cannot have a guard.
    if hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting():  # From torch 2.7.
        from torch.fx.experimental.symbolic_shapes import statically_known_true

        return statically_known_true(length >= least)
    return bool(length >= least)
