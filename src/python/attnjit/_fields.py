"""The structs of attnjit.h, and the keywords of a call.

Generated from src/options/table.py by `tools/dev generate`. Do not edit.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypedDict

if TYPE_CHECKING:
    import torch


class Keyword(NamedTuple):
    kind: str  # One of: tensor, flag, integer, number, text, pair, inputs, memory, dtype.
    fields: tuple[str, ...]  # Of ForwardArgs. A pair has two, as have inputs and memory.
    array_field: str = ""  # Takes the value instead, if that is an array.
    marker: str = ""  # A field to set to 1 when the keyword is given.


class Returned(NamedTuple):
    """An output that the package allocates on request, and returns after `out`."""

    field: str
    dtype: str
    axes: tuple[str, ...]


MAX_RANK = 5
DTYPES = {
    "float16": 1,
    "bfloat16": 2,
    "float32": 3,
    "int32": 4,
    "int64": 5,
    "uint8": 6,
    "bool": 7,
    "float8_e4m3fn": 8,
    "float8_e5m2": 9,
    "int8": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2fnuz": 12,
}
FAMILIES = {
    "hopper": 1,
    "simt": 2,
    "warp": 3,
}
COMPILE_POLICIES = {
    "allow": 1,
    "forbid": 2,
}
EVENT_KINDS = {
    "warning": 1,
    "hit": 2,
    "miss": 3,
    "compiled": 4,
}
# In the order of their codes.
STATUSES = (
    "ok",
    "invalid_argument",
    "invalid_config",
    "unsupported",
    "compiler_unavailable",
    "compile_failed",
    "compile_forbidden",
    "driver_unavailable",
    "driver_failed",
    "io_failed",
    "internal_error",
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("strides", ctypes.c_int64 * MAX_RANK),
    )


class ModInput(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("tensor", Tensor),
        ("number", ctypes.c_double),
    )


class Event(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("kind", ctypes.c_int32),
        ("message", ctypes.c_char_p),
        ("kernel", ctypes.c_char_p),
        ("seconds", ctypes.c_double),
    )


LogCallback = ctypes.CFUNCTYPE(None, ctypes.POINTER(Event), ctypes.c_void_p)


class RuntimeOptions(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("config", ctypes.c_char_p),
        ("cache_dir", ctypes.c_char_p),
        ("compile", ctypes.c_int32),
        ("family", ctypes.c_int32),
        ("cache_max_bytes", ctypes.c_uint64),
        ("record", ctypes.c_char_p),
        ("log", LogCallback),
        ("log_user_data", ctypes.c_void_p),
    )


class ForwardArgs(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("q", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("has_scale", ctypes.c_int32),
        ("scale", ctypes.c_float),
        ("causal", ctypes.c_int32),
        ("mask_alignment", ctypes.c_int32),
        ("sm_margin", ctypes.c_int32),
        ("refuse_simt", ctypes.c_int32),
        ("cu_seqlens_q", Tensor),
        ("cu_seqlens_k", Tensor),
        ("seqused_q", Tensor),
        ("seqused_k", Tensor),
        ("page_table", Tensor),
        ("page_starts", Tensor),
        ("last_page_lengths", Tensor),
        ("fault", Tensor),
        ("max_q", ctypes.c_int32),
        ("max_k", ctypes.c_int32),
        ("offsets", Tensor),
        ("prefixes", Tensor),
        ("offset", ctypes.c_int32),
        ("has_window", ctypes.c_int32),
        ("window_left", ctypes.c_int32),
        ("window_right", ctypes.c_int32),
        ("chunk", ctypes.c_int32),
        ("key_start", ctypes.c_int32),
        ("sink_tokens", ctypes.c_int32),
        ("prefix", ctypes.c_int32),
        ("bias", Tensor),
        ("sinks", Tensor),
        ("alibi_slopes", Tensor),
        ("alibi_heads", ctypes.c_int32),
        ("alibi_first_head", ctypes.c_int32),
        ("softcap", ctypes.c_float),
        ("batch_invariant", ctypes.c_int32),
        ("tree_mask", Tensor),
        ("tree_positions", Tensor),
        ("bit_mask", Tensor),
        ("bit_mask_starts", Tensor),
        ("bool_mask", Tensor),
        ("block_mask", Tensor),
        ("block_mask_queries", ctypes.c_int32),
        ("block_mask_keys", ctypes.c_int32),
        ("score_mod", ctypes.c_char_p),
        ("mask_mod", ctypes.c_char_p),
        ("mod_inputs", ctypes.POINTER(ModInput)),
        ("mod_input_count", ctypes.c_size_t),
        ("cache_batch_idx", Tensor),
        ("cache_leftpad", Tensor),
        ("k_new", Tensor),
        ("v_new", Tensor),
        ("rotary_cos", Tensor),
        ("rotary_sin", Tensor),
        ("rotary_q_positions", Tensor),
        ("rotary_k_positions", Tensor),
        ("rotary_interleaved", ctypes.c_int32),
        ("seqused_k_offset", ctypes.c_int32),
        ("scores", Tensor),
        ("probabilities", Tensor),
        ("q_descale", Tensor),
        ("k_descale", Tensor),
        ("v_descale", Tensor),
        ("out_descale", Tensor),
        ("q_descale_block", ctypes.c_int32),
        ("k_descale_block", ctypes.c_int32),
        ("dropout_seed", Tensor),
        ("dropout_rate", ctypes.c_double),
        ("max_scores", Tensor),
        ("q_rope", Tensor),
        ("q_descale_value", ctypes.c_float),
        ("k_descale_value", ctypes.c_float),
        ("v_descale_value", ctypes.c_float),
        ("out_descale_value", ctypes.c_float),
        ("bidirectional_ranges", Tensor),
        ("ranges_in_window", ctypes.c_int64),
        ("packed_mask", Tensor),
        ("kv_format", ctypes.c_char_p),
        ("k_scales", Tensor),
        ("v_scales", Tensor),
        ("key_indices", Tensor),
        ("key_counts", Tensor),
        ("last_keys", Tensor),
        ("extra_k", Tensor),
        ("extra_v", Tensor),
        ("extra_k_scales", Tensor),
        ("extra_v_scales", Tensor),
        ("extra_key_indices", Tensor),
        ("extra_key_counts", Tensor),
        ("key_block_size", ctypes.c_int32),
        ("extra_key_block_size", ctypes.c_int32),
        ("fast_softmax", ctypes.c_int64),
        ("quantize", ctypes.c_char_p),
    )


class BackwardArgs(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("forward", ctypes.POINTER(ForwardArgs)),
        ("d_out", Tensor),
        ("d_q", Tensor),
        ("d_k", Tensor),
        ("d_v", Tensor),
        ("d_lse", Tensor),
        ("d_bias", Tensor),
        ("d_sinks", Tensor),
        ("score_mod_derivative", ctypes.c_char_p),
        ("deterministic", ctypes.c_int64),
        ("d_mod_inputs", ctypes.POINTER(ModInput)),
        ("d_mod_input_count", ctypes.c_size_t),
    )


class AppendArgs(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("k", Tensor),
        ("v", Tensor),
        ("k_cache", Tensor),
        ("v_cache", Tensor),
        ("slots", Tensor),
        ("rotary_interleaved", ctypes.c_int32),
        ("rotary_cos", Tensor),
        ("rotary_sin", Tensor),
        ("rotary_positions", Tensor),
        ("q", Tensor),
        ("fault", Tensor),
        ("k_descale", Tensor),
        ("v_descale", Tensor),
        ("k_descale_value", ctypes.c_float),
        ("v_descale_value", ctypes.c_float),
        ("kv_format", ctypes.c_char_p),
        ("k_scales", Tensor),
        ("v_scales", Tensor),
    )


class ConvertArgs(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("input", Tensor),
        ("output", Tensor),
        ("input_descale", Tensor),
        ("output_descale", Tensor),
        ("amax", Tensor),
        ("derive_descale", ctypes.c_int64),
    )


class State(ctypes.Structure):
    _fields_ = (
        ("out", Tensor),
        ("lse", Tensor),
    )


class MergeArgs(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("parts", ctypes.POINTER(State)),
        ("part_count", ctypes.c_size_t),
        ("merged", State),
    )


class PrepareArgs(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("has_device", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("jobs", ctypes.c_int64),
    )


class Support(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("workspace_bytes", ctypes.c_size_t),
        ("family", ctypes.c_int32),
        ("uses_workspace", ctypes.c_int32),
    )


class Stats(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("compiles", ctypes.c_uint64),
        ("disk_hits", ctypes.c_uint64),
        ("compile_seconds", ctypes.c_double),
        ("misses", ctypes.c_uint64),
        ("cache_errors", ctypes.c_uint64),
        ("evictions", ctypes.c_uint64),
        ("wait_seconds", ctypes.c_double),
    )


class LastError(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("status", ctypes.c_int64),
        ("field", ctypes.c_char_p),
        ("value", ctypes.c_char_p),
        ("remedy", ctypes.c_char_p),
        ("message", ctypes.c_char_p),
    )


KEYWORDS = {
    "q": Keyword("tensor", ("q",)),
    "q_rope": Keyword("tensor", ("q_rope",)),
    "k": Keyword("tensor", ("k",)),
    "v": Keyword("tensor", ("v",)),
    "out": Keyword("tensor", ("out",)),
    "lse": Keyword("tensor", ("lse",)),
    "max_scores": Keyword("tensor", ("max_scores",)),
    "workspace": Keyword("memory", ("workspace", "workspace_bytes")),
    "fault": Keyword("tensor", ("fault",)),
    "sm_margin": Keyword("integer", ("sm_margin",)),
    "refuse_simt": Keyword("flag", ("refuse_simt",)),
    "batch_invariant": Keyword("flag", ("batch_invariant",)),
    "cu_seqlens_q": Keyword("tensor", ("cu_seqlens_q",)),
    "cu_seqlens_k": Keyword("tensor", ("cu_seqlens_k",)),
    "seqused_q": Keyword("tensor", ("seqused_q",)),
    "seqused_k": Keyword("tensor", ("seqused_k",)),
    "seqused_k_offset": Keyword("integer", ("seqused_k_offset",)),
    "max_q": Keyword("integer", ("max_q",)),
    "max_k": Keyword("integer", ("max_k",)),
    "block_table": Keyword("tensor", ("page_table",)),
    "page_starts": Keyword("tensor", ("page_starts",)),
    "last_page_lengths": Keyword("tensor", ("last_page_lengths",)),
    "cache_batch_idx": Keyword("tensor", ("cache_batch_idx",)),
    "cache_leftpad": Keyword("tensor", ("cache_leftpad",)),
    "causal": Keyword("flag", ("causal",)),
    "offset": Keyword("integer", ("offset",), array_field="offsets", marker="mask_alignment"),
    "window_size": Keyword("pair", ("window_left", "window_right"), marker="has_window"),
    "attention_chunk": Keyword("integer", ("chunk",)),
    "key_start": Keyword("integer", ("key_start",)),
    "sink_tokens": Keyword("integer", ("sink_tokens",)),
    "prefix": Keyword("integer", ("prefix",), array_field="prefixes"),
    "bidirectional_ranges": Keyword("tensor", ("bidirectional_ranges",)),
    "ranges_in_window": Keyword("flag", ("ranges_in_window",)),
    "softmax_scale": Keyword("number", ("scale",), marker="has_scale"),
    "softcap": Keyword("number", ("softcap",)),
    "bias": Keyword("tensor", ("bias",)),
    "alibi_slopes": Keyword("tensor", ("alibi_slopes",)),
    "alibi_heads": Keyword("integer", ("alibi_heads",)),
    "alibi_first_head": Keyword("integer", ("alibi_first_head",)),
    "sinks": Keyword("tensor", ("sinks",)),
    "tree_mask": Keyword("tensor", ("tree_mask",)),
    "tree_positions": Keyword("tensor", ("tree_positions",)),
    "bit_mask": Keyword("tensor", ("bit_mask",)),
    "bit_mask_starts": Keyword("tensor", ("bit_mask_starts",)),
    "bool_mask": Keyword("tensor", ("bool_mask",)),
    "packed_mask": Keyword("tensor", ("packed_mask",)),
    "block_mask": Keyword("tensor", ("block_mask",)),
    "block_mask_size": Keyword("pair", ("block_mask_queries", "block_mask_keys")),
    "score_mod": Keyword("text", ("score_mod",)),
    "mask_mod": Keyword("text", ("mask_mod",)),
    "mod_inputs": Keyword("inputs", ("mod_inputs", "mod_input_count")),
    "k_new": Keyword("tensor", ("k_new",)),
    "v_new": Keyword("tensor", ("v_new",)),
    "rotary_cos": Keyword("tensor", ("rotary_cos",)),
    "rotary_sin": Keyword("tensor", ("rotary_sin",)),
    "rotary_interleaved": Keyword("flag", ("rotary_interleaved",)),
    "rotary_q_positions": Keyword("tensor", ("rotary_q_positions",)),
    "rotary_k_positions": Keyword("tensor", ("rotary_k_positions",)),
    "scores": Keyword("tensor", ("scores",)),
    "probabilities": Keyword("tensor", ("probabilities",)),
    "q_descale": Keyword("number", ("q_descale_value",), array_field="q_descale"),
    "k_descale": Keyword("number", ("k_descale_value",), array_field="k_descale"),
    "v_descale": Keyword("number", ("v_descale_value",), array_field="v_descale"),
    "out_descale": Keyword("number", ("out_descale_value",), array_field="out_descale"),
    "q_descale_block": Keyword("integer", ("q_descale_block",)),
    "k_descale_block": Keyword("integer", ("k_descale_block",)),
    "fast_softmax": Keyword("flag", ("fast_softmax",)),
    "quantize": Keyword("text", ("quantize",)),
    "kv_format": Keyword("text", ("kv_format",)),
    "k_scales": Keyword("tensor", ("k_scales",)),
    "v_scales": Keyword("tensor", ("v_scales",)),
    "dropout_p": Keyword("number", ("dropout_rate",)),
    "dropout_seed": Keyword("tensor", ("dropout_seed",)),
    "key_indices": Keyword("tensor", ("key_indices",)),
    "key_counts": Keyword("tensor", ("key_counts",)),
    "key_block_size": Keyword("integer", ("key_block_size",)),
    "last_keys": Keyword("tensor", ("last_keys",)),
    "extra_k": Keyword("tensor", ("extra_k",)),
    "extra_v": Keyword("tensor", ("extra_v",)),
    "extra_k_scales": Keyword("tensor", ("extra_k_scales",)),
    "extra_v_scales": Keyword("tensor", ("extra_v_scales",)),
    "extra_key_indices": Keyword("tensor", ("extra_key_indices",)),
    "extra_key_counts": Keyword("tensor", ("extra_key_counts",)),
    "extra_key_block_size": Keyword("integer", ("extra_key_block_size",)),
    "score_mod_derivative": Keyword("text", ()),
    "deterministic": Keyword("flag", ()),
    "return_lse": Keyword("flag", ()),
    "return_max_scores": Keyword("flag", ()),
    "out_dtype": Keyword("dtype", ()),
}
MAX_EXTENT = 1073741824
DROPOUT_RATES = (0, 0.9999999999999999, "pass at least 0, and less than 1")
DESCALE_RANGE = (1e-30, 1e30, "pass a positive number from 1e-30 to 1e30, or a tensor")
RETURNED = {
    "return_lse": Returned("lse", "float32", ("batch", "heads", "q_len")),
    "return_max_scores": Returned("max_scores", "float32", ("heads",)),
}
PAIRS = {
    "window_size": "(left, right)",
    "block_mask_size": "the queries and keys of a cell, as in (128, 128)",
}
# The keywords whose tensors a call changes in place.
WRITTEN = (
    "out",
    "lse",
    "max_scores",
    "workspace",
    "fault",
    "scores",
    "probabilities",
)
# The keywords that derive_block_mask takes.
SHAPES_MASK = (
    "fault",
    "cu_seqlens_q",
    "cu_seqlens_k",
    "seqused_q",
    "seqused_k",
    "max_q",
    "max_k",
    "block_table",
    "page_starts",
    "last_page_lengths",
    "cache_batch_idx",
    "cache_leftpad",
    "causal",
    "offset",
    "window_size",
    "attention_chunk",
    "key_start",
    "sink_tokens",
    "prefix",
    "bidirectional_ranges",
    "ranges_in_window",
    "tree_mask",
    "tree_positions",
    "bit_mask",
    "bit_mask_starts",
    "bool_mask",
    "packed_mask",
    "block_mask",
    "block_mask_size",
    "mask_mod",
    "mod_inputs",
)
# A call with these has no gradients.
FORWARD_ONLY = (
    "q_rope",
    "block_table",
    "cache_batch_idx",
    "k_new",
    "v_new",
    "rotary_cos",
    "scores",
    "probabilities",
    "quantize",
    "kv_format",
    "key_indices",
    "out",
    "lse",
    "max_scores",
    "workspace",
    "fault",
)
# Each has a gradient, in the field d_<name>.
DIFFERENTIABLE = (
    "q",
    "k",
    "v",
    "bias",
    "sinks",
)
# What append_kv writes.
APPEND_WRITTEN = (
    "k_cache",
    "v_cache",
    "q",
    "k_scales",
    "v_scales",
    "fault",
)


class CommonExtras(TypedDict, total=False):
    """What every attention function takes, beyond FlashAttention 2's arguments."""

    q_rope: torch.Tensor | None
    out: torch.Tensor | None
    lse: torch.Tensor | None
    max_scores: torch.Tensor | None
    workspace: torch.Tensor | None
    fault: torch.Tensor | None
    sm_margin: int
    refuse_simt: bool
    batch_invariant: bool
    seqused_q: torch.Tensor | None
    seqused_k: torch.Tensor | None
    max_k: int
    page_starts: torch.Tensor | None
    last_page_lengths: torch.Tensor | None
    offset: int | torch.Tensor | None
    attention_chunk: int
    key_start: int
    sink_tokens: int
    prefix: int | torch.Tensor
    bidirectional_ranges: torch.Tensor | None
    ranges_in_window: bool
    bias: torch.Tensor | None
    alibi_heads: int
    alibi_first_head: int
    sinks: torch.Tensor | None
    tree_mask: torch.Tensor | None
    tree_positions: torch.Tensor | None
    bit_mask: torch.Tensor | None
    bit_mask_starts: torch.Tensor | None
    bool_mask: torch.Tensor | None
    packed_mask: torch.Tensor | None
    block_mask: torch.Tensor | None
    block_mask_size: tuple[int, int] | None
    score_mod: str | None
    mask_mod: str | None
    mod_inputs: Mapping[str, torch.Tensor | float] | None
    k_new: torch.Tensor | None
    v_new: torch.Tensor | None
    rotary_q_positions: torch.Tensor | None
    rotary_k_positions: torch.Tensor | None
    scores: torch.Tensor | None
    probabilities: torch.Tensor | None
    q_descale: float | torch.Tensor | None
    k_descale: float | torch.Tensor | None
    v_descale: float | torch.Tensor | None
    out_descale: float | torch.Tensor | None
    q_descale_block: int
    k_descale_block: int
    fast_softmax: bool
    quantize: str | None
    kv_format: str | None
    k_scales: torch.Tensor | None
    v_scales: torch.Tensor | None
    dropout_seed: torch.Tensor | None
    score_mod_derivative: str | None
    return_lse: bool
    return_max_scores: bool
    out_dtype: torch.dtype | None


class Extras(CommonExtras, total=False):
    """With those that flash_attn_with_kvcache has among its own arguments."""

    cache_batch_idx: torch.Tensor | None
    cache_leftpad: torch.Tensor | None
    rotary_cos: torch.Tensor | None
    rotary_sin: torch.Tensor | None
    rotary_interleaved: bool


class SparseExtras(TypedDict, total=False):
    """What sparse_attention takes, beyond its own arguments."""

    q_rope: torch.Tensor | None
    out: torch.Tensor | None
    lse: torch.Tensor | None
    max_scores: torch.Tensor | None
    workspace: torch.Tensor | None
    fault: torch.Tensor | None
    sm_margin: int
    refuse_simt: bool
    batch_invariant: bool
    sinks: torch.Tensor | None
    q_descale: float | torch.Tensor | None
    k_descale: float | torch.Tensor | None
    v_descale: float | torch.Tensor | None
    out_descale: float | torch.Tensor | None
    fast_softmax: bool
    kv_format: str | None
    k_scales: torch.Tensor | None
    v_scales: torch.Tensor | None
    return_lse: bool
    return_max_scores: bool
    out_dtype: torch.dtype | None


EXTRAS = dict.fromkeys(Extras.__annotations__)  # Before 2.9, torch cannot trace a frozenset.
SPARSE_EXTRAS = dict.fromkeys(SparseExtras.__annotations__)
