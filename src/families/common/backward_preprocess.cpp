// The first kernel of a backward call. It works out each row's LSE in base 2 and its delta, dO.O,
// and clears what the main kernel adds to or leaves unwritten.
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/family.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

/// Additions that straddle cache lines are slower, and a workspace need not be aligned to them.
constexpr std::size_t dq_accum_alignment = 256;
constexpr std::int64_t cleared_bytes_per_cta = 16 << 10;

/// These keep enough loads in flight to saturate the memory.
constexpr int ctas_per_sm = 4;

/// The offsets of the parts of its workspace, which starts with the main kernel's tile counter.
struct GradientOffsets {
  std::size_t statistics = tile_counter_bytes, dq_semaphores, dq_accum, end;

  GradientOffsets(const Call& call, const Traits& main) {
    const std::size_t tiles = cut_backward_tiles(call, main.tile_rows).count;
    const int dq_floats = family_of(main).dq_accumulator(main).floats;
    dq_semaphores = statistics + tiles * device::row_statistics * main.tile_rows * sizeof(float);
    dq_accum = dq_semaphores + (dq_floats > 0 ? tiles * sizeof(device::u32) : 0);
    end = dq_accum + dq_accum_alignment + tiles * dq_floats * sizeof(float);
  }
};

Traits preprocess_traits(const Traits& main) {
  Traits traits = backward_helper_traits(KernelKind::backward_preprocess, main, main.spec.dtype,
                                         main.spec.v_head_dim);
  traits.min_ctas_per_sm = ctas_per_sm;
  return traits;
}

std::size_t gradient_bytes(const Call& call, const Traits& main) {
  return GradientOffsets(call, main).end;
}

std::optional<StepSize> preprocess_size(const Job& job, const Pass& pass) {
  // With few queries, it may still have much of dK and dV to clear.
  const bool may_clear = clears_d_kv(*job.backward) || job.call.spec.layout != Layout::dense;
  const std::int64_t cleared = may_clear ? count_key_tiles(job.call, 64) : 0;
  const std::int64_t strips = pass.tiles.count * (pass.traits.tile_rows / device::strip_rows);
  std::int64_t wanted = std::max(strips / (threads / min_warp_lanes) + 1, cleared);
  for (const View& gradient : job.backward->d_mod_inputs)
    wanted = std::max(wanted, gradient.end_byte / cleared_bytes_per_cta);
  return StepSize{{looping_ctas(wanted, job.all_sms)}, gradient_bytes(job.call, pass.traits)};
}

void launch_preprocess(const Dispatch& dispatch) {
  const Traits& main = dispatch.pass.traits;
  const Tiles& tiles = dispatch.pass.tiles;
  const GradientOffsets offsets(dispatch.job.call, main);
  const DqAccumulator dq = family_of(main).dq_accumulator(main);
  char* const memory = dispatch.workspace;
  char* dq_accum = memory + offsets.dq_accum;
  dq_accum += -reinterpret_cast<std::uintptr_t>(dq_accum) % dq_accum_alignment;

  device::BackwardParams& params = dispatch.arguments.params;
  params.forward.schedule.counter = reinterpret_cast<device::u32*>(memory);
  // Where two passes with no accumulator share a batch, neither writes the dQ of padding or of a
  // sequence with no keys.
  params.clears_d_q =
      !dispatch.job.backward->has_scores() || (dispatch.pass.rounds.min_keys > 0 && dq.floats == 0);
  params.workspace = {
      .statistics = reinterpret_cast<float*>(memory + offsets.statistics),
      .dq_accum = dq.floats > 0 ? reinterpret_cast<float*>(dq_accum) : nullptr,
      .dq_semaphores = reinterpret_cast<device::u32*>(memory + offsets.dq_semaphores),
      .records = static_cast<int>(tiles.count / tiles.head_packs),
      .dq_accum_floats = dq.floats,
      .clears_dq_accum = dq.starts_cleared};
  dispatch.launch(&params, dispatch.early_start());
}

}  // namespace

constinit const StepType backward_preprocess_step{.kernel = preprocess_traits,
                                                  .size = preprocess_size,
                                                  .max_workspace = gradient_bytes,
                                                  .launch = launch_preprocess};

}  // namespace attnjit::common
