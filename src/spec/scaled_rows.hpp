// Checks the tensors of a cache that has scales beside its rows.
#pragma once

#include "spec/call.hpp"

namespace attnjit {

/// `name` may be null, for a plain cache.
KvFormat checked_kv_format(const char* name);

/// The columns that a row of this tensor stands for.
int columns_of(KvFormat format, const View& rows);

/// Returns the scales of a cache: the tensor `name`, or those that lie inside `rows`. It leaves
/// `rows` as the bytes that kernels read, in the dtype of their codes. A plain cache has no scales.
View check_stored_rows(KvFormat format, View& rows, std::string_view name,
                       const attnjit_tensor& scales, bool ragged);

/// Makes `v`, which must be the first columns of a checked `k` of MLA rows, a view like that.
void check_mla_values(KvFormat format, const View& given_k, const View& k, View& v);

struct NamedTensor {
  std::string_view name;
  const attnjit_tensor& tensor;
};

/// Does both for a K and a V, and returns their scales.
std::pair<View, View> check_stored_cache(KvFormat format, View& k, View& v, NamedTensor k_scales,
                                         NamedTensor v_scales, bool ragged);

/// Does that for a call's own K and V, and gives its spec the head dim of V.
void check_scales(const attnjit_forward_args& args, bool ragged, Call& call);

/// Whether scales have a tensor of their own, and so do not lie inside their rows' tensor.
inline bool lie_apart(const View& scales) { return scales.name.ends_with("scales"); }

}  // namespace attnjit
