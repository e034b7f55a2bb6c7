"""A mask of transformers that takes no memory for each score, until a model computes with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import masking_utils

_JOINS = (torch.cat, torch.concat, torch.concatenate, torch.stack)


@dataclass(eq=False)
class AttnjitMask:
    """What the layers of one forward pass share.

    To all but our attention it acts as the additive tensor that `eager` would have been given. It
    is no subclass of Tensor, which torch.compile could not make or take as an input.
    """

    causal: bool = False
    window: tuple[int, int] = (-1, -1)
    chunk: int = 0
    key_start: int = 0  # Where in its chunk the first key lies.
    offset: int | torch.Tensor = 0  # The key at which the first query stands.
    real_keys: torch.Tensor | None = None  # bool [batch, keys]; None without padding.
    documents: torch.Tensor | None = None  # [batch, keys]; a token sees those with its number.
    q_length: int | None = None  # The lengths that it was made for; None if any will do.
    kv_length: int | None = None
    from_padding_mask: bool = False  # Even one of all ones says that a row is one document.
    arguments: dict[str, Any] = field(default_factory=dict)  # What `eager_mask` would be given.
    device: torch.device | None = None
    # What the first layer works out, for the others to reuse.
    cached: dict[str, Any] = field(default_factory=dict)

    ndim = 4  # transformers passes a mask of four axes on unchanged.

    def tensor(self) -> torch.Tensor:
        if "tensor" not in self.cached:
            self.cached["tensor"] = masking_utils.eager_mask(**self.arguments)
        tensor: torch.Tensor = self.cached["tensor"]
        return tensor.to(self.device)

    def seen(self) -> torch.Tensor:
        """The boolean tensor that SDPA would have been given."""
        return self.tensor() == 0

    # What models and their wrappers ask of every mask needs no tensor.
    @property
    def shape(self) -> torch.Size:
        sizes = self.arguments
        return torch.Size((sizes["batch_size"], 1, sizes["q_length"], sizes["kv_length"]))

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.arguments.get("dtype", torch.float32)
        return dtype

    def dim(self) -> int:
        return self.ndim

    def contiguous(self) -> AttnjitMask:
        return self

    def to(self, *args: Any, **keywords: Any) -> AttnjitMask | torch.Tensor:
        sample = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **keywords)
        if sample.dtype != self.dtype:
            return self.tensor().to(sample)
        return replace(self, device=sample.device)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        return getattr(self.tensor(), name)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: object, args: Any = (), keywords: Any = None
    ) -> Any:
        given = args, keywords or {}
        # Joined to an additive mask, a boolean one would hide nothing and add 1 to what it shows.
        is_boolean = function in _JOINS and any(
            isinstance(part, torch.Tensor) and part.dtype == torch.bool
            for part in tree_leaves(given)
        )
        args, keywords = tree_map_only(cls, cls.seen if is_boolean else cls.tensor, given)
        return function(*args, **keywords)


def _as_tensor_does(name: str) -> Callable[..., Any]:
    return lambda mask, *others: getattr(mask.tensor(), name)(*others)


# Python looks for operators in the class, and never through __getattr__.
for _name in (
    *("getitem", "setitem", "neg", "eq", "ne", "lt", "le", "gt", "ge"),
    *("add", "radd", "sub", "rsub", "mul", "rmul", "truediv"),
):
    setattr(AttnjitMask, f"__{_name}__", _as_tensor_does(f"__{_name}__"))
