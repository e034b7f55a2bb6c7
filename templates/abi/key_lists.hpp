// Parameters of sparse attention, in which each query has lists of its keys.
#pragma once

#include "abi/tensor.hpp"
#include "core/divisor.hpp"

namespace attnjit::device {

/// One cache, and the lists that name its keys. Flat rows are a pool of one page.
struct KeyListParams {
  TensorRef k, v;
  TensorRef k_scales, v_scales;  ///< Their strides count bytes.
  TensorRef indices;             ///< Its batch is the tokens, and its columns are contiguous.
  TensorRef counts;              ///< With null data, every list has `width` indices.
  int width;                     ///< The indices that a list has room for.
  int slots;                     ///< The keys of the pool.
  int blocks;                    ///< The runs of `block_size` keys that cover them.
  Divisor block_size;            ///< The keys that an index names.
  Divisor page_size;
};

struct KeyListsParams {
  KeyListParams of[2];
  const int* last_keys;  ///< May be null.
};

}  // namespace attnjit::device
