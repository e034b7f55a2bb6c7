#include "spec/target.hpp"

#include <charconv>

#include "support/names.hpp"

namespace attnjit {

Target Target::parse(std::string_view field, std::string_view text) {
  const std::string lower = normalised(text);
  std::string_view digits = lower;
  Target target;
  if (digits.starts_with("sm")) {
    digits.remove_prefix(digits.starts_with("sm_") ? 3 : 2);
    if (digits.ends_with('a')) digits.remove_suffix(1);
    if (std::from_chars(digits.begin(), digits.end(), target.sm).ptr != digits.end()) target = {};
  }
  if (target < oldest_target || target.sm > 999) {
    refuse(field, in_quotes(text), "name an NVIDIA target from sm_70 on, such as sm_80 or sm_90a");
  }
  return target;
}

std::string Target::name() const { return fmt::format("sm_{}{}", sm, is_hopper() ? "a" : ""); }

}  // namespace attnjit
