// Generated from src/options/table.py by `tools/dev generate`. Do not edit.
// clang-format off
bool max_scores = false;
bool bidirectional_ranges = false;
bool softcap = false;
bool alibi = false;
bool sinks = false;
bool tree_mask = false;
bool bit_mask = false;
bool bool_mask = false;
bool packed_mask = false;
bool block_mask = false;  ///< Given alone. An element mask's entry covers it too.
bool dump = false;  ///< The call writes scores or probabilities out.
bool float_descales = false;  ///< A tensor of 16 or 32 bits has a descale, other than the number 1.
bool block_descales = false;  ///< Q or K has a descale for each block of rows. It needs an 8-bit K.
bool fast_softmax = false;
bool dropout = false;
bool key_indices = false;  ///< Sparse attention. It takes no mask and no layout.
bool key_blocks = false;  ///< A block size of sparse attention is above 1.
bool extra_key_indices = false;  ///< Sparse attention has a second cache.
bool backward = false;  ///< As an entry of a deployment, it covers the forward kernels too.
