"""The one call behind every attention function of the package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from attnjit import _abi
from attnjit._abi import Error
from attnjit._extras import Extras, set_extras
from attnjit._structs import ForwardArgs
from attnjit._tensors import (
    int32,
    output_like,
    set_tensors,
    stream_of,
    target_of,
    view,
    written_view,
)

if TYPE_CHECKING:
    import torch

Result: TypeAlias = "torch.Tensor | tuple[Any, ...]"


def require_default(name: str, value: object, default: object) -> None:
    if value is not default and (default is None or value != default):
        shown = "given" if default is None else value
        raise Error("unsupported", name, shown, f"only {default} is supported")


def describe(
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    **tensors: torch.Tensor | None,
) -> ForwardArgs:
    """The arguments that FlashAttention's functions share. `tensors` are fields of the C ABI."""
    left, right = (int32("window_size", side) for side in window_size)
    args = ForwardArgs(
        causal=bool(causal), has_window=True, window_left=left, window_right=right, softcap=softcap
    )
    if softmax_scale is not None:
        args.has_scale, args.scale = True, softmax_scale
    set_tensors(args, **tensors)
    return args


def attend(
    args: ForwardArgs, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, extras: Extras
) -> Result:
    import torch

    cache_view = view if extras.get("k_new") is None else written_view
    args.q, args.k, args.v = view("q", q), cache_view("k", k), cache_view("v", v)
    set_extras(args, extras)
    usual = next((t.dtype for t in (q, v) if t.element_size() > 1), torch.bfloat16)
    shape = (*q.shape[:-1], v.shape[-1])
    out = output_like(q, shape, extras.get("out"), "out_dtype", extras.get("out_dtype"), usual)
    args.out = written_view("out", out)
    size = _abi.workspace_bytes(args, target_of(q.device))  # It checks the shapes too.
    workspace = q.new_empty(size, dtype=torch.uint8) if size else None
    if workspace is not None:
        args.workspace, args.workspace_bytes = workspace.data_ptr(), size
    lse = None
    if extras.get("return_lse"):
        lse = q.new_empty(*q.shape[:-3], q.shape[-2], q.shape[-3], dtype=torch.float32)
        args.lse = view("lse", lse)
    _abi.launch("attnjit_forward", args, stream_of(q))
    return out if lse is None else (out, lse)


def attend_for_probs(
    args: ForwardArgs, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, extras: Extras
) -> Result:
    """For return_attn_probs, which FlashAttention's users pass to get the LSE at no cost."""
    out, lse = attend(args, q, k, v, {**extras, "return_lse": True})
    return out, lse, extras.get("probabilities")
