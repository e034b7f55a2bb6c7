"""Makes one of our calls from traced mods, and runs it."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from attnjit import _gpu
from attnjit._attention import attend
from attnjit._call import Call
from attnjit._flex import scores
from attnjit._flex.masks import Mask, add_mask
from attnjit._flex.mods import Mod, traced
from attnjit._torch.reader import PLAIN_TENSORS

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

OWN_NAMES = {"q": "query", "k": "key", "v": "value", "softmax_scale": "scale"}


def lists_of(block_mask: BlockMask) -> tuple[torch.Tensor, ...]:
    partial = block_mask.kv_num_blocks, block_mask.kv_indices
    if block_mask.full_kv_num_blocks is None or block_mask.full_kv_indices is None:
        return partial
    return *partial, block_mask.full_kv_num_blocks, block_mask.full_kv_indices


def mask_of(lists: tuple[torch.Tensor, ...], size: tuple[int, int], mod: Mod) -> Mask:
    inputs = functools.partial(mod.inputs, lists[0].device)
    captured = [mod.captured[place] for place in mod.trace.captured]
    return Mask(lists, size, mod.trace.result, captured, inputs, mod.trace)


def may_keep(q: torch.Tensor) -> bool:
    """Whether what is worked out now may serve later calls, and this one use what others left.

    A tracer's tensors have no values, and a CUDA graph must serve whatever its own come to hold.
    """
    is_traced = type(q) not in PLAIN_TENSORS or torch._C._len_torch_dispatch_stack()
    is_traced = is_traced or torch._C._is_tracing() or torch._C._are_functorch_transforms_active()
    is_on_gpu = q.is_cuda or q.device.type == _gpu.DEVICE_TYPE
    return not is_traced and is_on_gpu and not _gpu.is_capturing()


def scored_call(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None,
    score: Mod | None,
    mask: Mask | None,
    may_keep: bool,
) -> Call:
    """The call without its mask."""
    call: Call = {"q": q, "k": k, "v": v, "heads_first": True, "softmax_scale": scale}
    if score:
        scores.add_score_mod(call, score, mask.expression if mask else None, may_keep)
    return call


def run(call: Call, mask: Mask | None, wants_lse: bool, may_keep: bool) -> tuple[torch.Tensor, Any]:
    """The output, and the LSE if it is wanted."""
    batch = call["q"].shape[0]
    documents = add_mask(call, mask, may_keep) if mask else None
    if documents:
        documents.fold(call)
    call["return_lse"] = wants_lse
    results = attend(call, OWN_NAMES)
    out, lse = results if wants_lse else (results, None)
    if not documents:
        return out, lse
    lse = documents.unfolded(lse, batch).contiguous() if lse is not None else None
    return documents.unfolded(out, batch), lse


def warn_of_kernel_options() -> None:
    warnings.warn("kernel_options tune Triton's kernels, and do nothing in attnjit", stacklevel=5)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def run_eagerly(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    score_mod: Callable[..., Any] | None,
    block_mask: BlockMask | None,
    scale: float | None,
    wants_lse: bool,
    has_kernel_options: bool,
) -> tuple[torch.Tensor, Any]:
    if has_kernel_options:
        warn_of_kernel_options()
    score = None if score_mod is None else traced(score_mod, "score_mod")
    mask = None
    if block_mask is not None:
        size = block_mask.BLOCK_SIZE
        mask = mask_of(lists_of(block_mask), size, traced(block_mask.mask_mod, "mask_mod"))
    keeps = may_keep(q)
    return run(scored_call(q, k, v, scale, score, mask, keeps), mask, wants_lse, keeps)
