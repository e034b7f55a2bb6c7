"""Context-parallel attention: queries stay, and K and V go round the ring while ranks compute."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from attnjit import _gpu
from attnjit._abi import Error
from attnjit._call import Call
from attnjit._launch import Upstream
from attnjit._merge import merge_states
from attnjit._torch import dispatch, gradients
from attnjit._torch.autocast import autocast
from attnjit._torch.ring import Ring
from attnjit._torch.shards import Shards

_KEYS_TAG, _GRADIENTS_TAG = 0, 1


@torch.compiler.disable  # type: ignore[untyped-decorator]
def attend(
    call: Call, group: torch.distributed.ProcessGroup | None, sharding: str
) -> tuple[torch.Tensor, torch.Tensor]:
    if torch.is_autocast_enabled(_gpu.DEVICE_TYPE):
        call = autocast(call)
    ring = Ring(group)
    shards = Shards(call, ring, sharding)
    _check_sinks(call["sinks"], call["q"])
    gradients.require_no_tangents(call)
    if torch.is_grad_enabled():
        call = gradients.differentiable(call)
    tensors = [call[name] for name in ("q", "k", "v", "sinks")]
    options = {**call, **dict.fromkeys(("q", "k", "v", "sinks"))}
    out, lse = _RingAttention.apply(ring, shards, options, *tensors)
    return out, lse


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ring: Ring, shards: Shards, options: Call, *tensors: Any) -> Any:
        q, k, v, sinks = tensors
        batch, q_len, heads, _ = q.shape
        out = q.new_zeros((batch, q_len, heads, v.shape[-1]), dtype=torch.float32)
        lse = out.new_full((batch, heads, q_len), -torch.inf)
        if sinks is not None:
            lse.copy_(sinks[:, None])  # The result of attention over no keys.
        for owner, own_k, own_v in _circulate(ring, shards, k, v):
            for rows, keys, offset in shards.blocks(owner):
                block = {"q": q[:, rows], "k": own_k[:, keys], "v": own_v[:, keys]}
                part = dispatch.forward({**options, **block, "offset": offset, "return_lse": True})
                so_far = out[:, rows], lse[..., rows]
                merge_states(*zip(so_far, part.values(), strict=True), out=so_far[0], lse=so_far[1])
        out = out.to(q.dtype)
        ctx.arguments = ring, shards, options
        ctx.save_for_backward(out, lse, *tensors)
        return out, lse

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor, d_lse: torch.Tensor) -> Any:
        ring, shards, options = ctx.arguments
        out, lse, q, k, v, sinks = ctx.saved_tensors
        if torch.is_grad_enabled():
            raise gradients.no_second_derivative()
        whole = gradients.upstream_of(out, lse, d_out, d_lse)
        d_q = torch.zeros_like(q, dtype=torch.float32)
        dims = k.shape[-1], v.shape[-1]
        # The gradients of a shard follow it a step behind, and so end up at its owner.
        arriving = None
        for owner, own_k, own_v in _circulate(ring, shards, k, v):
            d_kv = d_q.new_zeros(_kv_shape(k, v, shards.kv_lengths[owner]))
            d_k, d_v = d_kv.split(dims, -1)
            for rows, keys, offset in shards.blocks(owner):
                block = {"q": q[:, rows], "k": own_k[:, keys], "v": own_v[:, keys]}
                parts = dispatch.backward(
                    {**options, **block, "offset": offset}, _rows_of(whole, rows), []
                )
                for total, part in zip(
                    (d_q[:, rows], d_k[:, keys], d_v[:, keys]), parts, strict=True
                ):
                    total += part
            if arriving is not None:
                d_kv += arriving()
            next_shape = _kv_shape(k, v, shards.kv_lengths[owner - 1])
            arriving = ring.pass_on(d_kv, next_shape, _GRADIENTS_TAG)
        assert arriving is not None
        d_k, d_v = arriving().split(dims, -1)
        d_sinks = None if sinks is None else _sink_gradient(sinks, whole)
        return None, None, None, d_q.to(q.dtype), d_k.to(k.dtype), d_v.to(v.dtype), d_sinks


def _circulate(
    ring: Ring, shards: Shards, k: torch.Tensor, v: torch.Tensor
) -> Iterator[tuple[int, torch.Tensor, torch.Tensor]]:
    """Yields each rank with its K and V, this one first. The next arrive while these are in use."""
    kv = torch.cat([k, v], -1)
    for step in range(ring.size):
        owner = (ring.rank - step) % ring.size
        is_last = step == ring.size - 1
        next_shape = _kv_shape(k, v, shards.kv_lengths[owner - 1])
        arriving = None if is_last else ring.pass_on(kv, next_shape, _KEYS_TAG)
        yield owner, kv[..., : k.shape[-1]], kv[..., k.shape[-1] :]
        if arriving is not None:
            kv = arriving()


def _kv_shape(k: torch.Tensor, v: torch.Tensor, length: int) -> tuple[int, ...]:
    """The shape of a shard's K and V side by side, which is how they travel."""
    return k.shape[0], length, k.shape[2], k.shape[3] + v.shape[3]


def _rows_of(whole: Upstream, rows: slice) -> Upstream:
    out, lse, d_out, d_lse = whole
    return Upstream(out[:, rows], lse[..., rows], d_out[:, rows], d_lse[..., rows])


def _check_sinks(sinks: object, q: torch.Tensor) -> None:
    """No kernel sees them, so the library does not check them."""
    wanted = (q.shape[2],), torch.float32, q.device
    if sinks is not None and not (
        isinstance(sinks, torch.Tensor) and (sinks.shape, sinks.dtype, sinks.device) == wanted
    ):
        remedy = f"pass fp32 [{q.shape[2]}] on the GPU of q"
        raise Error("invalid_argument", "sinks", "of another form", remedy)


def _sink_gradient(sinks: torch.Tensor, whole: Upstream) -> torch.Tensor:
    """The part of the sinks' gradient that comes from this rank's queries."""
    deltas = (whole.out.float() * whole.d_out).sum(-1).transpose(1, 2)
    weights = (sinks[:, None] - whole.lse).exp().nan_to_num()
    gradient: torch.Tensor = (weights * (whole.d_lse - deltas)).sum((0, 2))
    return gradient
