#include "spec/spec.hpp"

namespace attnjit {

int checked_head_dim(std::string_view field, std::int64_t value) {
  if (value < 1 || value > max_head_dim) {
    refuse(field, value, fmt::format("use a head dim from 1 to {}", max_head_dim));
  }
  return static_cast<int>(value);
}

std::string config_entry(const Spec& spec) {
  std::string entry =
      fmt::format(R"({{"dtype": "{}", "head_dim": {})", dtype_names.of(spec.dtype), spec.head_dim);
  if (spec.v_head_dim != spec.head_dim)
    entry += fmt::format(R"(, "v_head_dim": {})", spec.v_head_dim);
  entry += fmt::format(R"(, "mask": "{}")", mask_names.of(spec.mask));
  if (spec.layout != Layout::dense)
    entry += fmt::format(R"(, "layout": "{}")", layout_names.of(spec.layout));
  for (const SpecFlag& flag : spec_flags) {
    if (spec.*flag.member) entry += fmt::format(R"(, "{}": true)", flag.name);
  }
  if (spec.bias) entry += fmt::format(R"(, "bias": "{}")", dtype_names.of(*spec.bias));
  return entry + config_keys(spec.mods) + "}";
}

}  // namespace attnjit
