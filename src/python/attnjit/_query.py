"""Asks how a call would run, with no memory, no launch and no compiler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._fields import FAMILIES, KEYWORDS
from attnjit._names import RAGGED_NAMES, renamed
from attnjit._options import flag, is_unsplit, settle
from attnjit._tensors import require_torch

if TYPE_CHECKING:
    import torch

    from attnjit._call import Call

_FAMILY_NAMES = {code: name for name, code in FAMILIES.items()}
# FlashAttention's names for some keywords.
_SYNONYMS = {
    **{theirs: ours for ours, theirs in RAGGED_NAMES.items()},
    "cache_seqlens": "seqused_k",
    "return_softmax_lse": "return_lse",
}


@dataclass(frozen=True, kw_only=True)
class Support:
    """How a call would run. It is false if the call would be refused."""

    family: str | None = None
    refusal: Error | None = None
    workspace_bytes: int = 0  # Enough for this call and every smaller one.

    def __bool__(self) -> bool:
        return self.family is not None


def query(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    target: str | None = None,
    backward: bool = False,
    **keywords: Any,
) -> Support:
    """Says how the attention call with these keywords would run, or its backward pass, or why not.

    No element is read, so the tensors may be on any device, `meta` too. `target` is a name such as
    "sm_90a". Without one the answer is for the GPU of q, or else for the current GPU.
    """
    from attnjit._torch import outlines

    require_torch(q=q, k=k, v=v)
    if target is not None and not (isinstance(target, str) and target.isprintable()):
        raise Error("invalid_argument", "target", repr(target), 'pass a name such as "sm_90a"')
    call, own_names = _call_of(keywords)
    try:
        settle(call)
        call |= {"q": q, "k": k, "v": v}
        found = outlines.query(call, target, flag("backward", backward))
    except Error as error:
        return Support(refusal=renamed(error, own_names))
    return Support(family=_FAMILY_NAMES[found.family], workspace_bytes=found.workspace_bytes)


def _call_of(keywords: dict[str, Any]) -> tuple[Call, dict[str, str]]:
    """Also gives the caller's name for each keyword."""
    call: Call = {}
    own_names: dict[str, str] = {}
    unsplit = is_unsplit(keywords.pop("num_splits", 0))
    for given, value in keywords.items():
        name = _SYNONYMS.get(given, given)
        if name not in KEYWORDS:
            remedy = f"use one of {', '.join(sorted(KEYWORDS))}"
            raise Error("invalid_argument", given, "an unknown keyword", remedy)
        if value is None:
            continue
        if name in call:
            raise Error("invalid_argument", given, "given", f"pass either it or {own_names[name]}")
        call[name], own_names[name] = value, given
    if unsplit:
        call["batch_invariant"] = True
    return call, own_names
