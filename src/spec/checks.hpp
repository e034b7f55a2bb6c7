// The parts of checking a call. Each throws invalid_argument, naming the caller's own field.
#pragma once

#include "spec/call.hpp"

namespace attnjit {

inline bool is_given(const attnjit_tensor& tensor) {
  return tensor.dtype != ATTNJIT_DTYPE_NONE || tensor.data != nullptr;
}

/// `meaning` says where the wanted value comes from, as in "the batch size".
void require_extent(const View& view, int axis, int extent, std::string_view meaning);
void require_dtype(const View& view, DType dtype, std::string_view meaning);
void require_at_least(std::string_view field, int value, int least);
void require_float(const View& view);
void require_real(const View& view);  ///< A float, or quantised.
void require_writable(const View& view);

/// The same batch, rows and heads.
void require_rows_of(const View& view, const View& like);

/// The axis must have `extent` elements, or one for all.
void require_broadcast(const View& view, Axis axis, int extent, std::string_view meaning);

/// Refuses `tensor` if it is given though `other`, which it goes with, is not.
void require_with(std::string_view name, const attnjit_tensor& tensor, const View& other,
                  std::string_view other_name);

/// Sets `view`, if the tensor is given, to a contiguous vector of `length` elements, or of any
/// number.
void check_vector(View& view, std::string_view name, const attnjit_tensor& tensor, DType dtype,
                  std::optional<int> length, std::string_view meaning);

/// Likewise for an int32 for each sequence; starts have one more, for the end.
void check_lengths(View& view, std::string_view name, const attnjit_tensor& tensor, int sequences);
void check_starts(View& view, std::string_view name, const attnjit_tensor& tensor, int sequences);

/// Not null, aligned to their elements, and with no output overlapping any other tensor.
void check_memory(const ViewList& tensors, const ViewList& outputs);

/// [batch, length, heads, dim], or [total, heads, dim] as a batch of one.
View checked_rows(std::string_view name, const attnjit_tensor& tensor, bool ragged);

/// The LSE of `rows`, given the axes of `rows`; empty if it is not given.
View checked_lse(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                 bool ragged);

/// A value for each row of `rows`: [batch, length], with a batch of 1 for all, or [total].
View checked_token_values(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                          bool ragged);

/// [batch, heads, queries, keys], given the axes of Q. An axis of 1 stands for all.
View checked_per_score(std::string_view name, const attnjit_tensor& tensor, const Call& call);

/// Likewise for cells of this many queries and keys, where only the batch and the heads may be 1.
View checked_per_cell(std::string_view name, const attnjit_tensor& tensor, const Call& call,
                      int queries, int keys);

/// One for all, or one for each head of `scaled`, which is 8-bit; with a `batch`, maybe for each
/// sequence too. Q's may also go by its `kv_heads`.
View checked_descale(std::string_view name, const attnjit_tensor& tensor, const View& scaled,
                     std::optional<int> batch, int kv_heads);

/// These need Q, K and V, then each the one before. They fill in their part of the call, in place:
/// copying it would be a good part of a call's host time.
void check_batch(const attnjit_forward_args& args, Call& call);
void check_mask(const attnjit_forward_args& args, Call& call);
void check_mods(const attnjit_forward_args& args, Call& call);
void check_shaped_masks(const attnjit_forward_args& args, Call& call);
void check_score(const attnjit_forward_args& args, Call& call);
void check_descales(const attnjit_forward_args& args, Call& call);
void check_new_keys(const attnjit_forward_args& args, Call& call);

}  // namespace attnjit
