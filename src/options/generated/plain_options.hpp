// Generated from src/options/table.py by `tools/dev generate`. Do not edit.
// clang-format off
#pragma once

#include "spec/view.hpp"

namespace attnjit {

/// The members of a Call that no other part of it holds.
struct PlainOptions {
  View max_scores;  ///< Each head's largest score, for QK-clip.
  View fault;  ///< Set to non-zero if a length, a page or a position is out of range.
  int sm_margin = 0;  ///< SMs to leave free.
  bool refuse_simt = false;  ///< Fail rather than take the slow family.
  bool batch_invariant = false;  ///< Make a sequence's bits independent of the batch.
  bool fast_softmax = false;  ///< Let FP8 prefill make its weights by linear codes, with more error.
};

}  // namespace attnjit
