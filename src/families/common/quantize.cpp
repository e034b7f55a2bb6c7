// Fills the 8-bit copies of a call that quantises, and afterwards corrects its LSE.
#include "abi/quantize.hpp"

#include <bit>

#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

using device::QuantizePass;

/// The kernel of any call with an 8-bit Q may be reached by quantising, so an entry for either kind
/// of call covers this one.
bool has_quantised_q(const Traits& main) { return is_quantised(main.spec.dtype); }

bool quantises(const Job& job) { return job.given != nullptr && job.given->call.spec.quantize; }

Traits quantize_traits(const Traits& main) {
  Traits traits = looping_traits(KernelKind::quantize, Layout::ragged, main.target);
  traits.spec.quantize =
      DType::int8;  // Any target has it. The kernel takes its dtypes at run time.
  traits.min_ctas_per_sm = 3;
  // Each thread's sums of its columns, and each warp's largest magnitude.
  traits.shared_bytes = 4 * (threads * device::quantize_piece + threads / min_warp_lanes);
  return traits;
}

device::QuantizedTensor pack_tensor(const View& values, const View& codes,
                                    const DescaleView& descales) {
  if (!is_quantised(codes.dtype)) return {};
  const int padded_columns = codes.shape[column_axis];
  const unsigned pieces = padded_columns / device::quantize_piece;
  return {.values = any_tensor_ref(values),
          .codes = any_tensor_ref(codes),
          .descales = tensor_ref(descales),
          .heads = codes.shape[head_axis],
          .columns = values.shape[column_axis],
          .padded_columns = padded_columns,
          .blocks = descales.has_blocks() ? descales.shape[row_axis] : 0,
          .log2_row_lanes = std::countr_zero(std::bit_ceil(pieces)),
          .largest_code = largest_code_of(codes.dtype),
          .aligned = moves_in_pieces(values)};
}

/// CTAs for so many heads of each sequence.
StepSize size_for(const Job& job, int heads) {
  const auto [batch, parts, all_heads, columns] = job.call.measurements.shape;
  return {{looping_ctas(std::int64_t{batch} * parts * heads, job.all_sms)}};
}

void launch_passes(const Dispatch& dispatch, std::initializer_list<QuantizePass> passes) {
  const Call& given = dispatch.job.given->call;
  const Call& call = dispatch.job.call;
  // The main kernel's steps may have changed the arguments, as for partial results.
  device::QuantizeParams params{.forward = pack_params(call),
                                .tensors = {pack_tensor(given.q, call.q, call.descales.q),
                                            pack_tensor(given.k, call.k, call.descales.k),
                                            pack_tensor(given.v, call.v, call.descales.v)},
                                .measurements = tensor_ref(call.measurements),
                                .parts = call.measurements.shape[row_axis],
                                .scale = static_cast<float>(call.score.scale),
                                .smooths_k = given.spec.smooths_k(),
                                .pass = {}};
  for (const QuantizePass pass : passes) {
    params.pass = pass;
    dispatch.launch(&params);
  }
}

std::optional<StepSize> quantize_size(const Job& job, const Pass& /*pass*/) {
  if (!quantises(job)) return std::nullopt;
  return size_for(job, job.call.measurements.shape[head_axis]);
}

std::optional<StepSize> shift_lse_size(const Job& job, const Pass& /*pass*/) {
  if (!quantises(job) || !job.given->call.spec.smooths_k() || !job.call.lse.given())
    return std::nullopt;
  return size_for(job, job.call.heads());
}

}  // namespace

View measurements_to_quantize(const Call& call) {
  // Enough for one long head to fill much of a GPU, and few enough for each CTA to add them all.
  constexpr int most_parts = 32;
  const Batch& batch = call.batch;
  const std::int64_t blocks =
      std::max(call.total_queries(), call.total_keys()) / device::quantize_block_rows;
  const std::int64_t sequences = std::max(batch.size, 1);
  const std::int64_t all_parts = std::clamp(blocks, sequences, most_parts * sequences);
  const int heads = call.heads() + (is_quantised(call.v.dtype) ? 2 : 1) * call.kv_heads();
  const int columns = 1 + call.spec.head_dim;
  View view = workspace_view(nullptr, DType::fp32,
                             {batch.size, static_cast<int>(all_parts / sequences), heads, columns});
  // The room of the parts that did not divide evenly may be needed by a batch of fewer sequences.
  view.end_byte = all_parts * heads * columns * element_bytes(DType::fp32);
  return view;
}

constinit const StepType quantize_step{
    .serves = has_quantised_q,
    .kernel = quantize_traits,
    .size = quantize_size,
    .launch = [](const Dispatch& dispatch) {
      launch_passes(dispatch, {QuantizePass::measure, QuantizePass::write});
    }};

constinit const StepType shift_lse_step{
    .kernel = quantize_traits, .size = shift_lse_size, .launch = [](const Dispatch& dispatch) {
      launch_passes(dispatch, {QuantizePass::shift_lse});
    }};

}  // namespace attnjit::common
