#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace attnjit {

struct Digest {
  std::array<std::uint64_t, 2> words{};  ///< Most significant first.

  std::string hex() const;
  auto operator<=>(const Digest&) const = default;
};

/// 128-bit FNV-1a. It guards against accidents, not attackers. Stored caches depend on it.
class Hasher {
 public:
  Hasher& bytes(std::string_view data);

  /// Adds the length too, so that ("ab", "c") and ("a", "bc") differ.
  Hasher& field(std::string_view data);

  Digest digest() const { return state_; }

 private:
  Digest state_{{0x6c62272e07bb0142, 0x62b821756295c58d}};
};

}  // namespace attnjit
