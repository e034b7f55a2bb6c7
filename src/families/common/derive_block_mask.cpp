// Derives a block mask from a call's element masks, so that the main kernel skips hidden blocks and
// tests elements only in partial ones.
#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

constexpr int max_derived_cells = 1 << 20;  // Each takes a byte of the workspace.

struct DerivedCells {
  std::array<int, View::max_rank> shape;  ///< With the axes of Q.
  int size;                               ///< The queries of a cell, and its keys.

  int count() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
};

/// Cells as small as a block of keys, or as large as it takes to bound the workspace.
DerivedCells choose_cells(const Call& call) {
  int batch = std::max(call.batch.size, 1);
  int heads = call.masks_heads_apart() ? call.heads() : 1;
  if (std::int64_t{batch} * heads > max_derived_cells) batch = heads = 1;
  for (int size = 64;; size *= 2) {
    const int rows = std::max(device::ceil_div(call.batch.max_q, size), 1);
    const int columns = std::max(device::ceil_div(call.batch.max_k, size), 1);
    if (std::int64_t{rows} * columns <= max_derived_cells / batch / heads)
      return {{batch, rows, heads, columns}, size};
  }
}

/// A warp looks at each cell.
int cell_ctas(int cells, int sms) {
  return looping_ctas(device::ceil_div(cells, threads / min_warp_lanes), sms);
}

void launch_over_cells(const Launcher& launcher, const Call& call, device::ForwardParams params,
                       Start start) {
  params.mask = bounds_of_cells(call, params.mask);
  const device::BlockMaskParams& mask = params.block_mask;
  const int cells = mask.batches * mask.heads * mask.rows * mask.columns;
  launcher.launch(cell_ctas(cells, launcher.queue.context.multiprocessors), &params, start);
}

std::optional<StepSize> derived_mask_size(const Job& job, const Pass& pass) {
  const Call& call = job.call;
  if (!call.spec.has_element_mask() || call.mask.cells.given() || pass.evaluates_mask)
    return std::nullopt;
  if (job.backward != nullptr && !job.backward->has_scores()) return std::nullopt;
  const int cells = choose_cells(call).count();
  return StepSize{{cell_ctas(cells, job.all_sms)}, workspace_aligned(cells)};
}

std::size_t max_derived_mask_bytes(const Call& call, const Traits& /*main*/) {
  return call.spec.has_element_mask() ? max_derived_cells : 0;
}

void launch_derived_mask(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const DerivedCells cells = choose_cells(call);
  const View view = workspace_view(dispatch.workspace, DType::uint8, cells.shape);
  device::ForwardParams& params = dispatch.arguments.params.forward;
  params.block_mask = pack_block_mask(call, view, cells.size, cells.size);
  launch_over_cells(dispatch.launcher, call, params, dispatch.early_start());
}

}  // namespace

/// Bidirectional ranges may reach into any cell.
device::MaskParams bounds_of_cells(const Call& call, const device::MaskParams& mask) {
  if (call.spec.bidirectional_ranges) return {~0U, ~0U, 0, 0, 0, false, false, 0, nullptr};
  return mask;
}

constinit const StepType derive_block_mask_step{
    // A spec with only a block mask never takes the step, but its users may derive that mask.
    .serves = [](const Traits& main) { return main.has_block_mask(); },
    .kernel = [](const Traits& main) { return derive_block_mask_traits(main.spec, main.target); },
    .size = derived_mask_size,
    .max_workspace = max_derived_mask_bytes,
    .launch = launch_derived_mask};

Traits derive_block_mask_traits(const Spec& spec, Target target) {
  Traits traits =
      looping_traits(KernelKind::derive_block_mask, with_device_lengths(spec.layout), target);
  traits.spec.mask = MaskKind::prefix;  // It has all that the other kinds have.
  traits.spec.tree_mask = spec.tree_mask;
  traits.spec.bit_mask = spec.bit_mask;
  traits.spec.bool_mask = spec.bool_mask;
  traits.spec.packed_mask = spec.packed_mask;
  traits.spec.block_mask = spec.block_mask;
  if (!spec.mods.mask.empty())
    traits.spec.mods = {.mask = spec.mods.mask, .inputs = spec.mods.inputs};
  return traits;
}

void launch_derive_block_mask(const Launcher& launcher, const Call& call) {
  launch_over_cells(launcher, call, pack_params(call), Start::in_order);
}

}  // namespace attnjit::common
