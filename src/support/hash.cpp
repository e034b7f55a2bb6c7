#include "support/hash.hpp"

#include <fmt/format.h>

namespace attnjit {

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", words[0], words[1]); }

Hasher& Hasher::bytes(std::string_view data) {
  using Wide = __uint128_t;
  constexpr Wide prime = Wide{1} << 88 | 0x13b;
  Wide state = Wide{state_.words[0]} << 64 | state_.words[1];
  for (const char byte : data) state = (state ^ static_cast<unsigned char>(byte)) * prime;
  state_.words = {static_cast<std::uint64_t>(state >> 64), static_cast<std::uint64_t>(state)};
  return *this;
}

Hasher& Hasher::field(std::string_view data) {
  return bytes(fmt::format("{}:", data.size())).bytes(data);
}

}  // namespace attnjit
