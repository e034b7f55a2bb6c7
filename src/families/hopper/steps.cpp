// The launches of the hopper family, whose main kernels take TMA descriptors beside the usual
// parameters.
#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/hopper/budget.hpp"
#include "families/hopper/family.hpp"
#include "families/hopper/transpose_v.hpp"
#include "families/main_steps.hpp"
#include "families/split_sums.hpp"
#include "families/stored_ds.hpp"

namespace attnjit::hopper {
namespace {

/// The width of the usual swizzle.
constexpr int tma_chunk_bytes = 128;

int row_bytes_of(const View& view) { return view.shape[column_axis] * element_bytes(view.dtype); }

/// Takes every `count` neighbouring heads for one.
View with_heads_joined(View view, int count) {
  view.shape[head_axis] /= count;
  view.strides[head_axis] *= count;
  view.shape[column_axis] *= count;
  return view;
}

/// For rows of `row_bytes` in shared memory.
void map_rows(device::RowMaps& maps, const View& view, int row_bytes, Box box,
              const Driver& driver) {
  const int loaded_bytes = device::round_up(row_bytes, 16);
  if (loaded_bytes >= box.swizzle) driver.map_tensor(maps.whole, view, box);
  box.bytes = loaded_bytes % box.swizzle;
  if (box.bytes > 0) driver.map_tensor(maps.partial, view, box);
}

void map_rows(device::RowMaps& maps, const View& view, Box box, const Driver& driver) {
  map_rows(maps, view, row_bytes_of(view), box, driver);
}

/// A box has the rows of a tile, but only one along an axis that is broadcast.
void map_bias(device::TensorMap& map, const View& bias, const device::GqaPacking& packing,
              const Driver& driver) {
  driver.map_tensor(map, bias.permuted({batch_axis, head_axis, row_axis, column_axis}),
                    {bias.strides[head_axis] != 0 ? packing.heads : 1,
                     bias.strides[row_axis] != 0 ? packing.queries : 1});
}

void launch_forward(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const Driver& driver = dispatch.launcher.queue.driver;
  const View& q = dispatch.arguments.q;
  const View& q_rope = dispatch.arguments.q_rope;
  const int q_chunks = device::ceil_div(row_bytes_of(q), tma_chunk_bytes);
  device::HopperForwardParams params{
      {}, {}, {}, {}, pack_forward_step(dispatch), q_chunks, {}, dispatch.arguments.transposed_v};
  const device::ForwardParams& forward = params.forward;
  // Heads vary fastest in a tile, so they come before the rows in Q's descriptor.
  const auto map_queries = [&](device::RowMaps& maps, const View& view) {
    map_rows(maps, view.permuted({batch_axis, head_axis, row_axis, column_axis}),
             {forward.packing.heads, forward.packing.queries}, driver);
  };
  map_queries(params.q, q);
  if (q_rope.given()) map_queries(params.q_rope, q_rope);
  const Traits& traits = dispatch.pass.traits;
  const auto map_keys = [&](device::RowMaps& maps, const View& view, int row_bytes) {
    const int keys = traits.reads_pages() ? forward.pages.keys_per_copy : traits.block_keys;
    const View rows = with_heads_joined(view, traits.tile_kv_heads);
    // An empty tensor can have no descriptor. Every key is hidden then, so any memory stands in.
    // So it does for rows that must be gathered.
    const bool is_gathered =
        call.spec.has_scaled_rows() && !traits.widened_first && !forward.scales.aligned;
    map_rows(maps, view.empty() || is_gathered ? q : rows, row_bytes * traits.tile_kv_heads,
             {keys, 1, std::get<ForwardPlan>(traits.plan).kv_swizzle}, driver);
  };
  if (traits.widened_first) {
    map_keys(params.k, dispatch.arguments.widened_k, row_bytes_of(dispatch.arguments.widened_k));
    map_keys(params.v, dispatch.arguments.widened_v, row_bytes_of(dispatch.arguments.widened_v));
  } else {
    map_keys(params.k, call.k, traits.spec.k_row_bytes());
    map_keys(params.v, call.v, traits.spec.v_row_bytes());
  }
  if (std::get<ForwardPlan>(traits.plan).stages_bias)
    map_bias(params.bias, call.score.bias, forward.packing, driver);
  dispatch.launch(&params, Start::early);
}

constexpr StepType tma_forward_step{.size = forward_size,
                                    .max_workspace = max_forward_workspace,
                                    .launch = launch_forward,
                                    .is_main = true};

/// Each CTA holds a tile of keys, and streams the queries past it.
std::optional<StepSize> backward_size(const Job& job, const Pass& pass) {
  if (!job.backward->has_scores()) return StepSize{};
  const std::size_t d_s =
      pass.traits.stores_ds ? stored_ds_bytes(job.call, pass.traits, pass.rounds) : 0;
  return StepSize{whole_tile_grid(job, pass.traits, count_key_pieces(job.call, pass)),
                  partial_dkv_bytes(job.call, pass.sum_parts, pass.rounds) + d_s};
}

std::size_t max_backward_workspace(const Call& call, const Traits& main) {
  return max_partial_dkv_bytes(call, main) + (main.stores_ds ? max_stored_ds_bytes(call, main) : 0);
}

void launch_backward(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const Pass& pass = dispatch.pass;
  const Traits& traits = pass.traits;
  const Driver& driver = dispatch.launcher.queue.driver;
  char* d_s = dispatch.workspace + partial_dkv_bytes(call, pass.sum_parts, pass.rounds);
  dispatch.arguments.params.round =
      traits.stores_ds ? pack_round(dispatch, d_s) : whole_round(call, pass.rounds);
  device::HopperBackwardParams params{{}, {}, {}, {}, pack_backward_step(dispatch)};
  map_rows(params.q, dispatch.arguments.q, {traits.tile_rows}, driver);
  map_rows(params.k, call.k, {traits.block_keys}, driver);
  map_rows(params.v, call.v, {traits.block_keys}, driver);
  map_rows(params.d_out, dispatch.job.backward->d_out, {traits.tile_rows}, driver);
  dispatch.launch(&params, Start::early);
}

constexpr StepType tma_backward_step{.size = backward_size,
                                     .max_workspace = max_backward_workspace,
                                     .launch = launch_backward,
                                     .is_main = true};

Traits postprocess_traits(const Traits& main) {
  Traits traits = common::backward_helper_traits(KernelKind::backward_postprocess, main,
                                                 main.spec.dtype, main.spec.head_dim);
  traits.tile_rows = main.tile_rows;
  traits.tile_columns = main.tile_columns;
  traits.plan = HelperPlan{std::get<BackwardPlan>(main.plan).staggered};
  return traits;
}

void launch_postprocess_early(const Dispatch& dispatch) {
  dispatch.launch(&dispatch.arguments.params, dispatch.early_start());
}

constexpr StepType postprocess_step{.serves = has_dq_accumulator,
                                    .kernel = postprocess_traits,
                                    .size = postprocess_size,
                                    .launch = launch_postprocess_early};

/// Of the main kernel's features, it has those that decide which blocks of keys visit a tile.
Traits dq_product_traits(const Traits& main) {
  constexpr int stages = 4;
  Traits traits = common::backward_helper_traits(KernelKind::dq_product, main, main.spec.dtype,
                                                 main.spec.head_dim);
  traits.spec.mask = main.spec.mask;
  traits.spec.bidirectional_ranges = main.spec.bidirectional_ranges;
  traits.spec.tree_mask = main.spec.tree_mask;
  traits.spec.block_mask = main.spec.is_sparse();
  traits.tile_rows = main.tile_rows;
  traits.tile_columns = main.tile_columns;
  traits.block_keys = main.block_keys;
  traits.threads = 2 * warpgroup_threads + 32;
  traits.min_ctas_per_sm = 1;
  traits.shared_bytes = stages * main.block_keys * main.tile_columns * 2 +
                        (2 * stages + 1) * device::stored_d_s_bytes + 1024;
  traits.plan = HelperPlan{};
  return traits;
}

std::optional<StepSize> dq_product_size(const Job& job, const Pass& pass) {
  return StepSize{whole_tile_grid(job, pass.traits, pass.tiles.count)};
}

void launch_dq_product(const Dispatch& dispatch) {
  device::DqProductParams params{{}, dispatch.arguments.params};
  map_rows(params.k, dispatch.job.call.k, {dispatch.pass.traits.block_keys},
           dispatch.launcher.queue.driver);
  dispatch.launch(&params);
}

constexpr StepType dq_product_step{.serves = [](const Traits& main) { return main.stores_ds; },
                                   .kernel = dq_product_traits,
                                   .size = dq_product_size,
                                   .launch = launch_dq_product};

constexpr std::array forward_steps{&transpose_v_step, &common::reset_step, &common::early_plan_step,
                                   &tma_forward_step, &common::early_merge_step};
constexpr std::array backward_steps{&tma_backward_step, &common::sum_dkv_step, &postprocess_step,
                                    &dq_product_step};

}  // namespace

std::span<const StepType* const> HopperFamily::steps(KernelKind main) const {
  if (main == KernelKind::forward) return forward_steps;
  return backward_steps;
}

bool HopperFamily::reads_q_rope(const Call& call) const {
  return row_bytes_of(call.q) % tma_chunk_bytes == 0 && !obstacle(call.q) && !obstacle(call.q_rope);
}

/// The kernels are persistent, with as many CTAs as the SMs hold.
int HopperFamily::max_ctas(const Call& /*call*/, const Traits& traits, int sms) const {
  return sms * traits.min_ctas_per_sm;
}

/// A whole GH100 has 144 SMs. A batch-invariant CTA has two warpgroups that hold O.
SplitLimits HopperFamily::split_limits(const Spec& spec, Target /*target*/) const {
  return {144, 2 * warpgroup_threads * subtotal_floats(std::min(spec.v_head_dim, 256))};
}

}  // namespace attnjit::hopper
