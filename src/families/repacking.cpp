#include "families/repacking.hpp"

#include "families/params.hpp"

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

/// A contiguous tensor with no address yet. With `keeps_repeats`, an axis of stride 0 keeps that.
View contiguous_like(const View& given, int columns, bool keeps_repeats) {
  auto shape = given.shape;
  shape[column_axis] = columns;
  auto stored = shape;
  for (const Axis axis : {batch_axis, row_axis, head_axis}) {
    if (keeps_repeats && !given.empty() && given.strides[axis] == 0) stored[axis] = 1;
  }
  View copy = workspace_view(nullptr, given.dtype, stored);
  copy.shape = shape;
  return copy;
}

/// Whether the host can tell that the batch has a use for every row of K and V.
bool reads_all_keys(const Call& call) {
  const Batch& batch = call.batch;
  const std::int64_t rows = std::int64_t{call.k.shape[batch_axis]} * call.k.shape[row_axis];
  return call.spec.layout != Layout::paged && !batch.kv_lengths.given() &&
         rows <= std::int64_t{batch.size} * batch.max_k;
}

}  // namespace

Repacking::Repacking(const Call& call, const BackwardCall* backward, const KernelFamily& family,
                     const Spec& padded, bool leaves_keys) {
  if (backward != nullptr) call_ = *backward;
  Call& forward = call_.forward = call;
  const int qk = padded.head_dim;
  const int pv = padded.v_head_dim;
  const std::array columns{qk, qk, pv, pv, pv, qk, qk, pv};
  std::size_t used = 0;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    View& view = *matrices().at(i);
    const bool holds_keys = &view == &forward.k || &view == &forward.v;
    if (holds_keys && (leaves_keys || call.spec.has_scaled_rows())) continue;
    if (!view.given() || (view.shape[column_axis] == columns.at(i) && !family.obstacle(view)))
      continue;
    view = contiguous_like(view, columns.at(i), holds_keys);
    offsets_.at(i) = used;
    used += (view.end_byte + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes;
    if (holds_keys) kv_bytes_ += view.end_byte;
  }
  bytes_ = used + cache_line_bytes;
  forward.spec = padded;
  forward.q_rope = {};
  if (!forward.workspace.empty()) {
    // An empty workspace would stand for none, and so for room without end.
    forward.workspace.end_byte =
        std::max<std::int64_t>(forward.workspace.end_byte - static_cast<std::int64_t>(bytes_), 1);
  }
  alignas(cache_line_bytes) static char nowhere;
  place(&nowhere);
}

std::array<View*, 8> Repacking::matrices() {
  Call& forward = call_.forward;
  return {&forward.q,   &forward.k, &forward.v, &forward.out,
          &call_.d_out, &call_.d_q, &call_.d_k, &call_.d_v};
}

void Repacking::place(char* workspace) {
  const auto start = reinterpret_cast<std::uintptr_t>(next_cache_line(workspace));
  for (std::size_t i = 0; i < offsets_.size(); ++i) {
    if (const auto offset = offsets_.at(i))  // NOLINTNEXTLINE(performance-no-int-to-ptr)
      matrices().at(i)->data = reinterpret_cast<void*>(start + *offset);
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

}  // namespace attnjit
