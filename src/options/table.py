"""Every option of a call: one row for each field of the argument structs in attnjit.h.

rows.py explains the columns. After an edit, run `tools/dev generate`.

Kernel names list their Spec flags in the order of this table, so keep the rows that set one in
their order. A new row may go anywhere.
"""

from math import nextafter

from rows import (
    ANY_FLOAT,
    MAX_EXTENT,
    Arguments,
    DType,
    Flag,
    Integer,
    Length,
    Number,
    Option,
    Other,
    Range,
    Role,
    SpecFlag,
    Tensor,
    Text,
    Vector,
)

WRITTEN, RETURNED, MASK, MARKER = Role.WRITTEN, Role.RETURNED, Role.MASK, Role.MARKER

AS_A_CACHE = "pass K and V as plain or ragged tensors, since a cache has no gradient"
AS_A_DUMP = "leave it out of a backward call, since it has no gradient"

COUNT = Range(0)
WINDOW_SIDE = Range(-1)
ALIGNMENT = Range(0, 1, "use ATTNJIT_ALIGN_BOTTOM_RIGHT or ATTNJIT_ALIGN_TOP_LEFT")
OFFSET = Range(1 - MAX_EXTENT, MAX_EXTENT - 1, "keep it within 2^30 of 0")
RATE = Range(0, nextafter(1, 0), "pass at least 0, and less than 1")
# 1e18 leaves a float room for the kernel's changes of base and of unit.
SCALE = Range(-1e18, 1e18, "pass a finite scale within 1e18 of 0")
CAP = Range(1e-18, 1e18, "pass a positive cap, or 0 for none")
DESCALE = Range(1e-30, 1e30, "pass a positive number from 1e-30 to 1e30, or a tensor")

ALIBI = SpecFlag("alibi")
DUMP = SpecFlag("scores", "The call writes scores or probabilities out.", member="dump")
BLOCK_MASK = SpecFlag("block_mask", "Given alone. An element mask's entry covers it too.")
BLOCK_DESCALES = SpecFlag(
    "block_descales", "Q or K has a descale for each block of rows. It needs an 8-bit K."
)
KEY_BLOCKS = SpecFlag("key_blocks", "A block size of sparse attention is above 1.")
FLOAT_DESCALES = SpecFlag(
    "float_descales", "A tensor of 16 or 32 bits has a descale, other than the number 1."
)

# fmt: off
TENSORS: list[Option] = [
    Tensor("q", "[batch, q_len, heads, head_dim]", via="--q"),
    Tensor("q_rope", "[batch, q_len, heads, rope_dim]: the last columns of Q; q has the others",
           via="--q-rope-dim", forward_only="join it to q, which then gets the gradient"),
    Tensor("k", "[batch, kv_len, kv_heads, head_dim]", via="--k"),
    Tensor("v", "[batch, kv_len, kv_heads, v_head_dim]; it may be the first columns of k",
           call=None, via="--v, --v-in-k"),
    Tensor("out", "[batch, q_len, heads, v_head_dim]", via="--out", roles=WRITTEN),
    Tensor("lse", "The natural log of each softmax denominator",
           dtype="fp32", axes=("batch", "heads", "q_len"), via="--lse", roles=WRITTEN | RETURNED),
    Vector("max_scores", "Each head's largest score, for QK-clip", dtype="fp32",
           length=Length.HEADS, cli="--max-scores", sets=SpecFlag("max_scores"),
           roles=WRITTEN | RETURNED),
]

LAUNCH: list[Option] = [
    Other("workspace", "Device memory of the size that a query gives",
          cpp="workspace.data", call="workspace", python="workspace", roles=WRITTEN),
    Other("workspace_bytes", "The size of the workspace",
          cpp="workspace.bytes", python="workspace"),
    Vector("fault", "Set to non-zero if a length, a page or a position is out of range",
           length=Length.ONE, roles=WRITTEN | MASK),
    Integer("sm_margin", "SMs to leave free", range=COUNT),
    Flag("refuse_simt", "Fail rather than take the slow family"),
    Flag("batch_invariant", "Make a sequence's bits independent of the batch",
         cli="--batch-invariant"),
]

SEQUENCES: list[Option] = [
    # The batch size comes from this one, so it is checked before the vectors are.
    Tensor("cu_seqlens_q", "int32 [batch + 1]: where each sequence starts in a ragged q and out",
           cpp="lengths.cu_seqlens_q", call="batch.q_starts", via="--layout ragged", roles=MASK),
    Vector("cu_seqlens_k", "Where each sequence starts in a ragged k and v", length=Length.STARTS,
           cpp="lengths.cu_seqlens_k", call="batch.kv_starts", via="--layout ragged", roles=MASK),
    Vector("seqused_q", "The queries that each sequence uses", length=Length.BATCH,
           cpp="lengths.seqused_q", call="batch.q_lengths", via="--q-lens", roles=MASK),
    Vector("seqused_k", "The keys that each sequence uses", length=Length.BATCH,
           cpp="lengths.seqused_k", call="batch.kv_lengths", via="--kv-lens", roles=MASK),
    Integer("seqused_k_offset", "Added to each of seqused_k", range=COUNT,
            cpp="lengths.seqused_k_offset", call="batch.kv_length_offset"),
    Integer("max_q", "A bound on the queries of a sequence, which picks the kernel", range=COUNT,
            cpp="lengths.max_q", call=None, roles=MASK),
    Integer("max_k", "A bound on the keys of a sequence, which picks the kernel", range=COUNT,
            cpp="lengths.max_k", call=None, roles=MASK),
    Tensor("page_table", "int32 [batch, pages]; k and v are then [pages, page, kv_heads, dim]",
           cpp="pages.table", call="batch.page_table", python="block_table",
           via="--layout paged, --page-size", roles=MASK, forward_only=AS_A_CACHE),
    Vector("page_starts", "Where each sequence starts in a page table of one dimension",
           length=Length.STARTS, cpp="pages.starts", call="batch.page_starts",
           via="--compressed-table", roles=MASK),
    Vector("last_page_lengths", "The keys in each sequence's last page", length=Length.BATCH,
           cpp="pages.last_lengths", call="batch.last_page_lengths", via="--compressed-table",
           roles=MASK),
    Vector("cache_batch_idx", "Which of k's sequences each one uses", length=Length.BATCH,
           cpp="lengths.cache_batch_idx", call="batch.kv_batches", roles=MASK,
           forward_only=AS_A_CACHE),
    Vector("cache_leftpad", "Unused rows before each sequence's keys", length=Length.BATCH,
           cpp="lengths.cache_leftpad", call="batch.kv_pads", roles=MASK),
]

INTERVAL_MASKS: list[Option] = [
    Flag("causal", "A query sees no key after its own position",
         cpp="mask.is_causal", call="mask.causal", via="--mask causal", roles=MASK),
    Integer("mask_alignment", "Whether queries and keys line up at bottom-right or top-left",
            range=ALIGNMENT, cpp="mask.alignment", call=None, python="offset", via="--align",
            roles=MARKER),
    Integer("offset", "With top-left, the position of query 0", range=OFFSET,
            cpp="mask.offset", call=None, cli="--offset", roles=MASK),
    Vector("offsets", "An offset for each sequence", length=Length.BATCH,
           cpp="mask.offsets", call="mask.offsets", python="offset", roles=MASK),
    Flag("has_window", "Set it for the window to count",
         cpp=None, call=None, python="window_size", roles=MARKER),
    Integer("window_left", "Keys seen before the query's position; -1 for all", range=WINDOW_SIDE,
            cpp="mask.window_left", call=None, python="window_size", via="--window", roles=MASK),
    Integer("window_right", "Keys seen after the query's position; -1 for all", range=WINDOW_SIDE,
            cpp="mask.window_right", call=None, python="window_size", via="--window", roles=MASK),
    Integer("chunk", "Queries see only their own chunk of this many keys", range=COUNT,
            cpp="mask.chunk", call="mask.chunk", python="attention_chunk", cli="--chunk",
            roles=MASK),
    Integer("key_start", "The position of key 0, from which chunks count", range=COUNT,
            cpp="mask.key_start", call="mask.key_start", roles=MASK),
    Integer("sink_tokens", "Keys that escape the window", range=COUNT,
            cpp="mask.sink_tokens", call="mask.sink_tokens", cli="--sink-tokens", roles=MASK),
    Integer("prefix", "Keys that every query sees", range=COUNT,
            cpp="mask.prefix", call="mask.prefix", cli="--prefix", roles=MASK),
    Vector("prefixes", "A prefix for each sequence", length=Length.BATCH,
           cpp="mask.prefixes", call="mask.prefixes", python="prefix", roles=MASK),
    Tensor("bidirectional_ranges",
           "int32 [batch, ranges, 2]: a query that stands in such a range of keys sees all of it",
           cpp="mask.bidirectional_ranges", call="mask.ranges", via="--bidirectional-ranges",
           sets=SpecFlag("bidirectional_ranges"), roles=MASK),
    Flag("ranges_in_window", "The window's left edge binds inside those ranges too",
         cpp="mask.ranges_in_window", call="mask.ranges_in_window", cli="--ranges-in-window",
         roles=MASK),
]

SCORES: list[Option] = [
    Flag("has_scale", "Set it for the scale to count",
         cpp=None, call=None, python="softmax_scale", roles=MARKER),
    Number("scale", "Multiplies each score; by default 1 / sqrt(head dim)", range=SCALE,
           call=None, python="softmax_scale", cli="--scale"),
    Number("softcap", "Makes each score softcap * tanh(score / softcap); 0 for none", range=CAP,
           call="score.softcap", cli="--softcap", sets=SpecFlag("softcap"), sample=30),
    Tensor("bias", "[batch, heads, q_len, kv_len], any of them 1: added to the scores",
           call="score.bias", via="--bias"),
    Tensor("alibi_slopes", "fp32 [heads] or [batch, heads]",
           cpp="alibi.slopes", call="score.slopes", sets=ALIBI),
    Integer("alibi_heads", "For the default slopes: the heads of the whole model", range=COUNT,
            cpp="alibi.heads", call="score.alibi_heads", via="--alibi", sets=ALIBI),
    Integer("alibi_first_head", "Which of the model's heads is head 0 of q", range=COUNT,
            cpp="alibi.first_head", call="score.alibi_first_head"),
    Vector("sinks", "One more score in each softmax of a head", dtype=ANY_FLOAT,
           length=Length.HEADS, call="score.sinks", cli="--sinks", sets=SpecFlag("sinks")),
]

SHAPED_MASKS: list[Option] = [
    Tensor("tree_mask", "int32 [batch, q_len, words]: a bit for each of the last keys",
           cpp="mask.tree.words", call="mask.tree", via="--tree-mask", sets=SpecFlag("tree_mask"),
           roles=MASK),
    Tensor("tree_positions", "int32 [batch, q_len]: each node's position in its sequence",
           cpp="mask.tree.positions", call="mask.tree_positions", roles=MASK),
    Vector("bit_mask", "A bit for each query and key", dtype="uint8", length=Length.ANY,
           cpp="mask.bits.bytes", call="mask.bits", via="--bit-mask", sets=SpecFlag("bit_mask"),
           roles=MASK),
    Vector("bit_mask_starts", "Each sequence's first byte in bit_mask", length=Length.STARTS,
           cpp="mask.bits.starts", call="mask.bit_starts", roles=MASK),
    Tensor("bool_mask", "[batch, heads, q_len, kv_len], any of them 1",
           cpp="mask.booleans", call="mask.booleans", via="--bool-mask", sets=SpecFlag("bool_mask"),
           roles=MASK),
    Tensor("packed_mask", "int32 [batch, heads, q_len, words]: a bit for each key",
           cpp="mask.packed", call="mask.packed", via="--packed-mask",
           sets=SpecFlag("packed_mask"), roles=MASK),
    Tensor("block_mask", "[batch, heads, rows, columns]: each cell is hidden, partial or full",
           cpp="mask.blocks.cells", call="mask.cells", via="--block-mask", sets=BLOCK_MASK,
           roles=MASK),
    Integer("block_mask_queries", "The queries in such a cell; 0 for 128", range=COUNT,
            cpp="mask.blocks.queries", call=None, python="block_mask_size", via="--block-mask",
            roles=MASK),
    Integer("block_mask_keys", "The keys in such a cell; 0 for 128", range=COUNT,
            cpp="mask.blocks.keys", call=None, python="block_mask_size", via="--block-mask",
            roles=MASK),
]

MODS: list[Option] = [
    Text("score_mod", "C++ that returns a new score", cpp="mods.score", cli="--score-mod"),
    Text("mask_mod", "C++ that returns whether a key is seen",
         cpp="mods.mask", cli="--mask-mod", roles=MASK),
    Other("mod_inputs", "The tensors and numbers that the mods read by name",
          cpp="mods.inputs", python="mod_inputs", via="--mod-input", roles=MASK),
    Other("mod_input_count", "The length of mod_inputs", cpp=None, python="mod_inputs"),
]

NEW_KEYS: list[Option] = [
    Tensor("k_new", "Written into k first, as each sequence's last keys",
           cpp="append.k", call="append.k", via="--append", forward_only=AS_A_CACHE),
    Tensor("v_new", "Their values, written into v",
           cpp="append.v", call="append.v", via="--append", forward_only=AS_A_CACHE),
    Tensor("rotary_cos", "[positions, pairs]: rotates k_new and the queries",
           cpp="append.rotary.cos", call="append.rotary.cos", via="--rotary-dim",
           forward_only=AS_A_CACHE),
    Tensor("rotary_sin", "[positions, pairs]",
           cpp="append.rotary.sin", call="append.rotary.sin", via="--rotary-dim"),
    Flag("rotary_interleaved", "Rotate pairs of neighbours, not one column from each half",
         cpp="append.rotary.interleaved", call="append.rotary.interleaved",
         cli="--rotary-interleaved"),
    Tensor("rotary_q_positions", "[batch, q_len]: positions for the queries' rotation",
           cpp="append.q_positions", call="append.rotary.q_positions"),
    Tensor("rotary_k_positions", "[batch, new_len]: positions for the new keys' rotation",
           cpp="append.k_positions", call="append.rotary.k_positions"),
]

DEBUGGING: list[Option] = [
    Tensor("scores", "fp32 [batch, heads, q_len, kv_len]: the masked scores",
           via="--scores", sets=DUMP, roles=WRITTEN, forward_only=AS_A_DUMP),
    Tensor("probabilities", "fp32 [batch, heads, q_len, kv_len]: their softmax",
           via="--probabilities", sets=DUMP, roles=WRITTEN, forward_only=AS_A_DUMP),
]

DESCALES: list[Option] = [
    Tensor("q_descale", "fp32: multiplies q", cpp="descales.q", call="descales.q",
           via="--dtype, --float-descales", sets=FLOAT_DESCALES),
    Number("q_descale_value", "A number in its place", range=DESCALE,
           cpp="descales.q_value", call="descales.q.value", python="q_descale"),
    Tensor("k_descale", "fp32: multiplies k", cpp="descales.k", call="descales.k",
           via="--kv-dtype, --float-descales", sets=FLOAT_DESCALES),
    Number("k_descale_value", "A number in its place", range=DESCALE,
           cpp="descales.k_value", call="descales.k.value", python="k_descale"),
    Tensor("v_descale", "fp32: multiplies v", cpp="descales.v", call="descales.v",
           via="--v-dtype, --float-descales", sets=FLOAT_DESCALES),
    Number("v_descale_value", "A number in its place", range=DESCALE,
           cpp="descales.v_value", call="descales.v.value", python="v_descale"),
    Tensor("out_descale", "fp32: multiplies out", cpp="descales.out", call="descales.out",
           via="--out-dtype, --float-descales", sets=FLOAT_DESCALES),
    Number("out_descale_value", "A number in its place", range=DESCALE,
           cpp="descales.out_value", call="descales.out.value", python="out_descale"),
    Integer("q_descale_block", "The queries that share a descale",
            cpp="descales.q_block", call=None, via="--descale-blocks", sets=BLOCK_DESCALES),
    Integer("k_descale_block", "The keys that share a descale; a multiple of 16",
            cpp="descales.k_block", call=None, via="--descale-blocks", sets=BLOCK_DESCALES),
    Flag("fast_softmax", "Let FP8 prefill make its weights by linear codes, with more error",
         cli="--fast-softmax", sets=SpecFlag("fast_softmax")),
    Text("quantize", "fp8_e4m3 or int8: attend on 8-bit copies of 16-bit tensors, with more error",
         cli="--quantize", forward_only="train without it"),
]

SCALES: list[Option] = [
    Text("kv_format", "A cache with scales: token_scales, nvfp4, mla_656, mla_584 or mla_528",
         cpp="scales.format", cli="--kv-format", forward_only=AS_A_CACHE),
    Tensor("k_scales", "The scales of each row of k, unless they lie inside it",
           cpp="scales.k", call=None, via="--kv-format"),
    Tensor("v_scales", "The scales of each row of v", cpp="scales.v", call=None, via="--kv-format"),
]

DROPOUT: list[Option] = [
    Number("dropout_rate", "The share of the weights to drop", range=RATE,
           cpp="dropout.rate", call="score.dropout_rate", python="dropout_p", cli="--dropout",
           sets=SpecFlag("dropout"), sample=0.1),
    Vector("dropout_seed", "Picks the weights to drop", dtype="int64", length=Length.ONE,
           cpp="dropout.seed", call="score.dropout_seed"),
]

KEY_LISTS: list[Option] = [
    Tensor("key_indices",
           "int32 [tokens, kv_heads or 1, n]: each query's rows of k, or slots of a pool",
           cpp="key_lists.indices", call="lists.first.indices", via="--key-indices",
           sets=SpecFlag("key_indices", "Sparse attention. It takes no mask and no layout."),
           forward_only="attend with a mask, since sparse attention has no gradient"),
    Tensor("key_counts", "int32 [tokens] or [tokens, kv_heads]: the indices that count in a list",
           cpp="key_lists.counts", call="lists.first.counts", via="--key-counts"),
    Integer("key_block_size", "The consecutive keys that each of key_indices names; 0 for 1",
            range=COUNT, cpp="key_lists.block_size", call="lists.first.block_size",
            via="--key-block-size", sets=KEY_BLOCKS),
    Tensor("last_keys", "int32 [tokens]: a query skips the keys that follow this one in its block",
           cpp="key_lists.last_keys", call="lists.last_keys", via="--last-keys"),
    Tensor("extra_k", "A second cache in the same softmax, with the format and descale of k",
           cpp="key_lists.extra_k", call="lists.extra_k", via="--extra-key-indices"),
    Tensor("extra_v", "Its values; they may be the first columns of extra_k",
           cpp="key_lists.extra_v", call="lists.extra_v", via="--extra-key-indices"),
    Tensor("extra_k_scales", "As k_scales, for extra_k",
           cpp="key_lists.extra_k_scales", call=None, via="--kv-format"),
    Tensor("extra_v_scales", "As v_scales, for extra_v",
           cpp="key_lists.extra_v_scales", call=None, via="--kv-format"),
    Tensor("extra_key_indices", "As key_indices, for extra_k",
           cpp="key_lists.extra_indices", call="lists.extra.indices", via="--extra-key-indices",
           sets=SpecFlag("extra_key_indices", "Sparse attention has a second cache.")),
    Tensor("extra_key_counts", "As key_counts, for extra_key_indices",
           cpp="key_lists.extra_counts", call="lists.extra.counts", via="--key-counts"),
    Integer("extra_key_block_size", "As key_block_size, for extra_key_indices", range=COUNT,
            cpp="key_lists.extra_block_size", call="lists.extra.block_size",
            via="--extra-key-block-size", sets=KEY_BLOCKS),
]

GRADIENTS: list[Option] = [
    Other("forward", "The call to differentiate", cpp=None),
    Tensor("d_out", "The gradient that arrives at out"),
    Tensor("d_lse", "fp32: the gradient that arrives at lse, if any"),
    Tensor("d_q", "In the shape of q", python=None, via="--backward", roles=WRITTEN),
    Tensor("d_k", "In the shape of k", python=None, via="--backward", roles=WRITTEN),
    Tensor("d_v", "In the shape of v", python=None, via="--backward", roles=WRITTEN),
    Tensor("d_bias", "fp32 [batch, heads, q_len, kv_len]; it sums over axes of 1",
           python=None, roles=WRITTEN),
    Vector("d_sinks", "The gradient of the sinks", dtype="fp32", length=Length.HEADS,
           python=None, roles=WRITTEN),
    Text("score_mod_derivative", "C++ that returns the derivative of the score_mod by its score",
         cli="--score-mod-derivative"),
    Flag("deterministic", "Repeated gradients have the same bits", cli="--deterministic"),
    Other("d_mod_inputs", "Contiguous fp32: the gradients of the score_mod's tensors, by name",
          python=None),
    Other("d_mod_input_count", "The length of d_mod_inputs", cpp=None, python=None),
]

APPEND_KV: list[Option] = [
    Tensor("k_cache", "[pages, page, kv_heads, head_dim]", roles=WRITTEN),
    Tensor("v_cache", "[pages, page, kv_heads, v_head_dim]", roles=WRITTEN),
    Tensor("k", "[tokens, kv_heads, head_dim]", call="tokens.k"),
    Tensor("v", "[tokens, kv_heads, v_head_dim]", call="tokens.v"),
    Tensor("slots", "[tokens]: page * page size + row. Negative ones and further rows are skipped"),
    Tensor("q", "Rotated in place", roles=WRITTEN),
    Tensor("rotary_cos", "[positions, pairs]", cpp="rotary.cos", call="tokens.rotary.cos"),
    Tensor("rotary_sin", "[positions, pairs]", cpp="rotary.sin", call="tokens.rotary.sin"),
    Flag("rotary_interleaved", "Rotate pairs of neighbours, not one column from each half",
         cpp="rotary.interleaved", call="tokens.rotary.interleaved"),
    Tensor("rotary_positions", "[tokens]", call="tokens.rotary.k_positions"),
    Tensor("k_descale", "fp32 [1] or [kv_heads]: divides a float k", call="descales.k"),
    Number("k_descale_value", "A number in its place", range=DESCALE, call="descales.k.value",
           python="k_descale"),
    Tensor("v_descale", "fp32 [1] or [kv_heads]: divides a float v", call="descales.v"),
    Number("v_descale_value", "A number in its place", range=DESCALE, call="descales.v.value",
           python="v_descale"),
    Text("kv_format", "How the caches and their scales are stored", cpp="scales.format"),
    Tensor("k_scales", "Derived from k, unless they lie inside k_cache",
           cpp="scales.k", call=None, roles=WRITTEN),
    Tensor("v_scales", "Derived from v", cpp="scales.v", call=None, roles=WRITTEN),
    Vector("fault", "Set to non-zero if a slot or a position is out of range",
           length=Length.ONE, roles=WRITTEN),
]

CONVERSION: list[Option] = [
    Tensor("input", "Contiguous, of any size"),
    Tensor("output", "Contiguous, in the shape of the input", python="out", roles=WRITTEN),
    Tensor("input_descale", "fp32 [1]: multiplies the input"),
    Tensor("output_descale", "fp32 [1]: divides the output"),
    Tensor("amax", "fp32 [1]: set to the largest magnitude of input * input_descale",
           python=None, roles=WRITTEN),
    Flag("derive_descale", "First set output_descale so that the output just fits 8 bits",
         call="derives_descale", python=None),
]
# fmt: on

FORWARD = Arguments(
    "attnjit_forward_args",
    "Call",
    {
        "Tensors": TENSORS,
        "The launch": LAUNCH,
        "Sequences": SEQUENCES,
        "Masks that are intervals": INTERVAL_MASKS,
        "Scores": SCORES,
        "Masks of any shape": SHAPED_MASKS,
        "Mods": MODS,
        "New keys": NEW_KEYS,
        "Debugging": DEBUGGING,
        "Descales": DESCALES,
        "Caches with scales": SCALES,
        "Dropout": DROPOUT,
        "Sparse attention": KEY_LISTS,
    },
)
BACKWARD = Arguments(
    "attnjit_backward_args",
    "BackwardCall",
    {"The backward call": GRADIENTS},
    sets=SpecFlag("backward", "As an entry of a deployment, it covers the forward kernels too."),
)
APPEND = Arguments("attnjit_append_args", "AppendCall", {"append_kv": APPEND_KV})
CONVERT = Arguments("attnjit_convert_args", "ConvertCall", {"convert": CONVERSION})
ALL = (FORWARD, BACKWARD, APPEND, CONVERT)

# The keywords that FlashAttention 2's signatures spell out or imply. Every attention function takes
# all the others as **extras.
FLASH_KEYWORDS = (
    *("q", "k", "v", "dropout_p", "softmax_scale", "causal", "window_size", "softcap"),
    *("alibi_slopes", "deterministic", "cu_seqlens_q", "cu_seqlens_k", "max_q", "block_table"),
    "seqused_k_offset",
)
# flash_attn_with_kvcache spells these out too.
KVCACHE_KEYWORDS = (
    *("cache_batch_idx", "cache_leftpad"),
    *("rotary_cos", "rotary_sin", "rotary_interleaved"),
)
# All that a call with key_indices takes. The rest needs sequences, or the positions of keys.
WITH_KEY_INDICES = [
    *(*TENSORS, *LAUNCH, *SCALES, *KEY_LISTS),
    *(row for row in SCORES if row.field in ("has_scale", "scale", "softcap", "sinks")),
    *(row for row in DESCALES if row.sets != BLOCK_DESCALES and row.field != "quantize"),
]
# What to pass for each keyword that is a pair.
PAIRS = {
    "window_size": "(left, right)",
    "block_mask_size": "the queries and keys of a cell, as in (128, 128)",
}

# The dtypes that attention is computed on, and those of indices and masks.
REAL_DTYPES = (
    DType("fp16", "float16", "float16 half f16"),
    DType("bf16", "bfloat16", "bfloat16"),
    DType("fp32", "float32", "float32 float f32"),
    DType("fp8_e4m3", "float8_e4m3fn", "float8_e4m3fn fp8 e4m3"),
    DType("fp8_e5m2", "float8_e5m2", "float8_e5m2 e5m2"),
    DType("int8", "int8"),
    DType("fp8_e4m3_fnuz", "float8_e4m3fnuz", "float8_e4m3fnuz"),
    DType("fp8_e5m2_fnuz", "float8_e5m2fnuz", "float8_e5m2fnuz"),
)
INTEGER_DTYPES = (
    DType("int32", "int32", "int"),
    DType("int64", "int64"),
    DType("uint8", "uint8"),
    DType("bool", "bool", cpp="boolean"),
)
