// Which calls the hopper family takes, and the classes of shape that it sorts them into.
#include "families/hopper/family.hpp"

#include <cmath>

#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/hopper/budget.hpp"
#include "families/hopper/transpose_v.hpp"
#include "families/limits.hpp"

namespace attnjit::hopper {
namespace {

constexpr int sms = 132;

/// How many times the GPU fills with tiles of this many rows.
double count_waves(const Call& call, int tile_rows) {
  const double exact = static_cast<double>(cut_tiles(call, tile_rows).count) / sms;
  // Unequal tiles even out, but the dearest takes twice the mean.
  return has_growing_tiles(call) ? std::max(exact, 2.0) : std::ceil(exact);
}

/// A tile of 192 rows takes about 1.35 times as long as one of 128. Neither padding nor an idle
/// part of the GPU may eat that gain.
bool suits_three_warpgroups(const Call& call) {
  const std::int64_t rows = std::int64_t{call.batch.max_q} * call.group();
  const auto padded = [&](std::int64_t tile) { return (rows + tile - 1) / tile * tile; };
  if (5 * padded(192) > 6 * padded(128)) return false;
  return count_waves(call, 192) > 4 || 1.35 * count_waves(call, 192) < count_waves(call, 128);
}

/// Three warpgroups straddle the cells of a given block mask. That costs little where element masks
/// draw its outline, since neighbouring rows of cells are then alike. Blocks that were chosen row
/// by row are loaded for one or two warpgroups alone, which only narrow heads can afford.
bool suits_straddled_cells(const Call& call) {
  const Spec& spec = call.spec;
  return !spec.block_mask || std::max(spec.head_dim, spec.v_head_dim) <= 64;
}

/// Up to head dim 64, tiles of 192 and of 256 rows take 1.2 and 1.66 times as long as those of 128.
/// On short keys the tallest do better, since they hide the start of a tile.
std::optional<ShapeClass> class_of_four_warpgroups(const Call& call) {
  const double tile_time = call.batch.max_k <= 2048 ? 1.58 : 1.66;
  constexpr double merge_keys = 1024;  // A split costs each part as much as these.
  const double others = std::min(count_waves(call, 128), 1.2 * count_waves(call, 192));
  // Their blocks have 64 keys, and the others' 128, so they may compute less padding.
  const int blocks = std::max(device::ceil_div(call.batch.max_k, 64), 1);
  const double share_of_keys = static_cast<double>(blocks) / device::round_up(blocks, 2);
  if (share_of_keys * tile_time * count_waves(call, 256) < others) return ShapeClass::tall;
  const std::int64_t parts = sms / std::max<std::int64_t>(cut_tiles(call, 256).count, 1);
  if (parts > 1 && call.batch.max_k >= 2 * call.batch.max_q &&
      tile_time * (1.0 / static_cast<double>(parts) + merge_keys / call.batch.max_k) < others)
    return ShapeClass::tall_split;
  return std::nullopt;
}

bool suits_paired_heads(const Call& call) {
  const auto lie_side_by_side = [](const View& view) {
    return view.strides[head_axis] == view.shape[column_axis];
  };
  return call.kv_heads() % 2 == 0 && 2 * call.batch.max_q * call.group() <= few_rows &&
         lie_side_by_side(call.k) && lie_side_by_side(call.v);
}

/// A bias that is the same for all keys has a last stride of 0.
bool suits_tma(const View& bias) {
  return !bias.empty() && has_aligned_rows(bias) && std::ranges::min(bias.strides) >= 0;
}

/// A scan has a bit for each of 32 blocks, of at least 64 keys. At that length it ties with a block
/// mask, whose counter evens out the tiles.
bool suits_key_scan(const Call& call) {
  constexpr int most_keys = 32 * 64;
  const View& mask = call.mask.booleans;
  return !mask.varies_along(row_axis) && !mask.varies_along(head_axis) &&
         !call.mask.cells.given() && call.k.shape[row_axis] <= most_keys;
}

ShapeClass class_of_key_scan(const Call& call) {
  const Spec unmasked = without_bool_mask(call.spec);
  if (fits_four_warpgroups(unmasked, Demands::of(unmasked)) &&
      class_of_four_warpgroups(call) == ShapeClass::tall)
    return ShapeClass::scanned_tall;
  return suits_three_warpgroups(call) ? ShapeClass::scanned_large : ShapeClass::scanned;
}

}  // namespace

const KernelFamily& family() {
  static constexpr HopperFamily instance;
  return instance;
}

std::optional<Error> HopperFamily::obstacle(const Spec& spec, Target model) const {
  if (!model.is_hopper()) return family_needs(id(), "the target", model.name(), "sm_90a");
  if (spec.dtype == DType::fp32) return family_needs(id(), "dtype", "fp32", "16 or 8 bits");
  if (auto found = matrix_unit_obstacle(id(), spec, 256)) return found;
  // The second warpgroup of a wide head would get no columns.
  if (spec.v_head_dim <= 64 && Demands::of(spec).wide_head)
    return family_needs(id(), "v_head_dim", spec.v_head_dim,
                        "more than 64 beside a head_dim above 256");
  return std::nullopt;
}

std::optional<Error> HopperFamily::obstacle(const View& matrix) const {
  return alignment_obstacle(id(), matrix);
}

Spec HopperFamily::padded(const Spec& spec) const {
  Spec wide = spec;
  if (Demands::of(spec).wide_head && !spec.has_scaled_rows())
    wide.v_head_dim = std::max(spec.v_head_dim, 65);
  return with_whole_pieces(std::move(wide));
}

bool HopperFamily::multiplies_v_in_fp8(const Spec& spec) const {
  return has_fp8_p(spec, Demands::of(spec));
}

bool HopperFamily::stages_bias(const Spec& spec) const { return can_stage_bias(spec); }

/// `large` means tiles of 192 rows or, where P is FP8, blocks of 256 keys.
ShapeClass HopperFamily::classify(const Call& call) const {
  ShapeClass shape = classify_shape(call);
  const Demands demands = Demands::of(call.spec);
  // Each warpgroup has only 64 rows, so cells that are small but wide need no smaller blocks.
  if (shape == ShapeClass::narrow && !demands.windowed && call.mask.cell_keys >= 128)
    shape = ShapeClass::plain;
  if (shape == ShapeClass::few_rows && can_pair_heads(call.spec, demands) &&
      suits_paired_heads(call))
    return ShapeClass::paired_heads;
  if (shape == ShapeClass::split_kv && call.batch.max_q <= 2 * few_rows / call.group() &&
      call.has_values_in_keys() && suits_mla_loop(call.spec, demands))
    return ShapeClass::some_rows;
  if (shape != ShapeClass::plain) return shape;
  if (can_stage_bias(call.spec) && suits_tma(call.score.bias))
    return suits_three_warpgroups(call) ? ShapeClass::staged_large : ShapeClass::staged_bias;
  if (can_scan_keys(call.spec) && suits_key_scan(call)) return class_of_key_scan(call);
  if (can_transpose_first(call.spec, demands) && pays_to_transpose(call))
    return ShapeClass::transposed;
  if (fits_four_warpgroups(call.spec, demands)) {
    if (const auto tall = class_of_four_warpgroups(call)) return *tall;
  }
  const bool large = has_fp8_p(call.spec, demands)
                         ? call.batch.max_k >= 1024
                         : suits_three_warpgroups(call) && suits_straddled_cells(call);
  if (can_widen_first(call.spec, demands) && common::pays_to_widen(call))
    return large ? ShapeClass::widened_large : ShapeClass::widened;
  return large ? ShapeClass::large : ShapeClass::plain;
}

/// The loops for prefill keep up with the memory, except where they must widen K and V.
std::optional<ShapeClass> HopperFamily::separate_decodes(const Call& call) const {
  const bool has_faster_loop = is_quantised(call.spec.v_dtype()) && call.group() <= few_rows &&
                               !Demands::of(call.spec).wide_head;
  if (has_faster_loop && may_have_many_decodes(call)) return ShapeClass::few_rows;
  return std::nullopt;
}

/// A plan and a merge take 3 to 5 microseconds. Tiles of few keys cannot repay that by a split or
/// by a better order, and nor can a small prefill.
bool HopperFamily::skips_plan(const Call& call, const Pass& pass) const {
  if (!can_go_unplanned(pass.traits)) return false;
  const int keys = call.batch.max_k;
  const bool is_prompt = call.batch.max_q >= keys / 2;
  const std::int64_t keys_for_each_sm = keys * pass.tiles.count / sms;
  return keys <= 256 || (is_prompt && keys <= 1024 && keys_for_each_sm <= 1536);
}

}  // namespace attnjit::hopper
