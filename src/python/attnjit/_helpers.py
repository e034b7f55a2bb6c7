"""What an engine runs beside attention: cache writes and block masks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnjit import _abi
from attnjit._abi import Error
from attnjit._call import block_mask_size, describe, text
from attnjit._fields import APPEND_WRITTEN, DTYPES, EXTRAS, SHAPES_MASK, AppendArgs, ForwardArgs
from attnjit._names import renamed
from attnjit._options import descale_number, flag, settle
from attnjit._tensors import is_array, require_no_derivative, require_torch

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from attnjit._call import Call
    from attnjit._fields import Extras
    from attnjit._launch import Framework, Results

_MASK_EXTRAS = tuple(name for name in SHAPES_MASK if name in EXTRAS)


def append_kv(
    k: torch.Tensor,
    v: torch.Tensor | None,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor | None,
    slots: torch.Tensor,
    *,
    rotary_cos: torch.Tensor | None = None,
    rotary_sin: torch.Tensor | None = None,
    rotary_positions: torch.Tensor | None = None,
    rotary_interleaved: bool = True,
    q: torch.Tensor | None = None,
    fault: torch.Tensor | None = None,
    k_descale: float | torch.Tensor | None = None,
    v_descale: float | torch.Tensor | None = None,
    kv_format: str | None = None,
    k_scales: torch.Tensor | None = None,
    v_scales: torch.Tensor | None = None,
) -> None:
    """Writes each token to its slot, page * page size + row, and skips negative slots.

    Rows beyond the last slot are padding. With rotary tables the keys are rotated on the way, and
    `q` in place. Floats are divided by the descales as they go into the cache. With a `kv_format`,
    each row's scales are derived and written too.
    """
    from attnjit._torch import helper_ops, tracing

    require_torch(k=k)
    call: Call = {"k": k, "v": v, "k_cache": k_cache, "v_cache": v_cache, "slots": slots, "q": q}
    call.update(rotary_cos=rotary_cos, rotary_sin=rotary_sin, rotary_positions=rotary_positions)
    call.update(fault=fault, k_descale=k_descale, v_descale=v_descale)
    call.update(kv_format=kv_format, k_scales=k_scales, v_scales=v_scales)
    call["rotary_interleaved"] = flag("rotary_interleaved", rotary_interleaved)
    if tracing.is_traced(k, call):
        helper_ops.append_kv(call)
    else:
        run_append(call)


def run_append(call: Call) -> None:
    """It uses the call up."""
    from attnjit._torch import launch

    interleaved = call.pop("rotary_interleaved")
    args = AppendArgs(rotary_interleaved=call.get("rotary_cos") is not None and interleaved)
    if (kv_format := call.pop("kv_format", None)) is not None:
        args.kv_format = text("kv_format", kv_format).encode()
    for name in ("k_descale", "v_descale"):
        if call.get(name) is not None and not is_array(call[name]):
            setattr(args, f"{name}_value", descale_number(name, call.pop(name)))
    stream = launch.fill_constants(args, call)
    launch.run_writing("attnjit_append_kv", args, stream, map(call.get, APPEND_WRITTEN))


def derive_block_mask(
    q: torch.Tensor,
    k: torch.Tensor,
    *,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    cu_seqlens_q: torch.Tensor | None = None,
    cu_seqlens_k: torch.Tensor | None = None,
    max_q: int = 0,
    block_table: torch.Tensor | None = None,
    **extras: Unpack[Extras],
) -> torch.Tensor:
    """The `block_mask` for calls with these masks and lengths.

    Only the shapes of q and k count. A `block_mask` that is given is filled in place.
    """
    from attnjit._torch import helper_ops, tracing

    for name, value in extras.items():
        if value is not None and name not in _MASK_EXTRAS:
            remedy = f"pass only what shapes the mask: {', '.join(_MASK_EXTRAS)}"
            raise Error("invalid_argument", name, "given", remedy)
    layout = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k, "max_q": max_q}
    mask = {"causal": causal, "window_size": window_size, "block_table": block_table}
    require_torch(q=q, k=k)
    call: Call = {"q": q.detach(), "k": k.detach(), **layout, **mask, **extras}
    if tracing.is_traced(q, call):
        settle(call, is_traced=True)
        return helper_ops.derive_block_mask(call)
    blocks: torch.Tensor = run_derive(call)["block_mask"]
    return blocks


def run_derive(call: Call) -> Results:
    import torch

    from attnjit._torch import gradients, launch

    settle(call)
    for name, tensor in gradients.tensors_of(call).items():
        require_no_derivative(name, tensor)
    try:
        if call.get("block_mask") is None:
            shape = block_mask_shape(launch.TORCH, call)
            call["block_mask"] = call["q"].new_empty(shape, dtype=torch.uint8)
        args, stream = _describe_mask(launch.TORCH, call)
        launch.run_writing("attnjit_derive_block_mask", args, stream, [call["block_mask"]])
    except Error as error:
        raise renamed(error, {"v": "k", "out": "q"}) from None
    return {"block_mask": call["block_mask"]}


def _describe_mask(framework: Framework, call: Call) -> tuple[ForwardArgs, int]:
    """The struct of an attention call with this mask, and the stream. Its v and out are made up."""
    args, stream = describe(framework, call)
    args.v, args.out = args.k, args.q
    args.out.strides = call["q"].new_empty(call["q"].shape, device="meta").stride()
    names = {code: name for name, code in DTYPES.items()}
    is_bytes = names[args.k.dtype] == "uint8"  # As in a cache with scales.
    if is_bytes:
        args.k.shape[args.k.rank - 1] = args.v.shape[args.v.rank - 1] = call["q"].shape[-1]
    if is_bytes or _abi.is_quantised(names[args.k.dtype]):
        # The library would ask for descales, which do not shape the mask.
        floats = DTYPES[_abi.default_out_dtype(names[args.q.dtype], names[args.k.dtype])]
        args.q.dtype = args.k.dtype = args.v.dtype = args.out.dtype = floats
    return args, stream


def block_mask_shape(framework: Framework, call: Call) -> tuple[int, int, int, int]:
    args, _ = _describe_mask(framework, {**call, "block_mask_size": None})
    extents = _abi.extents(args)
    default = extents.cell_queries, extents.cell_keys
    queries, keys = block_mask_size(call.get("block_mask_size") or default)
    # A given bound counts even beyond these tensors, since the mask may serve longer ones.
    q_len, kv_len = args.max_q or extents.max_q, args.max_k or extents.max_k
    return extents.batch, extents.mask_heads, -(-q_len // queries), -(-kv_len // keys)
