#include "resolve/packing.hpp"

#include <algorithm>
#include <numeric>

#include "core/maths.hpp"

namespace attnjit {

using device::ceil_div;

Tiles cut_tiles(const Call& call, int tile_rows) {
  const int group = call.group();
  const auto tiles_per_group = [&](int heads) {
    return std::int64_t{ceil_div(group, heads)} * ceil_div(call.batch.max_q, tile_rows / heads);
  };
  // A whole group reads K and V only once. It gives way where it leaves many rows empty.
  const int whole = std::min(group, tile_rows);
  const int even = std::gcd(group, tile_rows);
  const int heads = 20 * tiles_per_group(even) < 19 * tiles_per_group(whole) ? even : whole;
  const int queries = tile_rows / heads;

  const int packs = call.kv_heads() * ceil_div(group, heads);
  const int rows = call.q.shape[row_axis];
  const std::int64_t positions = call.batch.q_starts.empty()
                                     ? std::int64_t{call.batch.size} * ceil_div(rows, queries)
                                     : std::min(rows, rows / queries + call.batch.size + 1);
  return {{heads, queries, ceil_div(1 << 16, heads)}, packs, positions * packs};
}

}  // namespace attnjit
