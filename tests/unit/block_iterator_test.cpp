// The blocks over a block mask, and the divisions that it rests on, compiled for the host.
#include "attention/block_iterator.hpp"

#include <random>

#include "attention/schedule/tiling.hpp"
#include "families/params.hpp"
#include "support/catch.hpp"
#include "support/host_traits.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {

TEST_CASE("a Divisor is exact up to the largest int") {
  std::mt19937 random(8);
  for (int trial = 0; trial < 20000; ++trial) {
    const int by = 1 + static_cast<int>(random() % (1U << random() % 31));
    const int top = std::numeric_limits<int>::max();
    for (const int x :
         {0, by - 1, by, top, top / by * by, top / by * by - 1, static_cast<int>(random() / 2)}) {
      if (device::Divisor::of(by).quotient(x) != x / by) FAIL(x << " / " << by);
    }
  }
  CHECK(device::Divisor::of(7).remainder(23) == 2);
}

TEST_CASE("a tile visits exactly the blocks in which a cell shows one of its rows a key") {
  using Traits = HostTraits<MaskKind::none, 8, 4, false, true>;
  std::mt19937 random(9);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 2000; ++trial) {
    const Sizes sizes{1, up_to(20), up_to(40), 2, 1, 8};
    const int queries = up_to(9);
    const int keys = up_to(9);
    const harness::Shape shape{1, up_to(2), (sizes.q_len + queries - 1) / queries,
                               (sizes.kv_len + keys - 1) / keys};
    std::vector<std::uint8_t> cells(harness::element_count(shape));
    for (std::uint8_t& cell : cells) cell = std::max(up_to(8) - 6, 0);
    ForwardArgs args = args_for(sizes);
    args.mask.blocks = {{cells.data(), DType::uint8, shape}, queries, keys};
    const Call call = call_of(args);
    const device::ForwardParams params = pack_params(call, cut_tiles(call, 8), 4);
    const device::Tiling<Traits> tiling(params);
    const device::Tile tile =
        tiling.tile(device::Sequences<Traits>(params)[0], up_to(params.head_packs) - 1,
                    up_to(tiling.m_blocks(params.sequences.q_rows)) - 1);

    std::vector<std::pair<int, int>> expected;
    for (int block = tile.blocks.last; block >= 0; --block) {
      int kinds = 0;
      for (int i = 0; i < 8 * 4; ++i) {
        const device::Row row(tile, params.packing, i / 4);
        const int key = block * 4 + i % 4;
        if (!row.exists() || key >= sizes.kv_len) continue;
        kinds |= 1 << cells[(row.head() % shape[1] * shape[2] + row.query() / queries) * shape[3] +
                            key / keys];
      }
      if (kinds != device::Step::hidden) expected.emplace_back(block, kinds);
    }
    if (expected.empty()) expected.emplace_back(tile.blocks.last, device::Step::hidden);

    device::BlockIterator<Traits, LaneAlone> blocks(params, tile);
    std::vector<std::pair<int, int>> visited(blocks.count());
    for (auto& [block, kinds] : visited) {
      const device::Step step = blocks.next();
      block = step.block;
      kinds = step.cells;
    }
    REQUIRE(visited == expected);
  }
}

TEST_CASE("each group of a tile's rows is told the cells that it meets") {
  using Traits = HostTraits<MaskKind::none, 192, 64, false, true>;
  std::mt19937 random(10);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    const Sizes sizes{1, up_to(500), 64, up_to(7), 1, 8};
    const int queries = up_to(130);
    const harness::Shape shape{1, 1, (sizes.q_len + queries - 1) / queries, 1};
    std::vector<std::uint8_t> cells(harness::element_count(shape));
    for (std::uint8_t& cell : cells) cell = up_to(3) - 1;
    ForwardArgs args = args_for(sizes);
    args.mask.blocks = {{cells.data(), DType::uint8, shape}, queries, 64};
    const Call call = call_of(args);
    const device::ForwardParams params = pack_params(call, cut_tiles(call, 192), 64);
    const device::Tiling<Traits> tiling(params);
    const device::Tile tile = tiling.tile(device::Sequences<Traits>(params)[0], 0,
                                          up_to(tiling.m_blocks(params.sequences.q_rows)) - 1);
    int expected = 0;
    for (int i = 0; i < 192; ++i) {
      const device::Row row(tile, params.packing, i);
      if (row.exists()) expected |= 1 << cells[row.query() / queries] << i / 64 * 4;
    }
    REQUIRE(device::cells_met<Traits, 3>(params, tile, 0) == expected);
  }
}

}  // namespace attnjit::test
