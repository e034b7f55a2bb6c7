// Evaluates a call's element masks once for all heads, so that the main kernel only reads bits. It
// takes the place of deriving a block mask, and refines one that is given.
#include "abi/evaluate_mask.hpp"

#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

using device::ceil_div;
using device::CellBits;
using device::EvaluatedCell;

constexpr int cta_warps = threads / min_warp_lanes;

/// For the cells and the bits together: an eighth of a 16-bit Q of head dim 128, within limits.
std::size_t room_bytes(const Call& call) {
  return std::clamp<std::int64_t>(call.total_rows(), 1 << 13, 1 << 21) * 32;
}

/// Whether the first sequence's cells and bits serve the whole batch.
bool is_shared_by_batch(const Call& call) {
  const Masking& mask = call.mask;
  return call.spec.layout == Layout::dense && !call.spec.bit_mask && !call.spec.tree_mask &&
         call.spec.mods.mask.find("batch") == std::string::npos &&
         std::max({mask.booleans.shape[batch_axis], mask.packed.shape[batch_axis],
                   mask.cells.shape[batch_axis]}) <= 1;
}

struct Cells {
  int rows;  ///< The most that a sequence has, as are the columns.
  int columns;
  int batch_rows;  ///< From one sequence to the next, apart from the rows of a ragged Q.
  std::int64_t all_rows;

  /// Lengths on the device may pass their bounds, as long as a given block mask covers them.
  static Cells of(const Call& call) {
    const Masking& mask = call.mask;
    const auto count = [&](int length, Axis axis, int cell, int most) {
      std::int64_t covered = length;
      if (mask.cells.given() && call.spec.layout != Layout::dense)
        covered = std::min<std::int64_t>(std::int64_t{mask.cells.shape[axis]} * cell, most);
      return static_cast<int>(std::max<std::int64_t>((covered - 1) / EvaluatedCell::size + 1, 1));
    };
    const Batch& batch = call.batch;
    const int q_rows = call.q.shape[row_axis];
    const int rows = count(batch.max_q, row_axis, mask.cell_queries, q_rows);
    const int columns = count(batch.max_k, column_axis, mask.cell_keys, View::max_extent);
    if (is_shared_by_batch(call)) return {rows, columns, 0, rows};
    if (!batch.q_starts.given()) return {rows, columns, rows, std::int64_t{batch.size} * rows};
    return {rows, columns, 1, std::int64_t{q_rows} / EvaluatedCell::size + batch.size + 1};
  }

  std::int64_t count() const { return all_rows * columns; }
  std::size_t bytes() const { return workspace_aligned(count() * sizeof(EvaluatedCell)); }
};

/// Each warp has slots of bits to itself, which spares the kernel a counter.
struct Shares {
  int ctas;
  int warp_slots;
  int lanes;

  static Shares of(const Job& job, const Cells& cells) {
    const auto count = static_cast<int>(cells.count());
    const std::size_t room = (room_bytes(job.call) - cells.bytes()) / sizeof(CellBits);
    const int slots = std::min(static_cast<int>(room), EvaluatedCell::max_slots) - 1;
    const int ctas = std::min({ceil_div(count, cta_warps), slots / cta_warps, 4 * job.all_sms});
    const int each = ceil_div(count, ctas * cta_warps);
    return {ctas, std::min(slots / (ctas * cta_warps), 2 * each), std::min(each, min_warp_lanes)};
  }

  std::size_t bytes() const { return (1 + ctas * cta_warps * warp_slots) * sizeof(CellBits); }
};

Traits evaluate_mask_traits(const Traits& main) {
  Traits traits = derive_block_mask_traits(main.spec, main.target);
  traits.kind = KernelKind::evaluate_mask;
  traits.reads_mask_bits = true;
  return traits;
}

std::optional<StepSize> evaluated_mask_size(const Job& job, const Pass& pass) {
  if (!pass.evaluates_mask) return std::nullopt;
  const Cells cells = Cells::of(job.call);
  const Shares shares = Shares::of(job, cells);
  return StepSize{{shares.ctas}, cells.bytes() + shares.bytes()};
}

std::size_t max_evaluated_mask_bytes(const Call& call, const Traits& main) {
  const Spec& spec = call.spec;
  const bool tests_scores = spec.bit_mask || spec.bool_mask || !spec.mods.mask.empty();
  return tests_scores && main.target.is_hopper() ? room_bytes(call) : 0;
}

void launch_evaluate_mask(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const Cells cells = Cells::of(call);
  const Shares shares = Shares::of(dispatch.job, cells);
  const std::int64_t row_bytes = cells.columns * std::int64_t{sizeof(EvaluatedCell)};
  device::ForwardParams& forward = dispatch.arguments.params.forward;
  device::EvaluateMaskParams params{
      forward,
      {.cells = {dispatch.workspace, cells.batch_rows * row_bytes, row_bytes, 0,
                 sizeof(EvaluatedCell)},
       .batches = call.batch.size,
       .heads = 1,
       .rows = cells.rows,
       .columns = cells.columns,
       .queries = device::Divisor::of(EvaluatedCell::size),
       .keys = device::Divisor::of(EvaluatedCell::size),
       .distinct_heads = 1,
       .derived = !call.mask.cells.given(),
       .bits = reinterpret_cast<CellBits*>(dispatch.workspace + cells.bytes())},
      shares.warp_slots,
      shares.lanes};
  params.forward.mask = bounds_of_cells(call, forward.mask);
  if (cells.batch_rows == 0) params.forward.sequences.batch = 1;
  params.forward.block_mask.derived = params.evaluated.derived;
  forward.block_mask = params.evaluated;
  dispatch.launch(&params, Start::early);
}

}  // namespace

constinit const StepType evaluate_mask_step{
    .serves = [](const Traits& main) { return main.reads_mask_bits; },
    .kernel = evaluate_mask_traits,
    .size = evaluated_mask_size,
    .max_workspace = max_evaluated_mask_bytes,
    .launch = launch_evaluate_mask};

bool pays_to_evaluate_mask(const Call& call) {
  if (call.masks_heads_apart() || call.total_rows() == 0) return false;
  const Masking& mask = call.mask;
  if (mask.cells.given()) {
    // The call needs no kernel before the main one, so it must be long enough to repay it.
    constexpr std::int64_t least_scores = 1 << 26;
    if (call.heads() == 1 || call.batch.max_k < least_scores / call.total_rows() ||
        mask.cells.shape[head_axis] > 1 || mask.cell_queries % EvaluatedCell::size != 0 ||
        mask.cell_keys % EvaluatedCell::size != 0)
      return false;
  }
  return Cells::of(call).bytes() <= room_bytes(call) / 2;
}

}  // namespace attnjit::common
