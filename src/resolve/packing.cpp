#include "resolve/packing.hpp"

#include <algorithm>
#include <numeric>

#include "core/maths.hpp"

namespace attnjit {

using device::ceil_div;

void require_countable(std::string_view field, std::int64_t tiles) {
  constexpr std::int64_t max_tiles = 1 << 29;
  if (tiles <= max_tiles) return;
  fail(ErrorCode::unsupported, field, fmt::format("{} tiles large", tiles),
       fmt::format("split the batch into calls of at most {} tiles", max_tiles));
}

Tiles cut_tiles(const Call& call, int tile_rows, int max_q) {
  const int group = call.group();
  const auto tiles_per_group = [&](int heads) {
    return std::int64_t{ceil_div(group, heads)} * ceil_div(max_q, tile_rows / heads);
  };
  // A whole group reads K and V only once. It gives way where it leaves many rows empty.
  const int whole = std::min(group, tile_rows);
  const int even = std::gcd(group, tile_rows);
  int heads = 20 * tiles_per_group(even) < 19 * tiles_per_group(whole) ? even : whole;
  // A tile visits every block that any of its heads sees.
  const bool heads_differ =
      call.mask.cells.given() ? call.mask.cells.shape[head_axis] > 1 : call.masks_heads_apart();
  if (heads_differ && max_q >= 2 * tile_rows) heads = 1;

  const int queries = tile_rows / heads;

  const int packs = call.kv_heads() * ceil_div(group, heads);
  const int rows = call.q.shape[row_axis];
  const std::int64_t positions = call.batch.q_starts.empty()
                                     ? std::int64_t{call.batch.size} * ceil_div(rows, queries)
                                     : std::min(rows, rows / queries + call.batch.size + 1);
  return {{heads, queries, ceil_div(1 << 16, heads)}, packs, positions * packs, max_q};
}

}  // namespace attnjit
