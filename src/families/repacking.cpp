#include "families/repacking.hpp"

#include "abi/quantize.hpp"
#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/params.hpp"
#include "families/split_sums.hpp"

namespace attnjit {
namespace {

/// A cache of this size takes less time to copy than simt takes over a few blocks of keys.
constexpr std::int64_t small_cache_bytes = 32 << 20;

/// So does one of up to this many times the size of Q, against simt's time over the queries.
constexpr int cache_bytes_per_q_byte = 4;

/// And so does one with this much for each key of `max_k`, unless the longest sequence has under a
/// tenth of those. That goes only up to a size, since the copy needs as much memory again.
constexpr std::int64_t cache_bytes_per_key = 128 << 10;
constexpr std::int64_t large_cache_bytes = 512 << 20;

/// A larger bias is left where it lies, since its copy might be what fills the GPU's memory.
constexpr std::int64_t large_bias_bytes = 256 << 20;

/// A contiguous tensor with no address yet. With `keeps_repeats`, an axis of stride 0 keeps that.
View contiguous_like(const View& given, DType dtype, int columns, bool keeps_repeats) {
  auto shape = given.shape;
  shape[column_axis] = columns;
  auto stored = shape;
  for (const Axis axis : {batch_axis, row_axis, head_axis}) {
    if (keeps_repeats && !given.empty() && given.strides[axis] == 0) stored[axis] = 1;
  }
  View copy = workspace_view(nullptr, dtype, stored);
  copy.shape = shape;
  return copy;
}

/// Its rows start at whole sectors of the L2 cache. Wider padding gains only about 1%.
View with_aligned_rows(const View& bias) {
  constexpr int sector_bytes = 32;
  const int keys = bias.shape[column_axis];
  View copy = contiguous_like(
      bias, bias.dtype, device::round_up(keys, sector_bytes / element_bytes(bias.dtype)), true);
  copy.shape[column_axis] = keys;
  return copy;
}

/// Whether the host can tell that the batch has a use for every row of K and V.
bool reads_all_keys(const Call& call) {
  const Batch& batch = call.batch;
  return call.spec.layout != Layout::paged && !batch.kv_lengths.given() &&
         call.total_keys() <= std::int64_t{batch.size} * batch.max_k;
}

/// On an H200, shared memory saves each score about a picosecond, or three and a half if the bias's
/// keys are not neighbours. The copy takes about one for each byte.
bool pays_to_align_bias(const Call& call) {
  constexpr double launch_picoseconds = 2e6;
  const View& bias = call.score.bias;
  // Only the device knows how little of the bias a block mask leaves.
  if (has_aligned_rows(bias) || bias.shape[column_axis] == 1 || call.mask.cells.given())
    return false;
  double bytes = element_bytes(bias.dtype) * static_cast<double>(bias.shape[column_axis]);
  for (const Axis axis : {batch_axis, row_axis, head_axis})
    bytes *= bias.strides[axis] == 0 ? 1 : bias.shape[axis];
  const auto keys = std::min(call.total_keys(), std::int64_t{call.batch.size} * call.batch.max_k);
  const double scores =
      static_cast<double>(keys) * call.heads() * static_cast<double>(mean_queries_met(call, 128));
  const double saved = scores * (bias.strides[column_axis] == 1 ? 1 : 3.5);
  return bytes <= large_bias_bytes && saved > launch_picoseconds + bytes;
}

}  // namespace

Repacking::Repacking(const Call& call, const BackwardCall* backward, const KernelFamily& family,
                     const Spec& padded, bool leaves_keys)
    : given_workspace_bytes_(call.workspace.end_byte) {
  if (backward != nullptr) call_ = *backward;
  Call& forward = call_.forward = call;
  const int qk = padded.head_dim;
  const int pv = padded.v_head_dim;
  const std::array columns{qk, qk, pv, pv, pv, qk, qk, pv};
  const std::array dtypes{padded.dtype, padded.k_dtype(), padded.v_dtype()};
  for (std::size_t i = 0; i < columns.size(); ++i) {
    View& view = *views().at(i);
    const bool holds_keys = &view == &forward.k || &view == &forward.v;
    if (holds_keys && (leaves_keys || call.spec.has_scaled_rows())) continue;
    const DType dtype = i < dtypes.size() ? dtypes.at(i) : view.dtype;
    const bool keeps_dtype = dtype == view.dtype;
    if (!view.given() ||
        (keeps_dtype && view.shape[column_axis] == columns.at(i) && !family.obstacle(view)))
      continue;
    // Sequences that share their keys may differ in length, and so in their codes.
    view = contiguous_like(view, dtype, columns.at(i), holds_keys && keeps_dtype);
    reserve(view);
    if (holds_keys) kv_bytes_ += view.end_byte;
  }
  forward.spec = padded;
  forward.q_rope = {};
  if (call.spec.quantize) add_descales();
  settle();
}

void Repacking::align_bias() {
  View& bias = call_.forward.score.bias;
  reserve(bias = with_aligned_rows(bias));
  settle();
}

void Repacking::settle() {
  if (given_workspace_bytes_ > 0) {
    // An empty workspace would stand for none, and so for room without end.
    call_.forward.workspace.end_byte =
        std::max<std::int64_t>(given_workspace_bytes_ - static_cast<std::int64_t>(bytes()), 1);
  }
  alignas(cache_line_bytes) static char nowhere;
  place(&nowhere);
}

std::array<View*, Repacking::view_count> Repacking::views() {
  Call& forward = call_.forward;
  Descaling& descales = forward.descales;
  return {&forward.q,         &forward.k,  &forward.v,  &forward.out,
          &call_.d_out,       &call_.d_q,  &call_.d_k,  &call_.d_v,
          &descales.q,        &descales.k, &descales.v, &forward.measurements,
          &forward.score.bias};
}

void Repacking::reserve(const View& view) {
  const auto all = views();
  offsets_.at(std::ranges::find(all, &view) - all.begin()) = bytes_;
  bytes_ += (view.end_byte + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
}

void Repacking::add_descales() {
  Call& call = call_.forward;
  const auto add = [&](DescaleView& descale, const View& codes, int rows, bool has_blocks) {
    const int block_rows = has_blocks ? device::quantize_block_rows : View::max_extent;
    const int blocks = (std::max(rows, 1) - 1) / block_rows + 1;
    descale = {
        workspace_view(nullptr, DType::fp32, {call.batch.size, blocks, codes.shape[head_axis], 1}),
        block_rows};
    reserve(descale);
  };
  add(call.descales.q, call.q, call.batch.max_q, call.spec.block_descales);
  add(call.descales.k, call.k, call.batch.max_k, call.spec.block_descales);
  if (is_quantised(call.v.dtype)) add(call.descales.v, call.v, call.batch.max_k, false);
  reserve(call.measurements = common::measurements_to_quantize(call));
}

void Repacking::place(char* workspace) {
  const auto start = reinterpret_cast<std::uintptr_t>(next_cache_line(workspace));
  for (std::size_t i = 0; i < offsets_.size(); ++i) {
    if (const auto offset = offsets_.at(i))  // NOLINTNEXTLINE(performance-no-int-to-ptr)
      views().at(i)->data = reinterpret_cast<void*>(start + *offset);
  }
}

/// A backward call writes all of dK and dV in any case.
bool Repacking::copies_large_cache() const {
  const Call& forward = call();
  if (forward.spec.backward || reads_all_keys(forward)) return false;
  const std::int64_t q_bytes =
      forward.total_rows() * forward.spec.head_dim * element_bytes(forward.q.dtype);
  const std::int64_t by_keys =
      std::min(cache_bytes_per_key * forward.batch.max_k, large_cache_bytes);
  return kv_bytes_ > std::max({small_cache_bytes, cache_bytes_per_q_byte * q_bytes, by_keys});
}

std::optional<Repacking> with_aligned_bias(const Call& call, const KernelFamily& family,
                                           const Repacking* others) {
  // Copies would also join a Q of two parts, which costs more than the bias gains.
  if (!family.stages_bias(call.spec) || call.batch_invariant || call.q_rope.given() ||
      !pays_to_align_bias(call))
    return std::nullopt;
  Repacking copies = others != nullptr ? *others : Repacking(call, nullptr, family, call.spec);
  copies.align_bias();
  if (!is_staged(family.classify(copies.call()))) return std::nullopt;
  return copies;
}

}  // namespace attnjit
