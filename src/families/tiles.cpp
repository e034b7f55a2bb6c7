#include "families/tiles.hpp"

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

Tiles cut_tiles(const Call& call, int tile_rows, int max_q, int kv_heads) {
  const int group = kv_heads * call.group();
  const auto tiles_per_group = [&](int heads) {
    return std::int64_t{ceil_div(group, heads)} * ceil_div(max_q, tile_rows / heads);
  };
  // A tile that holds a whole GQA group reads K and V only once. Fewer heads are packed where that
  // would leave many rows empty.
  const int whole = std::min(group, tile_rows);
  const int even = std::gcd(group, tile_rows);
  int heads = 20 * tiles_per_group(even) < 19 * tiles_per_group(whole) ? even : whole;
  // A tile visits every block that any of its heads sees.
  const bool heads_differ =
      call.mask.cells.given() ? call.mask.cells.shape[head_axis] > 1 : call.masks_heads_apart();
  // Under dropout, the neighbouring queries of one head share their draws.
  if ((heads_differ && max_q >= 2 * tile_rows) || (call.spec.dropout && max_q >= tile_rows))
    heads = 1;

  const int queries = tile_rows / heads;

  const int head_packs = call.kv_heads() / kv_heads * ceil_div(group, heads);
  const int rows = call.q.shape[row_axis];
  const std::int64_t m_blocks = call.batch.q_starts.empty()
                                    ? std::int64_t{call.batch.size} * ceil_div(rows, queries)
                                    : std::min(rows, rows / queries + call.batch.size + 1);
  return {{heads, queries, ceil_div(1 << 16, heads)},
          head_packs,
          m_blocks * head_packs,
          max_q,
          kv_heads};
}

Tiles cut_backward_tiles(const Call& call, int tile_rows) {
  const std::int64_t rows = call.q.shape[row_axis];
  const std::int64_t m_blocks = call.batch.q_starts.given()
                                    ? rows / tile_rows + call.batch.size + 1
                                    : call.batch.size * ((rows + tile_rows - 1) / tile_rows);
  return {{1, tile_rows, 1 << 16}, call.heads(), m_blocks * call.heads(), call.batch.max_q};
}

std::int64_t count_key_tiles(const Call& call, int block_keys) {
  const std::int64_t rows = call.k.shape[row_axis];
  return call.kv_heads() * (call.batch.kv_starts.given()
                                ? rows / block_keys + call.batch.size
                                : call.batch.size * ((rows + block_keys - 1) / block_keys));
}

}  // namespace attnjit
