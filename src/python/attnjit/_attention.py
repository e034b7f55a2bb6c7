"""The one call behind every attention function of the package."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias, TypedDict

from attnjit import _abi
from attnjit._abi import Error
from attnjit._tensors import int32, stream_of, target_of, view, written_view

if TYPE_CHECKING:
    import torch

Result: TypeAlias = "torch.Tensor | tuple[torch.Tensor, torch.Tensor]"

_TOP_LEFT = 1


class Extras(TypedDict, total=False):
    """Keywords that every attention function takes, beyond FlashAttention 2's."""

    bias: torch.Tensor | None
    sinks: torch.Tensor | None
    attention_chunk: int
    key_start: int
    sink_tokens: int
    prefix: int | torch.Tensor
    offset: int | torch.Tensor | None
    alibi_heads: int
    alibi_first_head: int
    seqused_q: torch.Tensor | None
    seqused_k: torch.Tensor | None
    max_k: int
    page_starts: torch.Tensor | None
    last_page_lengths: torch.Tensor | None
    fault: torch.Tensor | None
    batch_invariant: bool
    sm_margin: int
    return_lse: bool
    out: torch.Tensor | None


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
) -> _abi.ForwardArgs:
    """The arguments that FlashAttention's functions share. `tensors` are fields of the C ABI."""
    left, right = (int32("window_size", side) for side in window_size)
    args = _abi.ForwardArgs(
        causal=bool(causal), has_window=True, window_left=left, window_right=right, softcap=softcap
    )
    if softmax_scale is not None:
        args.has_scale, args.scale = True, softmax_scale
    _set_tensors(args, **tensors)
    return args


def attend(
    args: _abi.ForwardArgs, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, extras: Extras
) -> Result:
    import torch

    args.q, args.k, args.v = view("q", q), view("k", k), view("v", v)
    _set_extras(args, extras)
    out = extras.get("out")
    if out is None:
        out = q.new_empty(*q.shape[:-1], v.shape[-1])
    args.out = written_view("out", out)
    size = _abi.workspace_bytes(args, target_of(q.device))  # It checks the shapes too.
    workspace = q.new_empty(size, dtype=torch.uint8) if size else None
    if workspace is not None:
        args.workspace, args.workspace_bytes = workspace.data_ptr(), size
    lse = None
    if extras.get("return_lse"):
        lse = q.new_empty(*q.shape[:-3], q.shape[-2], q.shape[-3], dtype=torch.float32)
        args.lse = view("lse", lse)
    _abi.forward(args, stream_of(q))
    return out if lse is None else (out, lse)


def _set_tensors(args: _abi.ForwardArgs, **tensors: torch.Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            setattr(args, name, view(name, tensor))


def _set_extras(args: _abi.ForwardArgs, extras: Extras) -> None:
    import torch

    fields = dict(extras)
    for name, value in fields.items():
        if name not in Extras.__annotations__:
            known = ", ".join(Extras.__annotations__)
            raise Error("invalid_argument", name, "an unknown keyword", f"use one of {known}")
        if value is None or name in ("out", "return_lse"):
            continue
        field = "chunk" if name == "attention_chunk" else name
        if name == "offset":
            args.mask_alignment = _TOP_LEFT
        if isinstance(value, torch.Tensor):
            field = {"offset": "offsets", "prefix": "prefixes"}.get(field, field)
        is_tensor = isinstance(getattr(args, field), _abi.Tensor)
        setattr(args, field, view(name, value) if is_tensor else int32(name, value))  # type: ignore[arg-type]
