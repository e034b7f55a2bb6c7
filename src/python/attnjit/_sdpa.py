"""torch's scaled_dot_product_attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

from attnjit._abi import Error
from attnjit._attention import attend
from attnjit._options import flag, number
from attnjit._tensors import extent, is_torch, require_torch

if TYPE_CHECKING:
    import torch

    from attnjit._call import Call

OWN_NAMES = {
    "q": "query",
    "k": "key",
    "v": "value",
    "softmax_scale": "scale",
    "bias": "attn_mask",
    "bool_mask": "attn_mask",
}


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Attention over [..., heads, length, dim], whose leading axes broadcast.

    A bool `attn_mask` is true where a key is seen, and a float one is added to the scores. With
    `is_causal` the first query stands at the first key.
    """
    if not (is_torch(query) and is_torch(key) and is_torch(value)):
        require_torch(query=query, key=key, value=value)
    if query.is_nested is not False:  # To torch.fx, the answer is one more proxy.
        arguments = query, key, value, attn_mask, dropout_p, is_causal
        return _without_a_shape(*arguments, scale=scale, enable_gqa=enable_gqa)
    if type(dropout_p) is not float:
        dropout_p = number("dropout_p", dropout_p)
    is_causal, enable_gqa = flag("is_causal", is_causal), flag("enable_gqa", enable_gqa)
    rate = 0.0 if dropout_p == 1 else dropout_p
    call, leading = call_of(query, key, value, attn_mask, rate, is_causal, scale, enable_gqa)
    out: torch.Tensor = attend(call, OWN_NAMES)
    if leading is not None:
        out = out.reshape(*leading, *out.shape[2:])
    return out * 0 if dropout_p == 1 else out


def call_of(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[Call, tuple[int, ...] | None]:
    """The call on tensors of rank 4. After a broadcast, also the result's axes before its rows."""
    shape, leading = query.shape, None
    batch: tuple[int, ...]
    if _needs_no_broadcast(shape, key.shape, value.shape, enable_gqa):
        batch = (shape[0],)
    else:
        rank = max(query.dim(), key.dim(), value.dim())
        batch, (query, key, value) = _broadcast(query, key, value, max(rank, 4), enable_gqa)
        leading = (*batch, query.shape[1])[max(4 - rank, 0) :]

    call: Call = {
        "q": query,
        "k": key,
        "v": value,
        "heads_first": True,
        "dropout_p": dropout_p,
        "softmax_scale": scale,
        "causal": is_causal,
        "offset": 0 if is_causal else None,
    }
    if attn_mask is not None:
        call.update(_mask(attn_mask, batch, is_causal))
    return call, leading


def _without_a_shape(*arguments: Any, scale: float | None, enable_gqa: bool) -> torch.Tensor:
    """For nested tensors, and for torch.fx, which records the whole call as it does torch's."""
    import torch

    import attnjit._torch.nested as nested

    query, key, value, attn_mask, dropout_p, is_causal = arguments
    if isinstance(query, torch.fx.Proxy):
        keywords = {"scale": scale, "enable_gqa": enable_gqa}
        function = scaled_dot_product_attention
        proxy = query.tracer.create_proxy("call_function", function, arguments, keywords)
        return cast("torch.Tensor", proxy)
    if attn_mask is not None:
        raise Error("unsupported", "attn_mask", "given", "nested tensors take only is_causal")
    if query.size(1) != key.size(1) and not flag("enable_gqa", enable_gqa):
        remedy = f"make it {query.size(1)}, or pass enable_gqa"
        raise Error("invalid_argument", "key.shape[-3]", key.size(1), remedy)
    causal = flag("is_causal", is_causal)
    call = {"dropout_p": dropout_p, "softmax_scale": scale, "causal": causal}
    call["offset"] = 0 if causal else None
    return nested.attend_jagged(call, OWN_NAMES, q=query, k=key, v=value)


def _needs_no_broadcast(q: torch.Size, k: torch.Size, v: torch.Size, enable_gqa: bool) -> bool:
    """The usual case, which is worth its own test: broadcasting takes longer than the launch."""
    if not len(q) == len(k) == len(v) == 4 or not q[0] == k[0] == v[0] or k[1] != v[1]:
        return False
    return bool(q[1] == k[1] or (enable_gqa and k[1] != 0 and q[1] % k[1] == 0))


def _broadcast(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, rank: int, enable_gqa: bool
) -> tuple[tuple[int, ...], list[torch.Tensor]]:
    """The broadcast leading axes, and the three tensors with those flattened into a batch axis."""
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        extent(name, tensor, -2)
    q, k, v = (_with_rank(tensor, rank) for tensor in (query, key, value))
    batch = _broadcast_batch(q, k, v)
    heads, kv_heads = _count_heads(q, k, v, enable_gqa)
    return batch, [_spread(*pair, batch) for pair in ((q, heads), (k, kv_heads), (v, kv_heads))]


def _with_rank(tensor: torch.Tensor, rank: int) -> torch.Tensor:
    return tensor if tensor.dim() >= rank else tensor[(None,) * (rank - tensor.dim())]


def _broadcast_batch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[int, ...]:
    batch = tuple(q.shape[:-3])
    for name, tensor in (("key", k), ("value", v)):
        own = tuple(tensor.shape[:-3])
        batch = tuple(b if a == 1 else a for a, b in zip(batch, own, strict=True))
        _require_broadcast(name, own, batch)
    return batch


def _require_broadcast(name: str, own: tuple[int, ...], batch: tuple[int, ...]) -> None:
    if len(own) != len(batch) or any(a != 1 and a != b for a, b in zip(own, batch, strict=True)):
        remedy = f"make its leading axes broadcast to {list(batch)}"
        raise Error("invalid_argument", f"{name}.shape", f"led by {list(own)}", remedy)


def _count_heads(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, enable_gqa: bool
) -> tuple[int, int]:
    """The query heads and the KV heads, once they are broadcast."""
    heads = q.shape[-3] if enable_gqa else max(q.shape[-3], k.shape[-3], v.shape[-3])
    for name, own in (("query", q.shape[-3]), ("key", k.shape[-3]), ("value", v.shape[-3])):
        if own == 0 or (heads % own != 0 if enable_gqa else own != 1 and own != heads):
            remedy = f"make it divide {heads}" + ("" if enable_gqa else ", and pass enable_gqa")
            raise Error("invalid_argument", f"{name}.shape[-3]", own, remedy)
    return heads, k.shape[-3] if k.shape[-3] == v.shape[-3] else heads


def _spread(tensor: torch.Tensor, heads: int, batch: tuple[int, ...]) -> torch.Tensor:
    if tensor.shape[-3] != heads and tensor.shape[-3] != 1:
        tensor = tensor.repeat_interleave(heads // tensor.shape[-3], -3)
    return _one_batch_axis(tensor, batch, (heads, *tensor.shape[-2:]))


def _one_batch_axis(
    tensor: torch.Tensor, batch: tuple[int, ...], rest: tuple[int, ...]
) -> torch.Tensor:
    if tuple(tensor.shape) != (*batch, *rest):
        tensor = tensor.expand(*batch, *rest)
    return tensor.flatten(0, -4)


def _mask(mask: Any, batch: tuple[int, ...], is_causal: bool) -> Call:
    import torch

    if type(mask).__name__ == "CausalBias":  # torch's stand-in for a mask, which has no elements.
        if is_causal:
            raise Error("invalid_argument", "is_causal", True, "pass it or a CausalBias, not both")
        return {"causal": True, "offset": 0 if mask.variant.name == "UPPER_LEFT" else None}
    require_torch(attn_mask=mask)
    mask = _with_rank(mask, len(batch) + 3)
    own = tuple(mask.shape[:-3])
    _require_broadcast("attn_mask", own, batch)
    # The kernels broadcast an axis of 1, and sum a gradient over it.
    mask = _one_batch_axis(mask, own if math.prod(own) == 1 else batch, tuple(mask.shape[-3:]))
    return {"bool_mask" if mask.dtype == torch.bool else "bias": mask}
