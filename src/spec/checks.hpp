// The parts of checking a call. Each throws invalid_argument, naming the caller's own field.
#pragma once

#include <span>

#include "spec/call.hpp"

namespace attnjit {

inline bool is_given(const attnjit_tensor& tensor) {
  return tensor.dtype != ATTNJIT_DTYPE_NONE || tensor.data != nullptr;
}

/// `meaning` says where the wanted value comes from, as in "the batch size".
void require_extent(const View& view, int axis, int extent, std::string_view meaning);
void require_dtype(const View& view, DType dtype, std::string_view meaning);
void require_at_least(std::string_view field, int value, int least);
void require_writable(const View& view);

/// A contiguous vector of `length` elements, or of any number; empty if it is not given.
View checked_vector(std::string_view name, const attnjit_tensor& tensor, DType dtype,
                    std::optional<int> length, std::string_view meaning);

/// Not null, aligned to their elements, and with no output overlapping any other tensor.
void check_memory(std::span<const View* const> tensors, std::span<const View* const> outputs);

/// [batch, length, heads, dim], or [total, heads, dim] as a batch of one.
View checked_rows(std::string_view name, const attnjit_tensor& tensor, bool ragged);

/// The LSE of `rows`, given the axes of `rows`; empty if it is not given.
View checked_lse(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                 bool ragged);

/// These need Q, K and V, then each the one before. They fill in their part of the spec.
Batch checked_batch(const attnjit_forward_args& args, Call& call);
Masking checked_mask(const attnjit_forward_args& args, Call& call);
Scoring checked_score(const attnjit_forward_args& args, Call& call);

}  // namespace attnjit
