// Answers the Python package's questions about the library's rules, so that it repeats none.
#include <attnjit/attnjit.h>

#include "runtime/c_api.hpp"
#include "spec/checks.hpp"

namespace attnjit::python {
namespace {

struct Extents {
  std::int32_t batch, heads, max_q, max_k;
  std::int32_t mask_heads;               ///< 1 where all heads have the same mask.
  std::int32_t cell_queries, cell_keys;  ///< The size of a block mask's cell.
};

}  // namespace

extern "C" {

ATTNJIT_API attnjit_status attnjit_python_extents(const attnjit_forward_args* args,
                                                  Extents* extents) {
  return guarded([&] {
    const Call call = Call::checked(*args);
    // The shape of a derived block mask follows from the masks' shapes, whatever their strides are.
    const bool has_heads = call.masks_heads_apart() || call.mask.booleans.shape[head_axis] > 1 ||
                           call.mask.packed.shape[head_axis] > 1;
    *extents = {call.batch.size,
                call.heads(),
                call.batch.max_q,
                call.batch.max_k,
                has_heads ? call.heads() : 1,
                call.mask.cell_queries,
                call.mask.cell_keys};
  });
}

ATTNJIT_API std::int32_t attnjit_python_default_out_dtype(std::int32_t q, std::int32_t v) {
  Spec spec;
  spec.dtype = static_cast<DType>(q);
  spec.set_v_dtype(static_cast<DType>(v));
  return static_cast<std::int32_t>(spec.out_dtype());
}

ATTNJIT_API bool attnjit_python_is_quantised(std::int32_t dtype) {
  return is_quantised(static_cast<DType>(dtype));
}

/// Fails as a backward call would that has this dtype, and maybe a score_mod or its derivative.
ATTNJIT_API attnjit_status attnjit_python_check_training(std::int32_t dtype, bool has_score_mod,
                                                         bool has_derivative) {
  return guarded([&] {
    Spec spec;
    spec.dtype = static_cast<DType>(dtype);
    spec.backward = true;
    if (has_score_mod) spec.mods.score = "return score;";
    if (has_derivative) spec.mods.derivative = "return 1;";
    check_training(spec, {{}, "dtype", "score_mod_derivative"});
  });
}

/// Whether each row of a tensor in the shape of Q has memory of its own, which the fast families
/// can move whole.
ATTNJIT_API bool attnjit_python_has_dense_rows(const attnjit_tensor* tensor) {
  bool is_dense = false;
  guarded([&] {
    const View view = checked_rows("tensor", *tensor, tensor->rank == 3);
    is_dense = has_aligned_rows(view) && !may_overlap_itself(view);
  });
  return is_dense;
}

/// Writes a warning of the package's own to the runtime's log.
ATTNJIT_API attnjit_status attnjit_python_warn(const attnjit_runtime* runtime,
                                               const char* message) {
  return guarded([&] { runtime->log().warn(message); });
}

}  // extern "C"
}  // namespace attnjit::python
