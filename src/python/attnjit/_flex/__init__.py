"""torch's flex_attention. Importing this imports no torch.

`tracer` runs a mod once and gives its `expression`, which `closure` tells when to use again.
`scores` and `masks` turn expressions into the keywords of a call: built-in options where they can,
and else `programs` in C++. `call` joins these, and `compiled` is its way in from torch.compile.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from attnjit._abi import Error
from attnjit._options import flag, number
from attnjit._tensors import is_torch, require_torch

if TYPE_CHECKING:
    import torch
    from torch.nn.attention.flex_attention import AuxRequest, BlockMask

    from attnjit._attention import Result

_ENDLESS = 1 << 30  # The block size of a BlockMask that suits any lengths.


def flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., Any] | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Result:
    """Attention over [batch, heads, length, dim], with FlexAttention's Python mods.

    `score_mod(score, batch, head, query, key)` returns a new score. `block_mask` comes from torch's
    `create_block_mask`. `kernel_options` tune Triton's kernels, so here they only draw a warning.
    """
    if not (is_torch(query) and is_torch(key) and is_torch(value)):
        require_torch(query=query, key=key, value=value)
    import torch

    # torch.compile runs an import as it traces, so this registers the operators in time.
    import attnjit._flex.call as call
    import attnjit._flex.compiled as compiled

    _check_shapes(query, key, value, flag("enable_gqa", enable_gqa))
    if score_mod is not None and not callable(score_mod):
        remedy = "pass a Python function; C++ text is for flash_attn_func"
        raise Error("invalid_argument", "score_mod", type(score_mod).__name__, remedy)
    if block_mask is not None:
        _check_block_mask(block_mask, query, key)
    if kernel_options is not None and not _has_names(kernel_options):
        remedy = "pass a dict whose keys are strings, or leave it out"
        raise Error("invalid_argument", "kernel_options", type(kernel_options).__name__, remedy)
    wants_lse = _wants_lse(flag("return_lse", return_lse), return_aux)
    if scale is not None and type(scale) is not float:
        scale = number("scale", scale)
    if key.shape[0] != query.shape[0]:
        key, value = (tensor.expand(query.shape[0], -1, -1, -1) for tensor in (key, value))

    run = compiled.capture if torch.compiler.is_dynamo_compiling() else call.run_eagerly
    out, lse = run(query, key, value, score_mod, block_mask, scale, wants_lse, bool(kernel_options))
    if return_aux is not None:
        from torch.nn.attention.flex_attention import AuxOutput

        return out, AuxOutput(lse=lse if wants_lse else None)
    return (out, lse) if wants_lse else out


def _check_shapes(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, enable_gqa: bool
) -> None:
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if tensor.dim() != 4:
            remedy = "pass [batch, heads, length, dim]"
            raise Error("invalid_argument", f"{name}.rank", tensor.dim(), remedy)
    (batch, heads, _, _), (kv_batch, kv_heads, _, _) = query.shape, key.shape
    if kv_batch != batch and kv_batch != 1:
        raise Error("invalid_argument", "key.shape[0]", kv_batch, f"make it {batch}, or 1")
    if value.shape[0] != kv_batch:
        raise Error("invalid_argument", "value.shape[0]", value.shape[0], f"make it {kv_batch}")
    if kv_heads != heads and not (enable_gqa and kv_heads > 0 and heads % kv_heads == 0):
        remedy = f"make it divide {heads}" + ("" if enable_gqa else ", and pass enable_gqa")
        raise Error("invalid_argument", "key.shape[1]", kv_heads, remedy)


def _check_block_mask(block_mask: BlockMask, query: torch.Tensor, key: torch.Tensor) -> None:
    if not hasattr(block_mask, "kv_indices"):
        remedy = "pass a BlockMask, as create_block_mask returns"
        raise Error("invalid_argument", "block_mask", type(block_mask).__name__, remedy)
    own, q_len, kv_len = block_mask.seq_lengths, query.shape[2], key.shape[2]
    if (own[0] != q_len or own[1] != kv_len) and block_mask.BLOCK_SIZE[0] != _ENDLESS:
        remedy = f"make one for {q_len} queries and {kv_len} keys"
        raise Error("invalid_argument", "block_mask.seq_lengths", tuple(own), remedy)
    lists = block_mask.kv_indices
    for axis, extent in ((-4, query.shape[0]), (-3, query.shape[1])):
        if lists.dim() >= -axis and lists.shape[axis] != 1 and lists.shape[axis] != extent:
            field = f"block_mask.shape[{axis + 4}]"
            raise Error("invalid_argument", field, lists.shape[axis], f"make it {extent}, or 1")
    if lists.device != query.device:
        remedy = f"move it to {query.device}"
        raise Error("invalid_argument", "block_mask", f"on {lists.device}", remedy)


def _has_names(options: object) -> bool:
    return isinstance(options, Mapping) and all(isinstance(name, str) for name in options)


def _wants_lse(return_lse: bool, return_aux: AuxRequest | None) -> bool:
    if return_aux is None:
        return return_lse
    if not hasattr(return_aux, "max_scores"):
        raise Error(
            "invalid_argument", "return_aux", type(return_aux).__name__, "pass an AuxRequest"
        )
    if return_lse:
        raise Error("invalid_argument", "return_lse", True, "pass it or return_aux, not both")
    if return_aux.max_scores:
        remedy = "flash_attn_func has return_max_scores, for each head's largest score"
        raise Error("unsupported", "return_aux.max_scores", True, remedy)
    return return_aux.lse
