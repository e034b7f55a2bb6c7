#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace attnjit {

/// The GPU architecture that a kernel is compiled for.
struct Target {
  int sm = 0;  ///< Compute capability times ten.

  /// Takes "sm_90a", "sm_90", "SM90" and the like.
  static Target parse(std::string_view field, std::string_view text);

  bool is_hopper() const { return sm == 90; }
  bool has_fp8() const { return sm >= 89; }
  std::string name() const;
  auto operator<=>(const Target&) const = default;
};

inline constexpr Target oldest_target{70};

}  // namespace attnjit
