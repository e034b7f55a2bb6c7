// The parts of checking a call. Each throws invalid_argument, naming the caller's own field.
#pragma once

#include "spec/call.hpp"

namespace attnjit {

inline bool is_given(const attnjit_tensor& tensor) {
  return tensor.dtype != ATTNJIT_DTYPE_NONE || tensor.data != nullptr;
}

/// Zero always passes, since it is the default of every field.
template <class Number>
void require_within(std::string_view field, Number value, Number least, Number most,
                    std::string_view remedy = {}) {
  if (value == 0 || (value >= least && value <= most)) return;
  if (!remedy.empty()) refuse(field, value, remedy);
  refuse(field, value, fmt::format("pass a number from {} to {}", least, most));
}

/// `meaning` says where the wanted value comes from, as in "the batch size".
void require_extent(const View& view, int axis, int extent, std::string_view meaning);
void require_dtype(const View& view, DType dtype, std::string_view meaning);
void require_float(const View& view);
void require_real(const View& view);  ///< It must be a float, or quantised.
void require_writable(const View& view);

/// Both must have the same batch, rows and heads.
void require_rows_of(const View& view, const View& like);

/// The axis must have `extent` elements, or one for all.
void require_broadcast(const View& view, Axis axis, int extent, std::string_view meaning);

/// Refuses `tensor` if it is given though `other`, which it goes with, is not.
void require_with(std::string_view name, const attnjit_tensor& tensor, const View& other,
                  std::string_view other_name);

inline constexpr std::optional<DType> any_float;

/// A contiguous vector of `length` elements, or of any number. `dtype` may be `any_float`.
View checked_vector(std::string_view name, const attnjit_tensor& tensor, std::optional<DType> dtype,
                    std::optional<int> length, std::string_view meaning);

/// The result is empty if the call has no workspace.
View checked_workspace(void* data, std::size_t bytes);

/// Each pointer must be non-null and aligned to its elements, and no output may overlap a tensor.
/// But `k_pool` and `v_pool` may be one pool, a whole number of pages apart.
void check_memory(const ViewList& tensors, const ViewList& outputs, const View* k_pool = nullptr,
                  const View* v_pool = nullptr);

/// Reads [batch, length, heads, dim], or [total, heads, dim] as a batch of one.
View checked_rows(std::string_view name, const attnjit_tensor& tensor, bool ragged);

/// Reads the LSE of `rows`. The result is empty if the tensor is not given.
View checked_lse(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                 bool ragged);

/// Reads an integer for each row of `rows`: [batch, length], with a batch of 1 for all, or [total].
View checked_token_values(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                          bool ragged);

/// Reads [batch, heads, queries, keys], where an axis of 1 is broadcast.
View checked_per_score(std::string_view name, const attnjit_tensor& tensor, const Call& call);

/// Reads a block mask whose cells have this size. Only its batch and its heads may be broadcast.
View checked_per_cell(std::string_view name, const attnjit_tensor& tensor, const Call& call,
                      int queries, int keys);

/// Reads a descale, unless its `value` stands for it: one number, or one for each head. If `batch`
/// is given, it may also differ between sequences. Q's may have one for each KV head instead.
void check_descale(DescaleView& descale, std::string_view name, const attnjit_tensor& tensor,
                   const View& scaled, std::optional<int> batch, int kv_heads);

/// What comes first for a call with key_indices: the options that it cannot have, and its ranks.
void check_listed_ranks(const attnjit_forward_args& args);

/// The checks that are more than a row of the option table. They run in this order, after
/// read_options(). Each fills in its part of the call in place, since copying that would be a good
/// share of a call's host time.
void check_batch(const attnjit_forward_args& args, Call& call);
void check_key_lists(const attnjit_forward_args& args, Call& call);
void check_mask(const attnjit_forward_args& args, Call& call);
void check_mods(const attnjit_forward_args& args, Call& call);
void check_shaped_masks(const attnjit_forward_args& args, Call& call);
void check_score(const attnjit_forward_args& args, Call& call);
void check_descales(const attnjit_forward_args& args, Call& call);
void check_new_keys(const attnjit_forward_args& args, Call& call);

}  // namespace attnjit
