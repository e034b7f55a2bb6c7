#include "spec/target.hpp"

#include <charconv>

#include "support/names.hpp"

namespace attnjit {

std::optional<Target> Target::named(std::string_view text) {
  const std::string lower = normalised(text);
  std::string_view digits = lower;
  const auto read = [&](int& number, int base, int most) {
    return std::from_chars(digits.begin(), digits.end(), number, base).ptr == digits.end() &&
           number > 0 && number <= most;
  };
  Target target;
  if (digits.starts_with("sm")) {
    digits.remove_prefix(digits.starts_with("sm_") ? 3 : 2);
    if (digits.ends_with('a')) digits.remove_suffix(1);
    if (read(target.sm, 10, 999)) return target;
  } else if (digits.starts_with("gfx")) {
    // A kernel that is compiled for no particular features runs with any.
    for (const std::string_view feature : {":xnack+", ":xnack-", ":sramecc+", ":sramecc-"}) {
      if (digits.ends_with(feature)) digits.remove_suffix(feature.size());
    }
    digits.remove_prefix(3);
    if (read(target.gfx, 16, 0x19ff) && target.gfx / 0x100 % 0x10 <= 9) return target;
  }
  return std::nullopt;
}

Target Target::parse(std::string_view field, std::string_view text) {
  const Target target = named(text).value_or(Target{});
  if (!target.is_supported()) {
    refuse(field, in_quotes(text),
           "name a target from sm_70 or gfx900 on, such as sm_80, sm_90a or gfx942");
  }
  return target;
}

std::string Target::name() const {
  return is_amd() ? fmt::format("gfx{:x}", gfx)
                  : fmt::format("sm_{}{}", sm, is_hopper() ? "a" : "");
}

}  // namespace attnjit
