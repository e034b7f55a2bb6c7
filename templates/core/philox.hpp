// Philox2x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (SC11).
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

struct WordPair {
  u32 first, second;
};

ATTNJIT_INLINE constexpr WordPair philox(WordPair counter, u32 key) {
  ATTNJIT_UNROLL
  for (int round = 0; round < 10; ++round, key += 0x9e3779b9) {
    const u64 product = u64{0xd256d193} * counter.first;
    counter = {static_cast<u32>(product >> 32) ^ key ^ counter.second, static_cast<u32>(product)};
  }
  return counter;
}

}  // namespace attnjit::device
