"""The one call behind every attention function of the package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from attnjit import _dlpack
from attnjit._abi import Error
from attnjit._tensors import is_torch

if TYPE_CHECKING:
    import torch

    from attnjit._call import Call

Result: TypeAlias = "torch.Tensor | tuple[Any, ...]"


def attend(call: Call) -> Result:
    if call["k"] is None or call["v"] is None:
        raise Error("invalid_argument", "k" if call["k"] is None else "v", None, "pass a tensor")
    rate = call.get("dropout_p", 0)
    if rate is None or not 0 <= rate < 1:
        raise Error("invalid_argument", "dropout_p", rate, "pass a rate of at least 0 and below 1")
    if is_torch(call["q"]):
        # torch.compile runs an import as it traces, so this registers the operators in time.
        import attnjit._torch.dispatch as dispatch

        out, lse = dispatch.forward(call)
    else:
        out, lse = _dlpack.forward(call)
    return (out, lse) if call.get("return_lse") else out


def attend_for_probs(call: Call) -> Result:
    """For return_attn_probs, which FlashAttention's users pass to get the LSE at no cost."""
    out, lse = attend({**call, "return_lse": True})
    return out, lse, call.get("probabilities")
