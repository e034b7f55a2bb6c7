// Joins q and q_rope in the workspace, for a main kernel that cannot read them where they lie.
#include "abi/join_q.hpp"

#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/family.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

std::size_t joined_q_bytes(const Call& call, const Traits& main) {
  if (!call.q_rope.given() || family_of(main).reads_q_rope(call)) return 0;
  return call.total_rows() * call.spec.head_dim * element_bytes(call.q.dtype);
}

std::optional<StepSize> join_q_size(const Job& job, const Pass& pass) {
  const std::size_t bytes = joined_q_bytes(job.call, pass.traits);
  if (bytes == 0) return std::nullopt;
  constexpr int cta_rows = threads / device::join_lanes;
  return StepSize{{looping_ctas((job.call.total_rows() + cta_rows - 1) / cta_rows, job.all_sms)},
                  bytes};
}

/// The elements that a thread moves at a time.
int word_elements(const Call& call) {
  const int elements = 16 / element_bytes(call.q.dtype);
  const auto has_whole_words = [&](const View& view) {
    return has_aligned_rows(view) && view.shape[column_axis] % elements == 0;
  };
  return has_whole_words(call.q) && has_whole_words(call.q_rope) ? elements : 1;
}

void launch_join_q(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const int word = word_elements(call);
  const auto in_words = [&](const View& view) -> device::TensorRef {
    const auto [batch, row, head, column] = view.strides;
    return {view.data, batch / word, row / word, head / word, column};
  };
  const auto [batches, rows, heads, columns] = call.q.shape;
  device::JoinQParams params{.q = in_words(call.q),
                             .q_rope = in_words(call.q_rope),
                             .joined = dispatch.workspace,
                             .batches = batches,
                             .rows = rows,
                             .heads = heads,
                             .q_words = columns / word,
                             .rope_words = call.q_rope.shape[column_axis] / word,
                             .word_bytes = word * element_bytes(call.q.dtype)};
  dispatch.launch(&params);

  Arguments& arguments = dispatch.arguments;
  arguments.q =
      workspace_view(dispatch.workspace, call.q.dtype, {batches, rows, heads, call.spec.head_dim});
  arguments.q_rope = {};
  arguments.params.forward.q = tensor_ref(arguments.q);
}

}  // namespace

constinit const StepType join_q_step{.kernel =
                                         [](const Traits& main) {
                                           return looping_traits(KernelKind::join_q, Layout::dense,
                                                                 main.target);
                                         },
                                     .size = join_q_size,
                                     .max_workspace = joined_q_bytes,
                                     .launch = launch_join_q};

}  // namespace attnjit::common
