// Parameters of the kernel that looks up each query's bidirectional ranges.
#pragma once

#include "abi/forward.hpp"

namespace attnjit::device {

struct FindReachesParams {
  ForwardParams forward;
  TensorRef ranges;   ///< A row for each, with a column for each end.
  int count;          ///< The ranges of a sequence.
  int sequence_ctas;  ///< The CTAs that share a sequence's queries.
  u32 left;           ///< How far to the left of a query a range counts; 2^32 - 1 for no bound.
};

}  // namespace attnjit::device
