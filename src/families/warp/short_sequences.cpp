// The kernels for sequences that fit one small tile. Their time goes into waiting for memory, once
// for each tile, so an SM should hold as many tiles as its registers allow.
#include "core/maths.hpp"
#include "families/warp/budget.hpp"
#include "families/warp/family.hpp"

namespace attnjit::warp {
namespace {

/// With wider heads, too few tiles fit an SM to beat the usual kernels.
bool has_short_kernel(const Spec& spec, Target target, int length) {
  // There Hopper's own kernel for one block is faster.
  if (spec.backward && length > 32 && target.is_hopper()) return false;
  const Demands demands = Demands::of(without_bool_mask(spec));
  const bool sixteen_bits =
      spec.dtype != DType::fp32 && !spec.has_descales() && is_float(spec.v_dtype());
  const int widest = (length <= 32 ? 128 : 64) * (spec.backward ? 1 : 2);
  return sixteen_bits && spec.layout == Layout::dense && demands.one_band && !demands.user_code &&
         !demands.key_lists && std::max(spec.head_dim, spec.v_head_dim) <= widest;
}

int resident_ctas(const Hardware& hardware, const Traits& traits, int registers) {
  constexpr int max_ctas = 16;  // The least that any of these GPUs allows.
  const int warps = 4 * (512 / device::round_up(std::min(registers, max_registers), 8));
  // NVIDIA's driver keeps a kilobyte of each CTA for itself.
  const int by_memory = (hardware.sm_kilobytes << 10) / (traits.shared_bytes + 1024);
  return std::min({warps * hardware.lanes() / traits.threads, by_memory, max_ctas});
}

}  // namespace

std::optional<Traits> short_kernel(const Spec& spec, Platform platform, int length) {
  if (!has_short_kernel(spec, platform.model, length) || family().obstacle(spec, platform.model))
    return std::nullopt;
  const Hardware hardware = Hardware::of(platform.model).value();
  if (hardware.unit != MatrixUnit::ampere) return std::nullopt;
  const Plan plan{.row_warps = length / 16,
                  .column_warps = 1,
                  .row_patches = 1,
                  .block_keys = length,
                  .unit = hardware.unit,
                  .operands = {spec.dtype, spec.dtype}};
  auto [traits, registers] =
      (spec.backward ? backward_kernel : forward_kernel)(spec, platform.target, hardware, plan);
  // With no loop, S and O are never held together, and no copy is in flight among the products.
  if (!spec.backward)
    registers -= std::min(length, spec.v_head_dim) / 2 + (spec.bias ? length / 4 : 0);
  std::get<Plan>(traits.plan).spreads_copies = false;
  traits.one_block = true;
  traits.min_ctas_per_sm = resident_ctas(hardware, traits, registers);
  return traits;
}

}  // namespace attnjit::warp
