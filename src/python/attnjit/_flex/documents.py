"""Runs a call whose mask keeps documents apart as a ragged batch, on views of its tensors."""

from __future__ import annotations

from typing import NamedTuple

import torch

from attnjit._call import Call


class Documents(NamedTuple):
    starts: torch.Tensor
    longest: int
    into: str  # The batch axis joins the "rows" or, if all have the same documents, the "heads".

    @staticmethod
    def folding(call: Call) -> str | None:
        """The axis that the batch axis can join without a copy."""
        can_join_rows = can_join_heads = True
        for name in "qkv":
            (batch, heads, rows, _), strides = call[name].shape, call[name].stride()
            can_join_rows &= batch == 1 or rows == 1 or strides[0] == rows * strides[2]
            can_join_heads &= heads == 1 or strides[0] == heads * strides[1]
        return "rows" if can_join_rows else "heads" if can_join_heads else None

    @staticmethod
    def of(
        starts: torch.Tensor, into: str | None, batch: int, length: int, device: torch.device
    ) -> Documents | None:
        """`starts` are those of one sequence of the batch, or of all."""
        is_shared = int(starts[-1]) == length
        if into is None or (into == "heads" and not is_shared):
            return None
        if into == "rows" and is_shared:
            shifted = starts[1:] + length * torch.arange(batch, device="cpu")[:, None]
            starts = torch.cat([starts[:1], shifted.flatten()])
        return Documents(starts.to(device, torch.int32), int(starts.diff().max()), into)

    def fold(self, call: Call) -> None:
        for name in "qkv":
            call[name] = self.folded(call[name])
        call["cu_seqlens_q"] = call["cu_seqlens_k"] = self.starts
        call["max_q"] = call["max_k"] = self.longest

    def folded(self, tensor: torch.Tensor) -> torch.Tensor:
        """From [batch, heads, length, ...] to [heads, total, ...]."""
        return tensor.transpose(0, 1).flatten(1, 2) if self.into == "rows" else tensor.flatten(0, 1)

    def unfolded(self, tensor: torch.Tensor, batch: int) -> torch.Tensor:
        if self.into == "rows":
            return torch.unflatten(tensor, 1, (batch, -1)).transpose(0, 1)
        return torch.unflatten(tensor, 0, (batch, -1))
