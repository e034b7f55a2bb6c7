#include "resolve/shapes.hpp"

#include <cmath>

#include "resolve/hopper/rules.hpp"

namespace attnjit {
namespace {

int most_decode_queries(const Call& call) { return std::max(device::slot_rows / call.group(), 4); }

/// The split schedule counts blocks in 32 bits. The warp family's tiles and blocks can be smaller.
bool has_countable_blocks(const Call& call, Family family, std::int64_t tiles) {
  return tiles <=
         View::max_extent / (family == Family::warp ? 16 : 1) / (call.batch.kv_capacity / 32 + 2);
}

/// Decode, or any call with long keys and too few tiles to fill half a GPU.
bool suits_split(const Call& call, Family family) {
  const Batch& batch = call.batch;
  const std::int64_t tiles = cut_tiles(call, device::slot_rows).count;
  if (!has_countable_blocks(call, family, tiles)) return false;
  if (batch.max_q <= most_decode_queries(call)) return true;
  return tiles <= 128 && batch.max_k >= 2048 && batch.max_k / 8 >= batch.max_q;
}

/// A tile of 192 rows takes about 1.35 times as long as one of 128. Neither padding nor an idle
/// part of the GPU may eat that gain.
bool suits_tall_tiles(const Call& call) {
  const std::int64_t rows = std::int64_t{call.batch.max_q} * call.group();
  const auto padded = [&](std::int64_t tile) { return (rows + tile - 1) / tile * tile; };
  if (5 * padded(192) > 6 * padded(128)) return false;

  constexpr int multiprocessors = 132;
  // Unequal tiles even out, but the dearest takes twice the mean.
  const bool unequal =
      call.spec.mask == MaskKind::causal && call.batch.max_k / 2 < call.batch.max_q;
  const auto rounds = [&](int tile_rows) {
    const double exact = static_cast<double>(cut_tiles(call, tile_rows).count) / multiprocessors;
    return unequal ? std::max(exact, 2.0) : std::ceil(exact);
  };
  return rounds(192) > 4 || 1.35 * rounds(192) < rounds(128);
}

}  // namespace

ShapeClass classify(const Call& call, Family family) {
  // One plan and no split, so that a row's sums never depend on the rest of the batch.
  if (call.batch_invariant) return ShapeClass::plain;
  const std::int64_t rows = std::int64_t{call.batch.max_q} * call.group();
  if (suits_split(call, family)) return rows <= slim_rows ? ShapeClass::slim : ShapeClass::split;

  const Masking& mask = call.mask;
  constexpr int narrow_keys = 256;
  const bool narrow_window =
      mask.left >= 0 && mask.right >= 0 && mask.left <= narrow_keys - mask.right;
  if (narrow_window || (mask.chunk > 0 && mask.chunk <= narrow_keys)) return ShapeClass::narrow;

  if (family == Family::warp) return ShapeClass::plain;
  if (hopper::has_fp8_weights(call.spec))
    return call.batch.max_k >= 1024 ? ShapeClass::large : ShapeClass::plain;
  return suits_tall_tiles(call) ? ShapeClass::large : ShapeClass::plain;
}

std::optional<int> separate_decodes(const Call& call, Family family) {
  // With shorter keys, an unsplit decode holds the call up by less than two more launches cost.
  constexpr int long_keys = 8192;
  const Batch& batch = call.batch;
  const bool may_mix = batch.q_starts.given() && batch.size > 1 && batch.max_k > batch.max_q;
  if (call.batch_invariant || !may_mix || batch.max_k < long_keys) return std::nullopt;
  const int queries = most_decode_queries(call);
  const Tiles tiles = cut_tiles(call, device::slot_rows, queries);
  const std::int64_t each = std::int64_t{tiles.packs} * ((queries - 1) / tiles.packing.queries + 1);
  if (!has_countable_blocks(call, family, std::min(each, View::max_extent) * (batch.size + 1)))
    return std::nullopt;
  return queries;
}

}  // namespace attnjit
