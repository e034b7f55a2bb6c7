"""FlashAttention 2's interface, on torch tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnjit import _abi
from attnjit._abi import Error

if TYPE_CHECKING:
    import torch

_INT32_MAX = 2**31 - 1


def flash_attn_func(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,  # noqa: ARG001 (forward is always bit-identical)
    return_attn_probs: bool = False,
    *,
    return_lse: bool = False,
    out: torch.Tensor | None = None,
    sm_margin: int = 0,
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Attention over [batch, length, heads, dim] tensors, on torch's current stream.

    K and V may have fewer heads than Q, and V its own dim. `causal` aligns the last query with the
    last key. With `return_lse` the result is (out, lse), where lse is fp32 [batch, heads, q_len].
    `sm_margin` multiprocessors are left free. What is not supported raises `attnjit.Error`.
    """
    import torch

    _require_default("dropout_p", dropout_p, 0.0)
    _require_default("window_size", tuple(window_size), (-1, -1))
    _require_default("softcap", softcap, 0.0)
    _require_default("return_attn_probs", return_attn_probs, False)
    if alibi_slopes is not None:
        raise Error("unsupported", "alibi_slopes", "given", "pass None")
    if not 0 <= sm_margin <= _INT32_MAX:
        raise Error("invalid_argument", "sm_margin", sm_margin, "pass a number of multiprocessors")

    args = _abi.ForwardArgs(
        q=_view("q", q), k=_view("k", k), v=_view("v", v), causal=bool(causal), sm_margin=sm_margin
    )
    if softmax_scale is not None:
        args.has_scale, args.scale = True, softmax_scale
    batch, q_len, heads, _ = q.shape
    if out is None:
        out = q.new_empty(batch, q_len, heads, v.shape[3])
    elif isinstance(out, torch.Tensor) and not out.is_inference():
        torch.autograd.graph.increment_version(out)  # Autograd must know that it changed.
    args.out = _view("out", out)
    lse = None
    if return_lse:
        lse = q.new_empty(batch, heads, q_len, dtype=torch.float32)
        args.lse = _view("lse", lse, rank=3)
    _abi.forward(args, torch.cuda.current_stream(q.device).cuda_stream)
    return out if lse is None else (out, lse)


def _require_default(name: str, value: object, default: object) -> None:
    if value != default:
        raise Error("unsupported", name, value, f"only {default} is supported")


def _view(name: str, tensor: torch.Tensor, rank: int = 4) -> _abi.Tensor:
    import torch

    def refuse(field: str, value: object, remedy: str) -> Error:
        return Error("invalid_argument", name + field, value, remedy)

    if not isinstance(tensor, torch.Tensor):
        raise refuse("", type(tensor).__name__, "pass a torch.Tensor")
    if tensor.is_nested or tensor.layout != torch.strided:
        raise refuse(".layout", "nested or sparse", "pass a dense tensor")
    if tensor.dim() != rank:
        raise refuse(".shape", list(tensor.shape), "pass [batch, length, heads, dim]")
    dtype = _abi.DTYPES.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None:
        raise refuse(".dtype", tensor.dtype, f"use one of {', '.join(_abi.DTYPES)}")
    if not tensor.is_cuda:
        raise refuse(".device", tensor.device, "move it to the GPU")
    if tensor.is_neg():
        raise refuse("", "a lazily negated view", "call resolve_neg() on it")
    if tensor.requires_grad and torch.is_grad_enabled():
        remedy = "there is no backward pass; call under torch.no_grad(), or detach it"
        raise Error("unsupported", f"{name}.requires_grad", True, remedy)
    return _abi.Tensor(tensor.data_ptr(), dtype, rank, tuple(tensor.shape), tensor.stride())
