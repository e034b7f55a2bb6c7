#include "spec/spec.hpp"

namespace attnjit {

int checked_head_dim(std::string_view field, std::int64_t value) {
  if (value < 1 || value > max_head_dim) {
    refuse(field, value, fmt::format("use a head dim from 1 to {}", max_head_dim));
  }
  return static_cast<int>(value);
}

std::string config_entry(const Spec& spec) {
  const std::string v_head_dim =
      spec.v_head_dim == spec.head_dim ? "" : fmt::format(R"( "v_head_dim": {},)", spec.v_head_dim);
  return fmt::format(R"({{"dtype": "{}", "head_dim": {},{} "mask": "{}"}})",
                     dtype_names.of(spec.dtype), spec.head_dim, v_head_dim,
                     mask_names.of(spec.mask));
}

}  // namespace attnjit
