"""The structs of attnjit.h."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)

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
    "float8_e4m3fnuz": 11,
    "float8_e5m2fnuz": 12,
    "int8": 10,
}


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class ModInput(Structure):
    _fields_ = (("name", c_char_p), ("tensor", Tensor), ("number", c_double))


class ForwardArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("q", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("has_scale", c_int32),
        ("scale", c_float),
        ("causal", c_int32),
        ("mask_alignment", c_int32),
        ("sm_margin", c_int32),
        ("refuse_simt", c_int32),
        ("cu_seqlens_q", Tensor),
        ("cu_seqlens_k", Tensor),
        ("seqused_q", Tensor),
        ("seqused_k", Tensor),
        ("page_table", Tensor),
        ("page_starts", Tensor),
        ("last_page_lengths", Tensor),
        ("fault", Tensor),
        ("max_q", c_int32),
        ("max_k", c_int32),
        ("offsets", Tensor),
        ("prefixes", Tensor),
        ("offset", c_int32),
        ("has_window", c_int32),
        ("window_left", c_int32),
        ("window_right", c_int32),
        ("chunk", c_int32),
        ("key_start", c_int32),
        ("sink_tokens", c_int32),
        ("prefix", c_int32),
        ("bias", Tensor),
        ("sinks", Tensor),
        ("alibi_slopes", Tensor),
        ("alibi_heads", c_int32),
        ("alibi_first_head", c_int32),
        ("softcap", c_float),
        ("batch_invariant", c_int32),
        ("tree_mask", Tensor),
        ("tree_positions", Tensor),
        ("bit_mask", Tensor),
        ("bit_mask_starts", Tensor),
        ("bool_mask", Tensor),
        ("block_mask", Tensor),
        ("block_mask_queries", c_int32),
        ("block_mask_keys", c_int32),
        ("score_mod", c_char_p),
        ("mask_mod", c_char_p),
        ("mod_inputs", POINTER(ModInput)),
        ("mod_input_count", c_size_t),
        ("cache_batch_idx", Tensor),
        ("cache_leftpad", Tensor),
        ("k_new", Tensor),
        ("v_new", Tensor),
        ("rotary_cos", Tensor),
        ("rotary_sin", Tensor),
        ("rotary_q_positions", Tensor),
        ("rotary_k_positions", Tensor),
        ("rotary_interleaved", c_int32),
        ("seqused_k_offset", c_int32),
        ("scores", Tensor),
        ("probabilities", Tensor),
        ("q_descale", Tensor),
        ("k_descale", Tensor),
        ("v_descale", Tensor),
        ("out_descale", Tensor),
        ("q_descale_block", c_int32),
        ("k_descale_block", c_int32),
        ("dropout_seed", Tensor),
        ("dropout_rate", c_double),
    )


class BackwardArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("forward", POINTER(ForwardArgs)),
        ("d_out", Tensor),
        ("d_q", Tensor),
        ("d_k", Tensor),
        ("d_v", Tensor),
        ("d_lse", Tensor),
        ("d_bias", Tensor),
        ("d_sinks", Tensor),
        ("score_mod_derivative", c_char_p),
        ("deterministic", c_int64),
    )


class AppendArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("k", Tensor),
        ("v", Tensor),
        ("k_cache", Tensor),
        ("v_cache", Tensor),
        ("slots", Tensor),
        ("rotary_interleaved", c_int32),
        ("rotary_cos", Tensor),
        ("rotary_sin", Tensor),
        ("rotary_positions", Tensor),
        ("q", Tensor),
        ("fault", Tensor),
        ("k_descale", Tensor),
        ("v_descale", Tensor),
    )


class ConvertArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("input", Tensor),
        ("output", Tensor),
        ("input_descale", Tensor),
        ("output_descale", Tensor),
        ("amax", Tensor),
        ("derive_descale", c_int64),
    )


class State(Structure):
    _fields_ = (("out", Tensor), ("lse", Tensor))


class MergeArgs(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("parts", POINTER(State)),
        ("part_count", c_size_t),
        ("merged", State),
    )


class Support(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("workspace_bytes", c_size_t),
        ("family", c_int32),
        ("uses_workspace", c_int32),
    )


class Event(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("kind", c_int32),
        ("message", c_char_p),
        ("kernel", c_char_p),
        ("seconds", c_double),
    )


LogCallback = CFUNCTYPE(None, POINTER(Event), c_void_p)


class RuntimeOptions(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("config", c_char_p),
        ("cache_dir", c_char_p),
        ("compile", c_int32),
        ("family", c_int32),
        ("cache_max_bytes", c_uint64),
        ("record", c_char_p),
        ("log", LogCallback),
        ("log_user_data", c_void_p),
    )


class PrepareArgs(Structure):
    _fields_ = (("size", c_size_t), ("has_device", c_int32), ("device", c_int32), ("jobs", c_int64))


class Stats(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("compiles", c_uint64),
        ("disk_hits", c_uint64),
        ("compile_seconds", c_double),
        ("misses", c_uint64),
        ("cache_errors", c_uint64),
        ("evictions", c_uint64),
        ("wait_seconds", c_double),
    )


class LastError(Structure):
    _fields_ = (
        ("size", c_size_t),
        ("status", c_int64),
        ("field", c_char_p),
        ("value", c_char_p),
        ("remedy", c_char_p),
        ("message", c_char_p),
    )
