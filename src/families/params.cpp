#include "families/params.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "attention/schedule/tiling.hpp"
#include "core/numbers.hpp"
#include "families/stored_ds.hpp"

namespace attnjit {
namespace {

/// The traits of a mask that can express every kind, key by key.
struct EveryMask {
  static constexpr bool causal = false, local = true, leading_keys = true, tree = true;
  static constexpr bool bidirectional_ranges = false;  // Only the device can read them.
  static constexpr int block_keys = 1;
};

template <class T>
T* pointer(const View& view) {
  return view.empty() ? nullptr : static_cast<T*>(view.data);
}

/// An empty bias or mask means that every score is hidden, but kernels read before they hide. So
/// it stands as one element of any memory.
device::TensorRef readable(const View& view, const Call& call) {
  device::TensorRef tensor = tensor_ref(view);
  if (view.empty()) {
    const View& any = call.mask.cells.empty() ? call.q : call.mask.cells;
    tensor.data = static_cast<char*>(any.data) - any.address() % sizeof(float);
  }
  return tensor;
}

int extent(const View& view, Axis axis) { return std::max(view.shape[axis], 1); }

device::SequenceParams pack_sequences(const Call& call) {
  const Batch& batch = call.batch;
  return {.batch = batch.size,
          .q_rows = call.q.shape[row_axis],
          .kv_rows = call.k.shape[row_axis],
          .offset = call.mask.offset.value_or(0),
          .prefix = call.mask.prefix,
          .kv_batch = call.k.shape[batch_axis],
          .kv_length_offset = batch.kv_length_offset,
          .bottom_right = !call.mask.offset,
          .takes_widened = false,
          .q_starts = pointer<int>(batch.q_starts),
          .kv_starts = pointer<int>(batch.kv_starts),
          .q_lengths = pointer<int>(batch.q_lengths),
          .kv_lengths = pointer<int>(batch.kv_lengths),
          .kv_batches = pointer<int>(batch.kv_batches),
          .kv_pads = pointer<int>(batch.kv_pads),
          .offsets = pointer<int>(call.mask.offsets),
          .prefixes = pointer<int>(call.mask.prefixes),
          .widened = nullptr,
          .fault = pointer<int>(call.fault)};
}

device::PageParams pack_pages(const Call& call) {
  if (call.spec.layout != Layout::paged) return {};
  const Batch& batch = call.batch;
  const bool compressed = !batch.page_starts.empty();
  const int size = call.k.shape[row_axis];
  // With an empty pool no page is valid, and no sequence has keys.
  const int width = call.k.empty() ? 0 : batch.page_table.shape[compressed ? 0 : 1];
  return {.table = pointer<int>(batch.page_table),
          .starts = pointer<int>(batch.page_starts),
          .last_lengths = pointer<int>(batch.last_page_lengths),
          .table_stride = static_cast<int>(batch.page_table.strides[0]),
          .table_width = width,
          .size = device::Divisor::of(size),
          .count = call.k.shape[batch_axis],
          .keys_per_copy = 0};
}

device::KeyListParams pack_list(const KeyList& list, const View& k, const View& v,
                                const View& k_scales, const View& v_scales) {
  const int slots = k.shape[batch_axis] * k.shape[row_axis];
  return {.k = tensor_ref(k),
          .v = tensor_ref(v),
          .k_scales = byte_tensor_ref(k_scales),
          .v_scales = byte_tensor_ref(v_scales),
          .indices = tensor_ref(list.indices),
          .counts = tensor_ref(list.counts),
          .width = list.indices.shape[column_axis],
          .slots = slots,
          .blocks = device::ceil_div(slots, list.block_size),
          .block_size = device::Divisor::of(list.block_size),
          .page_size = device::Divisor::of(extent(k, row_axis))};
}

device::KeyListsParams pack_lists(const Call& call) {
  if (!call.spec.key_indices) return {};
  const Listing& lists = call.lists;
  return {{pack_list(lists.first, call.k, call.v, call.k_scales, call.v_scales),
           pack_list(lists.extra, lists.extra_k, lists.extra_v, lists.extra_k_scales,
                     lists.extra_v_scales)},
          pointer<int>(lists.last_keys)};
}

device::MaskParams pack_mask(const Masking& mask) {
  return {.left = static_cast<device::u32>(mask.left),
          .right = static_cast<device::u32>(mask.right),
          .chunk = mask.chunk,
          .chunk_phase = mask.chunk > 0 ? mask.key_start % mask.chunk : 0,
          .sink_tokens = mask.sink_tokens,
          .by_position = mask.tree_positions.given(),
          .causal = mask.causal,
          .reach_stride = 0,
          .reaches = nullptr};
}

device::ElementMaskParams pack_elements(const Call& call) {
  const Masking& mask = call.mask;
  const device::TensorRef packed = readable(mask.packed, call);
  return {.bits = static_cast<const device::u8*>(readable(mask.bits, call).data),
          .bit_starts = pointer<int>(mask.bit_starts),
          .bit_bytes = mask.bits.shape[0],
          .booleans = readable(mask.booleans, call),
          .boolean_queries = extent(mask.booleans, row_axis),
          .boolean_keys = extent(mask.booleans, column_axis),
          .packed = packed,
          .last_packed_query = std::max(mask.packed.shape[row_axis] - 1, 0),
          .last_packed_word = std::max(mask.packed.shape[column_axis] - 1, 0),
          .packed_query_bytes = static_cast<int>(4 * packed.row_stride),
          .packed_word_bytes = static_cast<int>(4 * packed.column_stride)};
}

device::ModInput pack_mod_input(const ModInputType& type, const ModValue& value) {
  device::ModInput input{};
  if (type.rank > 0) {
    input.data = value.tensor.data;
  } else if (type.dtype == DType::fp32) {
    input.real = static_cast<float>(value.number);
  } else {
    input.whole = static_cast<int>(value.number);
  }
  for (int axis = 0; axis < type.rank; ++axis) {
    input.strides[axis] = value.tensor.strides[axis];
    input.last[axis] = value.tensor.shape[axis] - 1;
  }
  return input;
}

device::ScoreParams pack_score(const Call& call) {
  const Scoring& score = call.score;
  device::ScoreParams params{};
  params.sign = score.scale == 0 ? 0 : static_cast<float>(std::copysign(1, score.scale));
  double unit = score.scale == 0 ? 1 : std::abs(score.scale);
  if (call.spec.softcap)
    params.softcap_scale = static_cast<float>(std::exchange(unit, score.softcap) / score.softcap);
  if (call.spec.bias || call.spec.alibi || !call.spec.mods.score.empty())
    params.to_natural = static_cast<float>(std::exchange(unit, 1));
  params.scale_log2 = static_cast<float>(unit * std::numbers::log2e);

  params.bias = readable(score.bias, call);
  params.bias_queries = extent(score.bias, row_axis);
  params.bias_keys = extent(score.bias, column_axis);
  params.bias_pairs = word_bytes_of(score.bias, params.bias_keys) > element_bytes(score.bias.dtype);
  params.slopes = tensor_ref(score.slopes);
  params.first_head = score.alibi_first_head;
  params.slope_base = static_cast<int>(std::bit_floor(static_cast<unsigned>(score.alibi_heads)));
  params.sinks = pointer<void>(score.sinks);
  params.sink_format = format_of(score.sinks);
  return params;
}

device::DropoutParams pack_dropout(const Scoring& score) {
  return {pointer<device::u64>(score.dropout_seed),
          static_cast<device::u32>(std::lround(score.dropout_rate * (1 << 16))),
          static_cast<float>(1 / (1 - score.dropout_rate))};
}

device::DescaleParams pack_descales(const Call& call) {
  const auto pack = [&](const DescaleView& view, int heads) -> device::Descale {
    device::Descale descale = pack_descale(view, heads);
    // A batch of no sequences still has its padding.
    if (view.given()) descale.data = readable(view, call).data;
    return descale;
  };
  const auto& [q, k, v, out] = call.descales;
  return {pack(q, call.heads()), pack(k, call.kv_heads()), pack(v, call.kv_heads()),
          pack(out, call.heads())};
}

device::Region region_of(const View& view) {
  const auto [batches, rows, heads, columns] = view.shape;
  return {tensor_ref(view), batches, rows, heads, columns};
}

/// Whether a head's row may end inside a half of a cache line, where the next head's begins. Their
/// CTAs drift apart, so evicting that half early costs up to a sixth of a decode's time.
bool heads_share_half_lines(const View& view) {
  const std::int64_t bytes = view.strides[head_axis] * element_bytes(view.dtype);
  return view.shape[head_axis] > 1 && view.strides[head_axis] < view.strides[row_axis] &&
         bytes % (cache_line_bytes / 2) != 0;
}

device::BackwardParams pack_backward(const BackwardCall& call, const Pass& pass) {
  const Call& forward = call.forward;
  const auto moves_whole = [](const View* view) { return moves_in_pieces(*view); };
  device::BackwardParams params{.forward = pack_params(forward, pass.tiles, pass.traits.block_keys),
                                .d_out = tensor_ref(call.d_out),
                                .d_lse = tensor_ref(call.d_lse),
                                .d_q = region_of(call.d_q),
                                .d_k = region_of(call.d_k),
                                .d_v = region_of(call.d_v),
                                .d_bias = region_of(call.d_bias),
                                .d_sinks = static_cast<float*>(call.d_sinks.data),
                                .scale = static_cast<float>(forward.score.scale),
                                .workspace = {},
                                .clears_d_q = false,
                                .clears_d_kv = clears_d_kv(call),
                                .aligned = std::ranges::all_of(call.matrices(), moves_whole),
                                .deterministic = call.deterministic,
                                .split = {},
                                .round = whole_round(forward, pass.rounds),
                                .d_mod_inputs = {}};
  for (std::size_t i = 0; i < call.d_mod_inputs.size(); ++i) {
    const View& gradient = call.d_mod_inputs[i];
    params.d_mod_inputs[i] = {static_cast<float*>(gradient.data),
                              static_cast<device::u32>(gradient.end_byte / sizeof(float))};
  }
  return params;
}

}  // namespace

device::TensorRef tensor_ref(const View& view) {
  return {pointer<void>(view), view.strides[batch_axis], view.strides[row_axis],
          view.strides[head_axis], view.strides[column_axis]};
}

device::TensorRef byte_tensor_ref(View view) {
  for (std::int64_t& stride : view.strides) stride *= element_bytes(view.dtype);
  return tensor_ref(view);
}

device::AnyTensorRef any_tensor_ref(const View& view) {
  return {tensor_ref(view), format_of(view)};
}

device::Format format_of(const View& view) {
  static_assert(ATTNJIT_INT64 == static_cast<int>(device::Format::int64));
  static_assert(ATTNJIT_INT8 == static_cast<int>(device::Format::int8));
  static_assert(ATTNJIT_FP8_E5M2_FNUZ == static_cast<int>(device::Format::fp8_e5m2_fnuz));
  return static_cast<device::Format>(view.dtype);
}

float largest_code_of(DType quantised) {
  if (quantised == DType::int8) return device::largest_code<device::int8>;
  if (quantised == DType::fp8_e4m3_fnuz) return device::largest_code<device::fp8_e4m3_fnuz>;
  return quantised == DType::fp8_e4m3 ? device::largest_code<device::fp8_e4m3>
                                      : device::largest_code<device::fp8_e5m2>;
}

bool moves_in_pieces(const View& view) {
  return has_aligned_rows(view) && view.shape[column_axis] % piece_elements == 0;
}

int word_bytes_of(const View& view, int columns) {
  const int element = element_bytes(view.dtype);
  if (view.strides[column_axis] != 1) return element;
  const unsigned row_bytes = static_cast<unsigned>(columns) * element;  // Only its low bits count.
  std::uint64_t bits = 16U | view.address() | row_bytes;
  for (const Axis axis : {batch_axis, row_axis, head_axis})
    bits |= static_cast<std::uint64_t>(view.strides[axis] * element);
  return 1 << std::countr_zero(bits);
}

View workspace_view(char* data, DType dtype, const std::array<int, View::max_rank>& shape) {
  const Tensor tensor(data, dtype, {shape[0], shape[1], shape[2], shape[3]});
  return View::checked("workspace", tensor.to_c(), View::max_rank, "");
}

device::Descale pack_descale(const DescaleView& view, int heads) {
  if (!view.given()) return {{}, {}, {View::max_extent, 0, 0}, 1, view.value != 0 ? view.value : 1};
  return {tensor_ref(view), device::Divisor::of(std::max(heads / extent(view, head_axis), 1)),
          device::Divisor::of(view.block_rows), extent(view, row_axis), 1};
}

device::BlockMaskParams pack_block_mask(const Call& call, const View& cells, int queries,
                                        int keys) {
  return {.cells = readable(cells, call),
          .batches = extent(cells, batch_axis),
          .heads = extent(cells, head_axis),
          .rows = extent(cells, row_axis),
          .columns = extent(cells, column_axis),
          .queries = device::Divisor::of(queries),
          .keys = device::Divisor::of(keys),
          .distinct_heads = call.masks_heads_apart() ? call.heads() : 1,
          .derived = !call.mask.cells.given(),
          .bits = nullptr};
}

device::ForwardParams pack_params(const Call& call, const Tiles& tiles, int block_keys) {
  const Masking& mask = call.mask;
  device::ForwardParams params{
      .q = tensor_ref(call.q),
      .k = tensor_ref(call.k),
      .v = tensor_ref(call.v),
      .out = tensor_ref(call.out),
      .lse = tensor_ref(call.lse),
      .heads = device::Divisor::of(std::max(call.heads(), 1)),
      .group = call.group(),
      .head_packs = 0,
      .packing = {},
      .tile_queries = {},
      .packs_per_kv_head = {},
      .min_q_rows = 0,
      .max_q_rows = View::max_extent,
      .reads_kv_once = false,
      .has_sm_margin = call.sm_margin > 0,
      .sequences = pack_sequences(call),
      .pages = pack_pages(call),
      .mask = pack_mask(mask),
      .score = pack_score(call),
      .schedule = {},
      .tree = {tensor_ref(mask.tree), tensor_ref(mask.tree_positions),
               mask.tree.shape[column_axis]},
      .elements = pack_elements(call),
      .block_mask = {},
      .dump = {tensor_ref(call.scores), tensor_ref(call.probabilities),
               std::max(call.scores.shape[column_axis], call.probabilities.shape[column_axis])},
      .mod_inputs = {},
      .descales = pack_descales(call),
      .dropout = pack_dropout(call.score),
      .trace = call.trace,
      .max_scores = static_cast<float*>(call.max_scores.data),
      .scales = {},
      .key_lists = pack_lists(call)};
  if (call.spec.has_scaled_rows()) {
    const auto is_aligned = [](const View& view) {
      return has_aligned_rows(view) && view.shape[column_axis] % 16 == 0 &&
             std::ranges::min(view.strides) >= 0;
    };
    params.scales = {byte_tensor_ref(call.k_scales), byte_tensor_ref(call.v_scales),
                     is_aligned(call.k) && is_aligned(call.v) && is_aligned(call.lists.extra_k) &&
                         is_aligned(call.lists.extra_v)};
  }
  pack_tiles(params, call, tiles, block_keys);
  if (mask.cells.given())
    params.block_mask = pack_block_mask(call, mask.cells, mask.cell_queries, mask.cell_keys);
  for (std::size_t i = 0; i < call.mod_values.size(); ++i)
    params.mod_inputs[i] = pack_mod_input(call.spec.mods.inputs[i], call.mod_values[i]);
  return params;
}

void pack_tiles(device::ForwardParams& params, const Call& call, const Tiles& tiles,
                int block_keys) {
  params.head_packs = tiles.head_packs;
  params.packing = tiles.packing;
  params.tile_queries = device::Divisor::of(std::max(tiles.packing.queries, 1));
  const int groups = call.kv_heads() / tiles.kv_heads;
  params.group = call.group() * tiles.kv_heads;
  params.packs_per_kv_head = device::Divisor::of(std::max(tiles.head_packs / groups, 1));
  params.reads_kv_once = tiles.head_packs == groups && tiles.max_q <= tiles.packing.queries &&
                         !heads_share_half_lines(call.k);
  if (call.spec.layout == Layout::paged)
    params.pages.keys_per_copy = std::gcd(params.pages.size.value, block_keys);
}

device::BlockList list_dense_keys(const Call& call) {
  const int queries = call.q.shape[row_axis];
  const int keys = call.batch.kv_capacity;
  const device::MaskParams mask = pack_mask(call.mask);
  const device::Sequence sequence{0,
                                  {},
                                  {},
                                  queries,
                                  queries,
                                  keys,
                                  call.mask.offset.value_or(keys - queries),
                                  std::min(call.mask.prefix, keys)};
  return device::Mask<EveryMask>(mask, sequence).blocks(0, queries - 1);
}

Arguments pack_arguments(const Job& job, const Pass& main) {
  const Call& call = job.call;
  if (job.backward != nullptr) return {call.q, call.q_rope, pack_backward(*job.backward, main)};
  Arguments arguments{call.q, call.q_rope, {}};
  arguments.params.forward = pack_params(call);
  return arguments;
}

}  // namespace attnjit
