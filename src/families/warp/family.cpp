// Which calls the warp family takes, and how it launches them.
#include "families/warp/family.hpp"

#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/limits.hpp"
#include "families/main_steps.hpp"
#include "families/warp/hardware.hpp"
#include "spec/demands.hpp"

namespace attnjit::warp {
namespace {

std::optional<Error> fp32_obstacle(const Spec& spec, const Hardware& hardware) {
  if (!hardware.multiplies(DType::fp32))
    return family_needs(Family::warp, "dtype", "fp32", "16 or 8 bits, except on NVIDIA from sm_80");
  if (spec.k_dtype() != DType::fp32)
    return family_needs(Family::warp, "the dtype of k", dtype_names.of(spec.k_dtype()),
                        "fp32 beside an fp32 q");
  // The least plans keep 16 rows of Q, K and V in shared memory, and for gradients of dO too.
  const int widest = spec.backward ? 384 : 512;
  if (const int dim = std::max(spec.head_dim, spec.v_head_dim);
      dim > widest && hardware.cta_kilobytes < 160)
    return family_needs(Family::warp, dim == spec.head_dim ? "head_dim" : "v_head_dim", dim,
                        fmt::format("at most {} in fp32, for this GPU's shared memory", widest));
  return std::nullopt;
}

/// A tile in fp32 takes so long that a merge costs less than the idle SMs of a few waves. The
/// pieces can be shared evenly among the SMs if they are equal, or grow along the diagonal. Any
/// other tiles must fit one wave as they are.
bool suits_split_prefill(const Call& call) {
  const Spec& spec = call.spec;
  if (spec.dtype != DType::fp32 || spec.layout != Layout::dense || call.batch.max_k < 256)
    return false;
  const bool shares_evenly =
      (spec.mask == MaskKind::none || has_growing_tiles(call)) && !spec.is_sparse();
  return shares_evenly ? call.total_rows() <= 24 << 10 : cut_tiles(call, 64).count <= 128;
}

Traits postprocess_traits(const Traits& main) {
  Traits traits = common::backward_helper_traits(KernelKind::backward_postprocess, main,
                                                 main.spec.dtype, main.spec.head_dim);
  traits.tile_rows = main.tile_rows;
  const auto& plan = std::get<Plan>(main.plan);
  traits.plan = Plan{.unit = plan.unit, .operands = plan.operands};
  return traits;
}

void launch_postprocess(const Dispatch& dispatch) { dispatch.launch(&dispatch.arguments.params); }

constexpr StepType postprocess_step{.serves = has_dq_accumulator,
                                    .kernel = postprocess_traits,
                                    .size = postprocess_size,
                                    .launch = launch_postprocess};

}  // namespace

const KernelFamily& family() {
  static constexpr WarpFamily instance;
  return instance;
}

/// It comes first even where it knows no matrix unit, so that `explain` can say so.
bool WarpFamily::is_made_for(Target /*target*/) const { return true; }

std::optional<Error> WarpFamily::obstacle(const Spec& spec, Target model) const {
  const auto hardware = Hardware::of(model);
  if (!hardware)
    return family_needs(id(), "the target", model.name(), "matrix units that it knows");
  if (!hardware->multiplies(DType::bf16) &&
      (spec.dtype == DType::bf16 || spec.v_dtype() == DType::bf16))
    return family_needs(id(), spec.dtype == DType::bf16 ? "dtype" : "the dtype of v", "bf16",
                        "fp16 before sm_80");
  if (spec.backward && spec.dtype == DType::fp16 && hardware->unit == MatrixUnit::cdna2)
    return family_needs(id(), "dtype", "fp16",
                        "bf16 for gradients on gfx90a, which takes small fp16 numbers for 0");
  if (spec.dtype == DType::fp32) {
    if (auto found = fp32_obstacle(spec, *hardware)) return found;
  }
  // Wider gradients need more than 64 KB of shared memory, and more registers than Volta leaves.
  return matrix_unit_obstacle(id(), spec, hardware->unit == MatrixUnit::ampere ? 512 : 256);
}

std::optional<Error> WarpFamily::obstacle(const View& matrix) const {
  return alignment_obstacle(id(), matrix);
}

/// An odd head dim in fp32 keeps simt, and so its one small kernel.
Spec WarpFamily::padded(const Spec& spec) const {
  return spec.dtype == DType::fp32 ? spec : with_whole_pieces(spec);
}

ShapeClass WarpFamily::classify(const Call& call) const {
  const ShapeClass shape = classify_shape(call);
  return shape == ShapeClass::plain && suits_split_prefill(call) ? ShapeClass::tall_split : shape;
}

/// Its tiles for prefill take as long for one query as for all that they hold.
std::optional<ShapeClass> WarpFamily::separate_decodes(const Call& call) const {
  return may_have_many_decodes(call) ? std::optional(ShapeClass::split_kv) : std::nullopt;
}

std::span<const StepType* const> WarpFamily::steps(KernelKind main) const {
  static constexpr std::array forward_steps{&common::plan_step, &forward_step, &common::merge_step};
  static constexpr std::array backward_steps{&backward_step, &common::sum_dkv_step,
                                             &postprocess_step};
  if (main == KernelKind::forward) return forward_steps;
  return backward_steps;
}

/// With a CTA for each tile the GPU levels the load. But where only the device knows the lengths,
/// each CTA reads them all, so a larger batch gets fewer.
int WarpFamily::max_ctas(const Call& call, const Traits& traits, int sms) const {
  constexpr int lengths_per_resident_cta = 1024;
  if (call.spec.layout == Layout::dense) return max_grid_ctas;
  const int waves = std::max(lengths_per_resident_cta / std::max(call.batch.size, 1), 2);
  return sms * traits.min_ctas_per_sm * waves;
}

/// An SM has eight warps for prefill. Each has up to 32 rows, and 256 registers in a lane.
SplitLimits WarpFamily::split_limits(const Spec& spec, Target target) const {
  const int lanes = target.warp_lanes();
  const int sums = std::min(32 * device::round_up(spec.v_head_dim, 64), 256 * lanes);
  return {Hardware::of(target).value().max_sms, 8 * (sums + 16 * lanes)};
}

void require_stand_in(const Spec& spec, Platform platform) {
  const auto [target, model] = platform;
  const auto kilobytes = [](Target each) {
    const auto hardware = Hardware::of(each);
    return hardware ? hardware->cta_kilobytes : 0;
  };
  if (model.is_amd() || target.sm < std::min(model.sm, 89) ||
      kilobytes(target) < kilobytes(model)) {
    fail(ErrorCode::unsupported, "ATTNJIT_WARP_TARGET", model.name(),
         target.is_amd()
             ? "unset it for an AMD target"
             : fmt::format("name an NVIDIA target whose instructions and shared memory {} has too",
                           target.name()));
  }
  require_on_target(spec, model);
}

}  // namespace attnjit::warp
