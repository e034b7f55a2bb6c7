#include "runtime/params.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace attnjit {
namespace {

template <class T>
T* pointer(const View& view) {
  return view.empty() ? nullptr : static_cast<T*>(view.data);
}

device::SequenceParams pack_sequences(const Call& call) {
  const Batch& batch = call.batch;
  return {.batch = batch.size,
          .q_rows = call.q.shape[row_axis],
          .kv_rows = call.k.shape[row_axis],
          .offset = call.mask.offset.value_or(0),
          .prefix = call.mask.prefix,
          .bottom_right = !call.mask.offset,
          .q_starts = pointer<int>(batch.q_starts),
          .kv_starts = pointer<int>(batch.kv_starts),
          .q_lengths = pointer<int>(batch.q_lengths),
          .kv_lengths = pointer<int>(batch.kv_lengths),
          .offsets = pointer<int>(call.mask.offsets),
          .prefixes = pointer<int>(call.mask.prefixes),
          .fault = pointer<int>(call.fault)};
}

device::PageParams pack_pages(const Call& call, int block_keys) {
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
          .size = size,
          .count = call.k.shape[batch_axis],
          .piece = std::gcd(size, block_keys)};
}

device::MaskParams pack_mask(const Masking& mask) {
  return {.left = static_cast<device::u32>(mask.left),
          .right = static_cast<device::u32>(mask.right),
          .chunk = mask.chunk,
          .chunk_phase = mask.chunk > 0 ? mask.key_start % mask.chunk : 0,
          .sink_tokens = mask.sink_tokens};
}

device::ScoreParams pack_score(const Call& call) {
  const Scoring& score = call.score;
  device::ScoreParams params{};
  params.sign = score.scale == 0 ? 0 : static_cast<float>(std::copysign(1, score.scale));
  double unit = score.scale == 0 ? 1 : std::abs(score.scale);
  if (call.spec.softcap)
    params.before_cap = static_cast<float>(std::exchange(unit, score.softcap) / score.softcap);
  if (call.spec.bias || call.spec.alibi)
    params.before_add = static_cast<float>(std::exchange(unit, 1));
  params.to_log2 = static_cast<float>(unit * std::numbers::log2e);

  params.bias = tensor_ref(score.bias);
  // An empty bias means that every score is masked, but kernels read it before they mask.
  if (score.bias.empty())
    params.bias.data = static_cast<char*>(call.q.data) - call.q.address() % sizeof(float);
  params.bias_queries = std::max(score.bias.shape[row_axis], 1);
  params.bias_keys = std::max(score.bias.shape[column_axis], 1);
  params.slopes = tensor_ref(score.slopes);
  params.first_head = score.alibi_first_head;
  params.slope_base = static_cast<int>(std::bit_floor(static_cast<unsigned>(score.alibi_heads)));
  params.sinks = pointer<float>(score.sinks);
  return params;
}

}  // namespace

device::TensorRef tensor_ref(const View& view) {
  return {pointer<void>(view), view.strides[batch_axis], view.strides[row_axis],
          view.strides[head_axis], view.strides[column_axis]};
}

device::ForwardParams pack_params(const Call& call, const Resolution& resolution) {
  return {.q = tensor_ref(call.q),
          .k = tensor_ref(call.k),
          .v = tensor_ref(call.v),
          .out = tensor_ref(call.out),
          .lse = tensor_ref(call.lse),
          .group = call.group(),
          .packs = resolution.tiles.packs,
          .packing = resolution.tiles.packing,
          .sequences = pack_sequences(call),
          .pages = pack_pages(call, resolution.traits.block_keys),
          .mask = pack_mask(call.mask),
          .score = pack_score(call),
          .workspace = {}};
}

}  // namespace attnjit
