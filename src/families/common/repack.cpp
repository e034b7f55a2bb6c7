// Fills the copies that a Repacking has in place of a call's inputs, and empties those of its
// outputs. Each way is one launch, however many tensors it moves.
#include "abi/repack.hpp"

#include <bit>
#include <cstdlib>

#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

View columns_from(View view, int first) {
  view.data = static_cast<char*>(view.data) + std::ptrdiff_t{first} * element_bytes(view.dtype);
  view.shape[column_axis] -= first;
  return view;
}

class CopyList {
 public:
  explicit CopyList(int sms) : sms_(sms) {}

  /// Fills the first `columns` of `to`, with zeros where `from` has no more. A copy in another
  /// dtype is left to the step that quantises.
  void add(const View& from, const View& to, int columns, const View& first_row = {}) {
    if (to.empty() || is_same_tensor(from, to) || from.dtype != to.dtype) return;
    const int copied = std::min(from.shape[column_axis], columns);
    const int word_bytes = std::min(word_bytes_of(from, copied), word_bytes_of(to, columns));
    const int word = word_bytes / element_bytes(to.dtype);
    const auto in_words = [&](const View& view) -> device::TensorRef {
      const auto [batch, row, head, column] = view.strides;
      return {view.data, batch / word, row / word, head / word, column};
    };
    const auto extent = [&](Axis axis) { return to.strides[axis] == 0 ? 1 : to.shape[axis]; };
    const auto has_near_rows = [](const View& view) {
      return std::abs(view.strides[row_axis]) < std::abs(view.strides[head_axis]);
    };
    const unsigned lanes = device::ceil_div(columns / word, device::words_in_flight);
    const int row_lanes = std::min(static_cast<int>(std::bit_ceil(lanes)), min_warp_lanes);
    const std::int64_t rows =
        std::int64_t{extent(batch_axis)} * extent(row_axis) * extent(head_axis);
    const int ctas = looping_ctas((rows * row_lanes + threads - 1) / threads, sms_);
    params_.copies[count_++] = {.from = in_words(from),
                                .to = in_words(to),
                                .first_row = static_cast<const int*>(first_row.data),
                                .batches = extent(batch_axis),
                                .rows = extent(row_axis),
                                .heads = extent(head_axis),
                                .words = copied / word,
                                .padded_words = columns / word,
                                .word_bytes = word_bytes,
                                .row_lanes = row_lanes,
                                .ctas = ctas,
                                .rows_first = has_near_rows(from) || has_near_rows(to)};
    ctas_ += ctas;
  }

  void add(const View& from, const View& to) { add(from, to, to.shape[column_axis]); }

  std::optional<StepSize> size() const {
    return ctas_ > 0 ? std::optional(StepSize{{ctas_}}) : std::nullopt;
  }

  void launch(const Launcher& launcher) { launcher.launch(ctas_, &params_); }

 private:
  device::RepackParams params_{};
  int sms_;
  int count_ = 0;
  int ctas_ = 0;
};

/// `q` is the caller's, or the one that was rotated.
CopyList list_inputs(const Job& job, const View& q) {
  const Call& given = job.given->call;
  const Call& call = job.call;
  CopyList copies(job.all_sms);
  if (given.q_rope.given()) {
    const int columns = q.shape[column_axis];
    copies.add(q, call.q, columns);
    copies.add(given.q_rope, columns_from(call.q, columns));
  } else if (!is_same_tensor(given.q, call.q)) {
    copies.add(q, call.q);
  }
  copies.add(given.k, call.k);
  copies.add(given.v, call.v);
  if (job.backward != nullptr) {
    copies.add(given.out, call.out);
    copies.add(job.given->backward->d_out, job.backward->d_out);
  } else {
    copies.add(given.score.bias, call.score.bias);
  }
  return copies;
}

CopyList list_outputs(const Job& job) {
  CopyList copies(job.all_sms);
  if (const BackwardCall* given = job.given->backward) {
    copies.add(job.backward->d_q, given->d_q);
    copies.add(job.backward->d_k, given->d_k);
    copies.add(job.backward->d_v, given->d_v);
  } else {
    // No kernel writes the rows before the first sequence.
    const View& out = job.given->call.out;
    copies.add(job.call.out, out, out.shape[column_axis], job.call.batch.q_starts);
  }
  return copies;
}

void launch_repack_inputs(const Dispatch& dispatch) {
  const Job& job = dispatch.job;
  Arguments& arguments = dispatch.arguments;
  const bool is_rotated = !is_same_tensor(arguments.q, job.call.q);
  list_inputs(job, is_rotated ? arguments.q : job.given->call.q).launch(dispatch.launcher);
  if (is_same_tensor(job.given->call.q, job.call.q)) return;
  arguments.q = job.call.q;
  arguments.params.forward.q = tensor_ref(arguments.q);
}

Traits repack_traits(const Traits& main) {
  Traits traits = looping_traits(KernelKind::repack, Layout::dense, main.target);
  traits.min_ctas_per_sm = 4;  // Small words need many threads in order to keep the memory busy.
  return traits;
}

}  // namespace

constinit const StepType repack_inputs_step{
    .kernel = repack_traits,
    .size =
        [](const Job& job, const Pass& /*pass*/) {
          return job.given != nullptr ? list_inputs(job, job.given->call.q).size() : std::nullopt;
        },
    .launch = launch_repack_inputs};

constinit const StepType repack_outputs_step{
    .kernel = repack_traits,
    .size =
        [](const Job& job, const Pass& /*pass*/) {
          return job.given != nullptr ? list_outputs(job).size() : std::nullopt;
        },
    .launch =
        [](const Dispatch& dispatch) { list_outputs(dispatch.job).launch(dispatch.launcher); }};

}  // namespace attnjit::common
