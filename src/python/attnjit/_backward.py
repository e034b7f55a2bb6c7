"""The backward pass by itself, for other frameworks and for callers that keep their own results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from attnjit import _launch
from attnjit._abi import Error
from attnjit._call import MOD_INPUT
from attnjit._dlpack import DLPackArrays
from attnjit._fields import RETURNED
from attnjit._names import RAGGED_NAMES, renamed
from attnjit._options import flag, is_mapping, known, length_bound, number
from attnjit._tensors import is_array, is_torch

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._fields import Extras


@dataclass(frozen=True, eq=False, kw_only=True)
class Gradients:
    """Each has the shape and dtype of its tensor. Later releases may add fields."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    bias: torch.Tensor | None
    sinks: torch.Tensor | None
    mod_inputs: Mapping[str, torch.Tensor] = field(default_factory=dict)


def backward(
    d_out: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    lse: torch.Tensor,
    /,
    *,
    d_lse: torch.Tensor | None = None,
    bias_gradient: bool = False,
    sinks_gradient: bool = False,
    mod_input_gradients: Sequence[str] = (),
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k: torch.Tensor | None = None,
    max_seqlen_q: int = 0,
    max_seqlen_k: int = 0,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: torch.Tensor | None = None,
    deterministic: bool = False,
    **extras: Unpack[Extras],
) -> Gradients:
    """The gradients of the forward call with these arguments. Autograd records nothing.

    `out` and `lse` may be those of attention over more keys than `k`, as in ring attention. The
    gradient of q is then the share of these keys. Those of the bias and the sinks cost extra, and
    are None without `bias_gradient` and `sinks_gradient`. `mod_input_gradients` names the
    tensors among `mod_inputs` that get one.
    """
    for name, tensor in {"d_out": d_out, "q": q, "k": k, "v": v, "out": out, "lse": lse}.items():
        if not is_array(tensor) or is_torch(tensor) != is_torch(d_out):
            remedy = "pass tensors of one framework"
            raise Error("invalid_argument", name, type(tensor).__name__, remedy)
    requests = {"bias": bias_gradient, "sinks": sinks_gradient}
    wanted = [name for name, asked in requests.items() if flag(f"{name}_gradient", asked)]
    for name in wanted:
        if extras.get(name) is None:
            raise Error("invalid_argument", name, "missing", f"pass it with {name}_gradient")
    _check_learned(mod_input_gradients, extras.get("mod_inputs"))
    wanted += [MOD_INPUT + name for name in mod_input_gradients]
    for name in ("out", "out_dtype", *RETURNED, *(result.field for result in RETURNED.values())):
        if extras.get(name) is not None:
            raise Error("invalid_argument", name, "a keyword", "leave it to the forward call")
    dropout_p = 0.0 if dropout_p is None else number("dropout_p", dropout_p)
    if dropout_p > 0 and extras.get("dropout_seed") is None:
        remedy = "pass the seed that the forward call was given"
        raise Error("invalid_argument", "dropout_seed", "missing", remedy)
    if extras.pop("max_k", None) is not None:
        raise Error("invalid_argument", "max_k", "given", "pass it as max_seqlen_k")
    call = {
        "q": q,
        "k": k,
        "v": v,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "max_q": length_bound("max_seqlen_q", max_seqlen_q),
        "max_k": length_bound("max_seqlen_k", max_seqlen_k),
        "dropout_p": dropout_p,
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window_size": window_size,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "deterministic": deterministic,
        **known(extras),
    }
    upstream = _launch.Upstream(out, lse, d_out, d_lse)
    try:
        if is_torch(q):
            import attnjit._torch.dispatch as dispatch

            d_q, d_k, d_v, *rest = dispatch.backward(call, upstream, wanted)
        else:
            d_q, d_k, d_v, *rest = _launch.backward(DLPackArrays(), call, upstream, wanted)
    except Error as error:
        raise renamed(error, RAGGED_NAMES) from None
    others = dict(zip(wanted, rest, strict=True))
    return Gradients(
        q=d_q,
        k=d_k,
        v=d_v,
        bias=others.get("bias"),
        sinks=others.get("sinks"),
        mod_inputs={name: others[MOD_INPUT + name] for name in mod_input_gradients},
    )


def _check_learned(names: object, inputs: Any) -> None:
    tensors = [name for name in inputs if is_array(inputs[name])] if is_mapping(inputs) else []
    if not isinstance(names, (tuple, list)) or any(
        name not in tensors or names.count(name) > 1 for name in names
    ):
        remedy = "pass a list of names of tensors in mod_inputs, each once"
        raise Error("invalid_argument", "mod_input_gradients", f"{names!r:.80}", remedy)
