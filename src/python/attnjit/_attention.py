"""The one call behind every attention function of the package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from attnjit import _launch
from attnjit._abi import Error
from attnjit._dlpack import DLPackArrays
from attnjit._fields import DROPOUT_RATES
from attnjit._names import renamed
from attnjit._options import number
from attnjit._tensors import is_torch

if TYPE_CHECKING:
    from collections.abc import Mapping

    import torch

    from attnjit._call import Call

# Any stands for the tuples, so that type checkers need no cast where a call returns one tensor.
Result: TypeAlias = "torch.Tensor | Any"

_LEAST_RATE, _MOST_RATE, _RATE_REMEDY = DROPOUT_RATES


def attend(call: Call, own_names: Mapping[str, str] | None = None) -> Result:
    """It may change `call`. `own_names` gives the caller's names for its keys, to use in errors."""
    try:
        q = call["q"]
        if q is None or call["k"] is None or call["v"] is None:
            name = next(name for name in ("k", "v", "q") if call[name] is None)
            raise Error("invalid_argument", name, None, "pass a tensor")
        rate = call.get("dropout_p", 0.0)
        if type(rate) is not float:
            rate = call["dropout_p"] = number("dropout_p", rate)
        # A trace would not reach the library's own check before it draws a seed.
        if not _LEAST_RATE <= rate <= _MOST_RATE:
            raise Error("invalid_argument", "dropout_p", rate, _RATE_REMEDY)
        if is_torch(q):
            # torch.compile runs an import as it traces, so this registers the operators in time.
            import attnjit._torch.dispatch as dispatch

            results = dispatch.forward(call)
        else:
            results = _launch.forward(DLPackArrays(), call)
    except Error as error:
        raise renamed(error, own_names) from None
    returned: Result = results["out"] if len(results) == 1 else tuple(results.values())
    return returned


def attend_for_probs(call: Call, own_names: Mapping[str, str] | None = None) -> Result:
    """For return_attn_probs, which FlashAttention's users pass to get the LSE at no cost."""
    out, lse, *others = attend({**call, "return_lse": True}, own_names)
    return out, lse, call.get("probabilities"), *others
