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
        tensors = call["q"], call["k"], call["v"]
        if tensors[0].shape[0] == 1:
            return "rows"
        for into, axis in (("rows", 2), ("heads", 1)):
            if all(
                x.shape[axis] == 1 or x.stride(0) == x.shape[axis] * x.stride(axis) for x in tensors
            ):
                return into
        return None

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
        call["out_like_q"] = call.pop("heads_first")
        call.update({name: self.folded(call[name]) for name in "qkv"})
        call["cu_seqlens_q"] = call["cu_seqlens_k"] = self.starts
        call["max_q"] = call["max_k"] = self.longest

    def folded(self, tensor: torch.Tensor) -> torch.Tensor:
        """From [batch, heads, length, dim] to [total, heads, dim]."""
        if self.into == "rows":
            return tensor.transpose(1, 2).flatten(0, 1)
        return tensor.flatten(0, 1).transpose(0, 1)

    def unfolded(self, tensor: torch.Tensor, batch: int) -> torch.Tensor:
        if self.into == "rows":
            return torch.unflatten(tensor, 0, (batch, -1)).transpose(1, 2)
        return torch.unflatten(tensor.transpose(0, 1), 0, (batch, -1))

    def folded_lse(self, lse: torch.Tensor) -> torch.Tensor:
        return self.folded(lse).T.contiguous()

    def unfolded_lse(self, lse: torch.Tensor, batch: int) -> torch.Tensor:
        return self.unfolded(lse.T, batch)
