// What each member of `Traits` means. The host generates that struct for each kernel, with all that
// is compiled in. Each main kernel requires the concept of its family, and the small kernels read a
// few of the members of KernelTraits.
//
// A tile is the rows of Q that a CTA works on at a time, and a block is the keys that it takes in
// one step. S = Q K^T, P = softmax(S) and O = P V.
#pragma once

namespace attnjit::device {

/// With a score_mod, `Traits::ScoreMod` is the user's code, and in the backward pass
/// `Traits::ScoreDerivative` is its derivative. With a mask_mod, `Traits::MaskMod` is that code.
template <class Traits>
concept KernelTraits = requires {
  // The tensors.
  typename Traits::Element;  // The dtype of Q, and in the backward pass of every matrix.
  typename Traits::Key;      // The dtype in which K is stored.
  typename Traits::Value;    // The dtype in which V is stored.
  typename Traits::Out;      // The dtype of O.
  typename Traits::Bias;     // The dtype of the bias.
  Traits::head_dim;          // The columns of Q and K.
  Traits::v_head_dim;        // The columns of V and O.
  Traits::device_lengths;    // The batch is ragged or paged, so lengths are read on the device.
  Traits::paged;             // K and V lie in pages.
  Traits::widened_first;     // An 8-bit K and V are read from an unpaged copy in the dtype of Q.
  Traits::scaled_rows;       // The rows that it reads of K and V have scales beside them.
  Traits::kv_format;         // Their KvFormat. row_format() describes it.
  Traits::tile_kv_heads;     // The neighbouring KV heads whose GQA groups share a tile: 1 or 2.
  Traits::block_descales;    // Q and K have a descale for each run of rows, not one for each head.
  Traits::float_descales;    // Tensors of 16 or 32 bits have descales too.

  // Sparse attention.
  Traits::key_indices;        // Each query is a sequence, with a list of keys for each KV head.
  Traits::key_blocks;         // An index of such a list may name a run of keys.
  Traits::extra_key_indices;  // A second list names keys of a second cache.

  // The masks.
  Traits::causal;                // A causal mask is the only interval mask.
  Traits::local;                 // There is a sliding window or chunks, causal or not.
  Traits::leading_keys;          // Beside `local`, a prefix or sink tokens stay visible.
  Traits::bidirectional_ranges;  // A query also sees the ranges of keys in which it stands.
  Traits::tree;                  // There is a speculative-decoding tree.
  Traits::bit_mask;              // There is a mask of packed bits.
  Traits::bool_mask;             // There is a mask of booleans.
  Traits::packed_mask;           // There is a mask of words, each for 32 keys of a row.
  Traits::mask_mod;              // There is a mask in the user's code.
  Traits::sparse;                // There is a block mask, given or derived from the last three.
  Traits::reads_mask_bits;       // The kernel `evaluate_mask` may have made that block mask.

  // The scores.
  Traits::softcap;        // S is capped with a tanh.
  Traits::biased;         // A tensor is added to S.
  Traits::alibi;          // ALiBi's penalty for distance is added to S.
  Traits::score_mod;      // The user's code changes S.
  Traits::mod_gradients;  // Its derivative also gives those by its inputs.
  Traits::sinks;          // Each head has an attention sink in its softmax sum.
  Traits::dropout;        // Elements of P are dropped at random.
  Traits::max_scores;     // Each head's largest score is written out.
  Traits::precise;        // The maths takes no short cuts, as fp32 needs. simt always sets it.

  // The shape of the work.
  Traits::tile_rows;        // The rows of a tile: its queries times its packed GQA heads.
  Traits::block_keys;       // The keys of a block.
  Traits::tile_columns;     // The columns of O that a group of threads computes at a time.
  Traits::one_block;        // A sequence's keys fit one block, so there is never a block mask.
  Traits::scans_keys;       // Its one element mask is of the keys alone, and makes no block mask.
  Traits::split_kv;         // The tiles are for decode, so keys are split even in a dense batch.
  Traits::writes_partials;  // Several CTAs may share a tile's keys.
  Traits::batch_invariant;  // Keys go in chunks at fixed positions, merged in a fixed order.
  Traits::output_threads;   // The first threads of a CTA, which hold O.
  Traits::subtotal_floats;  // The room that each of them has for a subtotal of such chunks.
  Traits::mask_loads;       // The keys for which a lane loads element masks at a time.
  Traits::threads;          // The threads of a CTA.
  Traits::min_ctas_per_sm;  // The compiler must leave registers for this many CTAs on an SM.
  Traits::shared_bytes;     // The shared memory that the host gives a CTA.

  // The sums of dK and dV.
  Traits::splits_sums;    // CTAs share a block of keys, and leave partial sums in the workspace.
  Traits::max_sum_steps;  // They then start a fresh sum after this many tiles of queries.
  Traits::stores_ds;      // dS goes to the workspace, in rounds, and another kernel makes dQ.

  // Debugging.
  Traits::dump;    // S and P are written out. Only simt does that.
  Traits::traced;  // The kernel notes when and where each tile runs.
};

/// A wgmma wrapper has the `columns` of its result, and add() and maybe assign() to start it. All
/// loops but sliced-K have `Traits::QkWgmma` for Q K^T and `Traits::PvWgmma` for P V. For a wide
/// head there is also `Traits::FollowerPvWgmma`, for the follower's columns of O. For MLA's 64 rows
/// there is `Traits::SpilledQkWgmma`, for the steps of Q that are not in registers. The loop of
/// long_fp8.hpp also has `Traits::holds_queries`, which says whether Q stays in registers.
template <class Traits>
concept HopperForwardTraits = KernelTraits<Traits> && requires {
  typename Traits::QkOperand;  // The dtype in which Q and K are multiplied.
  typename Traits::PvOperand;  // The dtype to which P is rounded. FP8 picks prefill_fp8.hpp.

  Traits::sliced_k;          // The main loop is that of decode_sliced_k.hpp.
  Traits::wide_head;         // The main loops are those of wide_head.hpp.
  Traits::mla;               // The main loop is that of mla.hpp, which has no producer.
  Traits::warpgroups;        // The consumer warpgroups.
  Traits::ping_pong;         // They start their products in a fixed order.
  Traits::skips_blocks;      // Each skips the blocks that only later rows see.
  Traits::dynamic_schedule;  // CTAs draw their tiles from an atomic counter.
  Traits::plan_is_optional;  // In a call that has no plan, they take whole tiles in turn instead.
  Traits::values_in_keys;    // V is the first columns of K, as in MLA, and is loaded with it.
  Traits::stages_bias;       // A block's bias is loaded into shared memory with its K.
  Traits::fetches_bias;      // It is loaded into registers during the block before.
  Traits::q_stages;          // The tiles of Q that shared memory holds.
  Traits::kv_stages;         // The blocks of K, and of V, that it holds.
  Traits::kv_swizzle;        // The bytes of a row in the tiles that K and V are loaded into.

  Traits::transposed_first;     // A helper has transposed an FP8 V, for long_fp8.hpp.
  Traits::converts_keys;        // K is widened in shared memory.
  Traits::converts_values;      // V is widened or transposed in shared memory.
  Traits::raw_stages;           // The blocks that can wait for that.
  Traits::converter_warpgroup;  // A warpgroup of its own does it, not two of the producer's warps.

  // The registers of each thread, by the role of its warpgroup.
  Traits::consumer_registers;
  Traits::follower_registers;
  Traits::producer_registers;
  Traits::converter_registers;
};

/// Here `tile_columns` is what Q and K are padded to. Unless it stores dS, a kernel also has
/// `Traits::DqWgmma`.
template <class Traits>
concept HopperBackwardTraits = KernelTraits<Traits> && requires {
  typename Traits::QkWgmma;  // The wgmma wrapper for S and for dP.
  typename Traits::DkWgmma;  // The wgmma wrappers for dK and dV.
  typename Traits::DvWgmma;

  Traits::value_columns;   // What V and dO are padded to.
  Traits::key_stages;      // The blocks of K and V that shared memory holds.
  Traits::staggered;       // The warpgroups never meet, and make dQ a step late.
  Traits::ping_pong;       // They take turns to make S and dP.
  Traits::loads_ahead;     // A step's LSE and deltas are loaded before they are needed.
  Traits::early_dp;        // dP starts before P is worked out.
  Traits::early_dv;        // dV starts before dS is worked out.
  Traits::overlaps_steps;  // The next step's S starts before dK is done.
  Traits::stages_dq;       // dQ reaches its accumulator through shared memory and TMA.
  Traits::consumer_registers;
  Traits::producer_registers;
};

/// In the backward pass of warp and simt, `Traits::prefetches` says that a step's rows are loaded
/// into registers during the step before. In that of warp, `Traits::one_pass` picks one_pass.hpp,
/// whose atomic additions have `Traits::atomic_floats` each.
template <class Traits>
concept WarpTraits = KernelTraits<Traits> && requires {
  typename Traits::QkUnit;  // The MatrixUnit for Q K^T.
  typename Traits::PvUnit;  // The MatrixUnit for P V.

  Traits::row_patches;     // A warp has this many times 16 rows.
  Traits::column_warps;    // The warps that share rows, and divide the columns of O.
  Traits::splits_terms;    // Those warps also divide the terms of S.
  Traits::stages_queries;  // Q goes through shared memory.
  Traits::holds_queries;   // Q stays in registers.
  Traits::spreads_copies;  // The copies of K and V are started part by part, among the products.
  Traits::values_in_keys;  // V is the first columns of K, as in MLA, and is loaded with it.

  // Unless these are 0, K and V have any strides and alignment, and only so many columns.
  Traits::loose_head_dim;
  Traits::loose_v_head_dim;
};

}  // namespace attnjit::device
