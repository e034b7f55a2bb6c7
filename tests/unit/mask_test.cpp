// The kernels' mask, compiled for the host, against the reference's definition.
#include "attention/mask.hpp"

#include <random>
#include <set>

#include "harness/problem.hpp"
#include "support/catch.hpp"
#include "support/host_traits.hpp"

namespace attnjit::test {
namespace {

template <MaskKind Kind>
void check_mask(const Mask& given, int kv_len, int offset, int first) {
  using Traits = HostTraits<Kind, 3, 4>;
  const harness::SequenceMask definition{99, kv_len, offset, given.prefix, given};
  const device::MaskParams params{
      static_cast<device::u32>(given.window_left),
      static_cast<device::u32>(given.is_causal ? 0 : given.window_right),
      given.chunk,
      given.chunk > 0 ? given.key_start % given.chunk : 0,
      given.sink_tokens,
      false,
      false,
      0,
      nullptr};
  const device::Mask<Traits> mask(
      params, {0, {}, {}, 99, 99, kv_len, offset, std::min(given.prefix, kv_len)});
  const device::BlockList blocks = mask.blocks(first, first + 2);
  std::set<int> visited;
  for (int step = 0; step < blocks.count; ++step)
    visited.insert(device::block_at<Traits>(blocks, step));
  REQUIRE((std::ssize(visited) == blocks.count && blocks.count > 0 && *visited.begin() >= 0));
  REQUIRE(*visited.rbegin() * 4 < std::max(kv_len, 1));

  for (int block = 0; block < 9; ++block) {
    device::Fragment<OneLane<3, 4>> scores{};
    for (int r = 0; r < 3; ++r) mask.apply(scores, r, first + r, block);
    int seen = 0;
    bool agrees = true;
    for (int i = 0; i < 12; ++i) {
      const bool visible = definition.sees(first + i / 4, block * 4 + i % 4);
      agrees &= scores(i / 4, i % 4) == (visible ? 0 : -device::infinity);
      seen += visible ? 1 : 0;
    }
    // Only sink tokens outside a query's chunk, or a tile that sees nothing, cost a hidden block.
    const bool may_waste = blocks.count == 1 || (given.chunk > 0 && given.sink_tokens > 0);
    agrees &= seen > 0 ? visited.contains(block) : may_waste || !visited.contains(block);
    const bool unmasked = mask.unmasked_blocks(first, first + 2).contains(block);
    agrees &= Kind == MaskKind::prefix ? !unmasked || seen == 12 : unmasked == (seen == 12);
    CAPTURE(block, seen);
    REQUIRE(agrees);
  }
}

}  // namespace

TEST_CASE("blocks, the unmasked interior and the element test agree with each mask's definition") {
  std::mt19937 random(5);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const auto sometimes = [&](int none, int high) {
    return between(0, 1) == 0 ? none : between(none + 1, high);
  };
  for (int trial = 0; trial < 8000; ++trial) {
    const int kv_len = between(0, 33);
    const int offset = between(-12, 33);
    const int first = between(0, 9);
    CAPTURE(trial, kv_len, offset, first);
    check_mask<MaskKind::none>(Mask::none(), kv_len, offset, first);
    check_mask<MaskKind::causal>(Mask::causal(), kv_len, offset, first);
    Mask mask{.is_causal = between(0, 1) == 1,
              .window_left = sometimes(-1, 12),
              .window_right = sometimes(-1, 12),
              .chunk = sometimes(0, 13),
              .key_start = between(0, 40)};
    check_mask<MaskKind::window>(mask, kv_len, offset, first);
    mask.sink_tokens = sometimes(0, 10);
    mask.prefix = sometimes(0, 14);
    check_mask<MaskKind::prefix>(mask, kv_len, offset, first);
  }
}

TEST_CASE("the largest windows, chunks and offsets do not overflow") {
  constexpr int most = 1 << 30;
  for (const int offset : {1 - most, 0, most - 1}) {
    check_mask<MaskKind::causal>(Mask::causal(), 20, offset, 5);
    check_mask<MaskKind::window>(
        {.window_left = most, .window_right = most, .chunk = most, .key_start = most - 1}, 20,
        offset, 5);
    check_mask<MaskKind::window>(Mask::window(-1, most), 20, offset, 5);
  }
}

}  // namespace attnjit::test
