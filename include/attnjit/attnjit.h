/* The C ABI of attnjit. Every function is thread-safe.
 *
 * A struct that leads with `size` grows only at its end. Zero it, set `size` to its sizeof, then
 * set what you need: zero is the default of every field. */
#ifndef ATTNJIT_ATTNJIT_H
#define ATTNJIT_ATTNJIT_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C */

#include <stddef.h>
#include <stdint.h>

#define ATTNJIT_API __attribute__((visibility("default")))
#define ATTNJIT_MAX_RANK 5

#ifdef __cplusplus
extern "C" {
#endif

typedef enum attnjit_status {
  ATTNJIT_OK = 0,
  ATTNJIT_INVALID_ARGUMENT = 1,
  ATTNJIT_INVALID_CONFIG = 2,
  ATTNJIT_UNSUPPORTED = 3,
  ATTNJIT_COMPILER_UNAVAILABLE = 4,
  ATTNJIT_COMPILE_FAILED = 5,
  ATTNJIT_COMPILE_FORBIDDEN = 6,
  ATTNJIT_DRIVER_UNAVAILABLE = 7,
  ATTNJIT_DRIVER_FAILED = 8,
  ATTNJIT_IO_FAILED = 9,
  ATTNJIT_INTERNAL_ERROR = 10
} attnjit_status;

enum {
  ATTNJIT_DTYPE_NONE = 0,
  ATTNJIT_FP16 = 1,
  ATTNJIT_BF16 = 2,
  ATTNJIT_FP32 = 3,
  ATTNJIT_INT32 = 4,
  ATTNJIT_INT64 = 5,
  ATTNJIT_UINT8 = 6,
  ATTNJIT_BOOL = 7,     /* One byte. */
  ATTNJIT_FP8_E4M3 = 8, /* The two of OCP, which torch calls float8_e4m3fn and float8_e5m2. */
  ATTNJIT_FP8_E5M2 = 9,
  ATTNJIT_INT8 = 10,
  ATTNJIT_FP8_E4M3_FNUZ = 11, /* The two of gfx942: float8_e4m3fnuz and float8_e5m2fnuz. */
  ATTNJIT_FP8_E5M2_FNUZ = 12
};
enum {
  ATTNJIT_FAMILY_AUTO = 0,
  ATTNJIT_FAMILY_HOPPER = 1,
  ATTNJIT_FAMILY_SIMT = 2,
  ATTNJIT_FAMILY_WARP = 3
};
enum { ATTNJIT_COMPILE_DEFAULT = 0, ATTNJIT_COMPILE_ALLOW = 1, ATTNJIT_COMPILE_FORBID = 2 };
enum { ATTNJIT_ALIGN_BOTTOM_RIGHT = 0, ATTNJIT_ALIGN_TOP_LEFT = 1 };
enum { ATTNJIT_FAULT_LENGTH = 1, ATTNJIT_FAULT_PAGE = 2, ATTNJIT_FAULT_POSITION = 3 };
enum { ATTNJIT_CELL_HIDDEN = 0, ATTNJIT_CELL_PARTIAL = 1, ATTNJIT_CELL_FULL = 2 };
enum {
  ATTNJIT_EVENT_WARNING = 1,
  ATTNJIT_EVENT_HIT = 2,     /* A kernel was read from the cache. */
  ATTNJIT_EVENT_MISS = 3,    /* It was not there. A compile or an error follows. */
  ATTNJIT_EVENT_COMPILED = 4 /* Later releases may add kinds. */
};

/* A borrowed view of device memory. Strides count elements. All zero means "not given". */
typedef struct attnjit_tensor {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[ATTNJIT_MAX_RANK];
  int64_t strides[ATTNJIT_MAX_RANK];
} attnjit_tensor;

/* A tensor or a number that a score_mod or mask_mod reads by name. For a number, set only the
 * tensor's dtype, to ATTNJIT_FP32 or ATTNJIT_INT32. */
typedef struct attnjit_mod_input {
  const char* name;
  attnjit_tensor tensor;
  double number;
} attnjit_mod_input;

/* It and its strings are valid only during the callback. */
typedef struct attnjit_event {
  size_t size;
  int32_t kind;
  const char* message; /* For people. */
  const char* kernel;  /* Its name, or "". */
  double seconds;      /* That a hit or a compile took. */
} attnjit_event;

/* Any thread may call it, several at once. It must not call the runtime, but for its stats. */
typedef void (*attnjit_log_callback)(const attnjit_event* event, void* user_data);

/* What is left at zero comes from the environment, then from the deployment file. */
typedef struct attnjit_runtime_options {
  size_t size;
  const char* config;       /* Path of a deployment file. */
  const char* cache_dir;    /* Where compiled kernels are kept. */
  int32_t compile;          /* ATTNJIT_COMPILE_ALLOW or ATTNJIT_COMPILE_FORBID. */
  int32_t family;           /* Forces a kernel family. */
  uint64_t cache_max_bytes; /* UINT64_MAX for no limit. */
  const char* record;       /* Path of a deployment file to write, with what the calls need. */
  attnjit_log_callback log; /* Takes the place of standard error. */
  void* log_user_data;
} attnjit_runtime_options;

/* docs/api.md gives each field's meaning. All but the first four tensors are optional. */
typedef struct attnjit_forward_args {
  size_t size;
  attnjit_tensor q;   /* [batch, q_len, heads, head_dim] */
  attnjit_tensor k;   /* [batch, kv_len, kv_heads, head_dim] */
  attnjit_tensor v;   /* [batch, kv_len, kv_heads, v_head_dim] */
  attnjit_tensor out; /* [batch, q_len, heads, v_head_dim] */
  attnjit_tensor lse; /* fp32 [batch, heads, q_len], natural log. */
  void* workspace;    /* Device memory of the size that attnjit_query gives. */
  size_t workspace_bytes;
  int32_t has_scale; /* If 0, the scale is 1 / sqrt(head_dim). */
  float scale;
  int32_t causal;
  int32_t mask_alignment; /* Where the queries stand among the keys. */
  int32_t sm_margin;      /* Multiprocessors to leave free. */
  int32_t refuse_simt;    /* Fail rather than take the slow family. */

  /* Sequences. These tensors are int32, on the device. */
  attnjit_tensor cu_seqlens_q; /* [batch + 1]; q and out then have no batch axis. */
  attnjit_tensor cu_seqlens_k; /* [batch + 1]; an unpaged k and v then have no batch axis. */
  attnjit_tensor seqused_q;    /* [batch] */
  attnjit_tensor seqused_k;    /* [batch] */
  attnjit_tensor page_table;   /* [batch, pages]; k and v are then [pages, page, kv_heads, dim]. */
  attnjit_tensor page_starts;  /* [batch + 1], into a page_table of one dimension. */
  attnjit_tensor last_page_lengths; /* [batch] */
  attnjit_tensor fault; /* [1]; set to an ATTNJIT_FAULT_ if the above are out of range. */
  int32_t max_q;        /* Bounds on the lengths, which pick the kernel. */
  int32_t max_k;

  /* The rest of the mask. */
  attnjit_tensor offsets;  /* int32 [batch], in place of `offset`. */
  attnjit_tensor prefixes; /* int32 [batch], in place of `prefix`. */
  int32_t offset;          /* With top-left alignment, query i stands at key i + offset. */
  int32_t has_window;
  int32_t window_left; /* -1 for no bound. */
  int32_t window_right;
  int32_t chunk;
  int32_t key_start; /* The position of key 0 in the whole sequence, from which chunks count. */
  int32_t sink_tokens;
  int32_t prefix;

  /* Scores. */
  attnjit_tensor bias;         /* [batch, heads, q_len, kv_len], any of them 1. */
  attnjit_tensor sinks;        /* [heads], in fp16, bf16 or fp32. */
  attnjit_tensor alibi_slopes; /* fp32 [heads] or [batch, heads] */
  int32_t alibi_heads;         /* For the default slopes: the heads of the whole model. */
  int32_t alibi_first_head;    /* Which of the model's heads is head 0 of q. */
  float softcap;

  int32_t batch_invariant; /* A sequence's bits do not depend on the rest of the batch. */

  /* Masks of any shape. */
  attnjit_tensor tree_mask;      /* int32 [batch, q_len, words]; a bit for each of the last keys. */
  attnjit_tensor tree_positions; /* int32 [batch, q_len] */
  attnjit_tensor bit_mask;       /* uint8 [bytes] */
  attnjit_tensor bit_mask_starts; /* int32 [batch + 1], in bytes. */
  attnjit_tensor bool_mask;       /* [batch, heads, q_len, kv_len], any of them 1. */
  attnjit_tensor block_mask;      /* [batch, heads, rows, columns] of ATTNJIT_CELL_ values. */
  int32_t block_mask_queries;     /* Of one cell; 0 for 128. */
  int32_t block_mask_keys;

  /* Bodies of C++ functions, compiled into the kernel. */
  const char* score_mod;
  const char* mask_mod;
  const attnjit_mod_input* mod_inputs;
  size_t mod_input_count;

  /* K and V as a cache. */
  attnjit_tensor cache_batch_idx; /* int32 [batch]; which of K's sequences each one uses. */
  attnjit_tensor cache_leftpad;   /* int32 [batch]; unused rows before the keys. */
  attnjit_tensor k_new;           /* Written into k and v first, as each sequence's last keys. */
  attnjit_tensor v_new;
  attnjit_tensor rotary_cos; /* [positions, pairs]; rotates k_new and the queries. */
  attnjit_tensor rotary_sin;
  attnjit_tensor rotary_q_positions; /* [batch, q_len] */
  attnjit_tensor rotary_k_positions; /* [batch, new_len] */
  int32_t rotary_interleaved;
  int32_t seqused_k_offset; /* Added to each of seqused_k. */

  /* Outputs for debugging, fp32 [batch, heads, q_len, kv_len]. They take the slow family. */
  attnjit_tensor scores;
  attnjit_tensor probabilities;

  /* What each tensor's elements are multiplied by: fp32 [1], [heads] or [batch, heads]. An 8-bit
   * tensor needs one. */
  attnjit_tensor q_descale; /* These two may also be [batch, heads, blocks]. */
  attnjit_tensor k_descale;
  attnjit_tensor v_descale;
  attnjit_tensor out_descale;
  int32_t q_descale_block; /* Queries in such a block. */
  int32_t k_descale_block; /* Keys; a multiple of 16. */

  attnjit_tensor dropout_seed; /* int64 [1], on the device. */
  double dropout_rate;         /* The share of the weights that are dropped; below 1. */

  attnjit_tensor max_scores; /* An output: fp32 [heads], each head's largest score. */

  /* [batch, q_len, heads, rope_dim]: the last columns of Q, as in MLA. q then has the others. */
  attnjit_tensor q_rope;

  /* Positive numbers, each in place of its descale's tensor. */
  float q_descale_value;
  float k_descale_value;
  float v_descale_value;
  float out_descale_value;

  /* int32 [batch, ranges, 2]: half-open ranges of keys, such as those of images. A query whose
   * position lies in one also sees all of it. */
  attnjit_tensor bidirectional_ranges;
  int64_t ranges_in_window; /* The window's left edge binds inside them too. */

  /* int32 [batch, heads, q_len, words]: key j is bit j % 32 of word j / 32. */
  attnjit_tensor packed_mask;

  /* A cache with scales beside each token: "token_scales", "nvfp4", "mla_656", "mla_584" or
   * "mla_528". docs/8-bit.md has their layouts. */
  const char* kv_format;
  attnjit_tensor k_scales;
  attnjit_tensor v_scales;

  /* Sparse attention, in which each query has a list of its keys. q and out are then [tokens,
   * heads, dim], and k and v are [rows, kv_heads, dim] or pools. docs/sparse.md has more. */
  attnjit_tensor key_indices; /* int32 [tokens, kv_heads or 1, n]; a negative one is skipped. */
  attnjit_tensor key_counts;  /* int32 [tokens] or [tokens, kv_heads]; the indices that count. */
  attnjit_tensor last_keys;   /* int32 [tokens]; the keys after it in its block are skipped. */
  attnjit_tensor extra_k;     /* A second cache in the same softmax, with lists of its own. */
  attnjit_tensor extra_v;
  attnjit_tensor extra_k_scales;
  attnjit_tensor extra_v_scales;
  attnjit_tensor extra_key_indices;
  attnjit_tensor extra_key_counts;
  int32_t key_block_size; /* The consecutive keys that an index names; 0 for 1. */
  int32_t extra_key_block_size;

  int64_t fast_softmax; /* FP8 prefill may make its weights by linear codes, with more error. */

  /* "fp8_e4m3" or "int8": attend on copies in that dtype of a 16-bit q and k, with more error. */
  const char* quantize;
} attnjit_forward_args;

/* Each gradient has the shape of its tensor, and all of it is written. docs/training.md has more.
 */
typedef struct attnjit_backward_args {
  size_t size;
  /* The call to differentiate. Its `out` and `lse` are read, and its workspace is this call's. */
  const attnjit_forward_args* forward;
  attnjit_tensor d_out;
  attnjit_tensor d_q;
  attnjit_tensor d_k;
  attnjit_tensor d_v;
  attnjit_tensor d_lse;   /* Optional input, fp32. */
  attnjit_tensor d_bias;  /* Optional: fp32 [batch, heads, q_len, kv_len]; sums over axes of 1. */
  attnjit_tensor d_sinks; /* Optional: fp32 [heads] */
  const char* score_mod_derivative; /* By the score; a body like that of the score_mod. */
  int64_t deterministic;            /* Repeated calls give the same bits. */
  /* Optional: gradients of the score_mod's tensors, by their names. Each is contiguous fp32. */
  const attnjit_mod_input* d_mod_inputs;
  size_t d_mod_input_count;
} attnjit_backward_args;

typedef struct attnjit_append_args {
  size_t size;
  attnjit_tensor k;       /* [tokens, kv_heads, head_dim], or [batch, length, ...] */
  attnjit_tensor v;       /* Optional, with v_cache. */
  attnjit_tensor k_cache; /* [pages, page, kv_heads, head_dim] */
  attnjit_tensor v_cache;
  /* [tokens]: page * page size + row. A negative one is skipped, and so are rows beyond these. */
  attnjit_tensor slots;
  int32_t rotary_interleaved;
  attnjit_tensor rotary_cos; /* Optional: [positions, pairs] */
  attnjit_tensor rotary_sin;
  attnjit_tensor rotary_positions; /* [tokens] */
  attnjit_tensor q;                /* Optional; rotated in place. */
  attnjit_tensor fault;            /* Optional: int32 [1] */
  attnjit_tensor k_descale;        /* fp32 [1] or [kv_heads]; floats are divided by it. */
  attnjit_tensor v_descale;
  float k_descale_value; /* Positive numbers, each in place of its descale's tensor. */
  float v_descale_value;
  const char* kv_format;   /* As in attnjit_forward_args. */
  attnjit_tensor k_scales; /* They are derived from the rows, and written with them. */
  attnjit_tensor v_scales;
} attnjit_append_args;

/* output = input * input_descale / output_descale. The descales are optional, and fp32 [1]. */
typedef struct attnjit_convert_args {
  size_t size;
  attnjit_tensor input;  /* Contiguous, of any size. */
  attnjit_tensor output; /* Contiguous, in the input's shape. Optional with `amax`. */
  attnjit_tensor input_descale;
  attnjit_tensor output_descale;
  attnjit_tensor
      amax; /* Optional: fp32 [1]; set to the largest magnitude of input * input_descale. */
  int64_t derive_descale; /* First set output_descale so that this just fits 8 bits. */
} attnjit_convert_args;

/* The result of attention over some keys, in the shapes that attnjit_forward writes. */
typedef struct attnjit_state {
  attnjit_tensor out;
  attnjit_tensor lse;
} attnjit_state;

typedef struct attnjit_merge_args {
  size_t size;
  const attnjit_state* parts;
  size_t part_count;    /* From 1 to 32. */
  attnjit_state merged; /* It may be one of the parts. Its LSE is optional. */
} attnjit_merge_args;

typedef struct attnjit_prepare_args {
  size_t size;
  int32_t has_device; /* If 0, the GPU is the stream's; else the current one; else the first. */
  int32_t device;
  int64_t jobs; /* Threads; 0 for one on each core. */
} attnjit_prepare_args;

typedef struct attnjit_support {
  size_t size;
  size_t workspace_bytes; /* Enough for this call and every smaller one. */
  int32_t family;
  int32_t uses_workspace; /* If 0, this very call needs none. */
} attnjit_support;

typedef struct attnjit_stats {
  size_t size;
  uint64_t compiles;
  uint64_t disk_hits; /* Kernels read from the cache. */
  double compile_seconds;
  uint64_t misses;       /* Kernels that the cache lacked, compiled or not. */
  uint64_t cache_errors; /* Failed reads, writes and locks, and damaged entries. */
  uint64_t evictions;
  double wait_seconds; /* Spent while others compiled the same kernel. */
} attnjit_stats;

typedef struct attnjit_error {
  size_t size;
  int64_t status;
  const char* field;
  const char* value;
  const char* remedy;
  const char* message; /* The three above in one sentence. */
} attnjit_error;

typedef struct attnjit_runtime attnjit_runtime;

ATTNJIT_API const char* attnjit_version(void);

/* This thread's latest failure. It is never null, and is valid until the thread's next failure. */
ATTNJIT_API const attnjit_error* attnjit_last_error(void);

/* `options` may be null. Starts neither the driver nor the compiler. */
ATTNJIT_API attnjit_status attnjit_runtime_create(const attnjit_runtime_options* options,
                                                  attnjit_runtime** runtime);

/* Kernels stay loaded, so running work and captured graphs outlive the runtime. */
ATTNJIT_API void attnjit_runtime_destroy(attnjit_runtime* runtime);

/* Loads every kernel of the runtime's deployment into the context that calls on `stream` would use,
 * so that none of them stalls. `args` may be null. */
ATTNJIT_API attnjit_status attnjit_prepare(attnjit_runtime* runtime,
                                           const attnjit_prepare_args* args, void* stream);

/* Queues attention on `stream`, a CUstream, cudaStream_t or hipStream_t; null is the default
 * stream. */
ATTNJIT_API attnjit_status attnjit_forward(attnjit_runtime* runtime,
                                           const attnjit_forward_args* args, void* stream);

/* Queues the gradients of a forward call. */
ATTNJIT_API attnjit_status attnjit_backward(attnjit_runtime* runtime,
                                            const attnjit_backward_args* args, void* stream);

/* Fills args->block_mask from the call's other masks and its lengths, so that many calls can share
 * it. It reads none of q, k, v and out, whose pointers may be null. */
ATTNJIT_API attnjit_status attnjit_derive_block_mask(attnjit_runtime* runtime,
                                                     const attnjit_forward_args* args,
                                                     void* stream);

/* Writes each token's key and value to its slot of a cache. */
ATTNJIT_API attnjit_status attnjit_append_kv(attnjit_runtime* runtime,
                                             const attnjit_append_args* args, void* stream);

/* Merges results over different keys into the result over all of them. */
ATTNJIT_API attnjit_status attnjit_merge_states(attnjit_runtime* runtime,
                                                const attnjit_merge_args* args, void* stream);

/* Converts a tensor among fp32, fp16, bf16, FP8 and int8. 8-bit results saturate. */
ATTNJIT_API attnjit_status attnjit_convert(attnjit_runtime* runtime,
                                           const attnjit_convert_args* args, void* stream);

/* Says how a call would run, or why not. Only the pointers' alignment counts; they may be null.
 * `target` is a name such as "sm_90a", or null for the current GPU. Needs no compiler. */
ATTNJIT_API attnjit_status attnjit_query(attnjit_runtime* runtime, const attnjit_forward_args* args,
                                         const char* target, attnjit_support* support);

/* Says how a backward call would run, or why not. Such a call always uses its workspace. */
ATTNJIT_API attnjit_status attnjit_query_backward(attnjit_runtime* runtime,
                                                  const attnjit_backward_args* args,
                                                  const char* target, attnjit_support* support);

ATTNJIT_API attnjit_status attnjit_get_stats(attnjit_runtime* runtime, attnjit_stats* stats);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
