// The sizes of the layer, and the server's limits. deploy.json names what of these is compiled in.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace server {

inline constexpr int heads = 8;
inline constexpr int kv_heads = 2;
inline constexpr int head_dim = 128;
inline constexpr int rotary_pairs = head_dim / 2;

inline constexpr int page_size = 16;
inline constexpr int pool_pages = 1024;
inline constexpr int max_length = 16384;  ///< The tokens of one sequence.
inline constexpr int max_pages = max_length / page_size;
inline constexpr int max_sequences = 8;  ///< The sequences of one step.
inline constexpr int max_tokens = 256;   ///< The tokens of one step.

struct Bf16 {
  std::uint16_t bits;

  static Bf16 nearest(double value) {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    return {static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  }

  double value() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// What a fused QKV projection writes for one token. attnjit reads each part where it lies.
struct Token {
  Bf16 q[heads][head_dim];
  Bf16 k[kv_heads][head_dim];
  Bf16 v[kv_heads][head_dim];
};

/// What attention gives for one token.
struct Attended {
  Bf16 out[heads][head_dim];
};

inline double rotary_angle(int position, int pair) {
  return position * std::pow(1e6, -static_cast<double>(pair) / rotary_pairs);
}

}  // namespace server
