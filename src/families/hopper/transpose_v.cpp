#include "families/hopper/transpose_v.hpp"

#include "core/maths.hpp"
#include "families/common/looping.hpp"
#include "families/split_sums.hpp"

namespace attnjit::hopper {
namespace {

using device::transposed_v_keys;

bool is_transposed_first(const Traits& main) {
  return std::get<ForwardPlan>(main.plan).transposed_first;
}

std::int64_t head_blocks(const Call& call) {
  const int rows = call.k.shape[row_axis];
  if (call.spec.layout != Layout::dense) return rows / transposed_v_keys + call.batch.size;
  return std::int64_t{call.batch.size} * device::ceil_div(rows, transposed_v_keys);
}

std::size_t transposed_bytes(const Call& call) {
  return cache_line_bytes + head_blocks(call) * call.kv_heads() * transposed_v_keys *
                                (call.spec.v_head_dim + device::sum_rows);
}

Traits transpose_v_traits(const Traits& main) {
  Traits traits = common::looping_traits(KernelKind::transpose_v, main.spec.layout, main.target);
  traits.spec.dtype = main.spec.v_dtype();
  traits.spec.head_dim = traits.spec.v_head_dim = main.spec.v_head_dim;
  traits.threads = device::round_up(main.spec.v_head_dim + device::sum_rows, 32);
  traits.plan = HelperPlan{};
  return traits;
}

std::optional<StepSize> transpose_v_size(const Job& job, const Pass& /*pass*/) {
  const std::int64_t blocks = head_blocks(job.call) * job.call.kv_heads();
  return StepSize{{common::looping_ctas(blocks, job.all_sms)}, transposed_bytes(job.call)};
}

void launch_transpose_v(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  Arguments& arguments = dispatch.arguments;
  arguments.transposed_v = {next_cache_line(dispatch.workspace),
                            static_cast<int>(head_blocks(call))};
  device::TransposeVParams params{arguments.params.forward, arguments.transposed_v,
                                  call.kv_heads()};
  dispatch.launch(&params);
}

}  // namespace

/// On an H200 at head dim 128, linear codes gain 5% over the other loop where 2,048 rows see a key,
/// and lose 5% at 1,024. Exact exponentials gain a tenth at head dim 256, and up to a quarter in
/// int8. In FP8 up to 128 they gain 2% at 16k keys, but lose a tenth on peaked scores.
bool pays_to_transpose(const Call& call) {
  const Spec& spec = call.spec;
  // A cache may be far larger than the part of it that the batch reads.
  const bool is_all_used = spec.layout == Layout::dense || call.batch.kv_starts.given();
  // The loop's sums are those of a rounded P, which would make a coarse LSE.
  const bool suits_exponentials =
      !call.lse.given() && (spec.v_head_dim > 128 || spec.dtype == DType::int8);
  const auto keys =
      std::min<std::int64_t>(call.batch.max_k, call.total_keys() / std::max(call.batch.size, 1));
  const std::int64_t rows = mean_queries_met(call, transposed_v_keys) * call.group();
  return is_all_used && rows >= 1536 &&
         (spec.fast_softmax ? keys >= 512 : suits_exponentials && keys >= 2048);
}

constinit const StepType transpose_v_step{
    .serves = is_transposed_first,
    .kernel = transpose_v_traits,
    .size = transpose_v_size,
    .max_workspace =
        [](const Call& call, const Traits& main) {
          return is_transposed_first(main) ? transposed_bytes(call) : 0;
        },
    .launch = launch_transpose_v};

}  // namespace attnjit::hopper
