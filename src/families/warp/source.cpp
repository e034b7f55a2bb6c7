// The names of the warp family's kernels, and what it adds to their source.
#include "families/warp/family.hpp"

namespace attnjit::warp {
namespace {

struct UnitSource {
  MatrixUnit unit;
  std::string_view header;  ///< Under templates/arch.
  std::string_view name;
};

constexpr auto unit_sources = std::to_array<UnitSource>({
    {MatrixUnit::volta, "nvidia/volta_unit.hpp", "VoltaUnit"},
    {MatrixUnit::turing, "nvidia/ampere_unit.hpp", "TuringUnit"},
    {MatrixUnit::ampere, "nvidia/ampere_unit.hpp", "AmpereUnit"},
    {MatrixUnit::cdna2, "amd/unit.hpp", "Cdna2Unit"},
    {MatrixUnit::cdna3, "amd/unit.hpp", "Cdna3Unit"},
    {MatrixUnit::cdna4, "amd/cdna4_unit.hpp", "Cdna4Unit"},
    {MatrixUnit::rdna3, "amd/unit.hpp", "Rdna3Unit"},
    {MatrixUnit::rdna4, "amd/unit.hpp", "Rdna4Unit"},
});
constexpr UnitSource tf32_source{MatrixUnit::ampere, "nvidia/tf32_unit.hpp", "Tf32Unit"};

}  // namespace

std::string WarpFamily::plan_suffix(const Traits& traits) const {
  const auto& plan = std::get<Plan>(traits.plan);
  return fmt::format("-w{}x{}{}", plan.row_warps, plan.column_warps,
                     plan.holds_queries ? "-held" : "");
}

std::string_view WarpFamily::name_suffix(const Traits& traits) const {
  if (traits.one_block) return "_short";
  if (std::get<Plan>(traits.plan).one_pass) return "_one_pass";
  if (std::get<Plan>(traits.plan).loose.k > 0) return "_loose";
  return traits.split_kv ? "_split" : "";
}

std::vector<Constant> WarpFamily::constants(const Traits& traits) const {
  const auto& plan = std::get<Plan>(traits.plan);
  std::vector<Constant> all{{"column_warps", plan.column_warps},
                            {"row_patches", plan.row_patches},
                            {"loose_head_dim", plan.loose.k},
                            {"loose_v_head_dim", plan.loose.v},
                            Constant::flag("holds_queries", plan.holds_queries),
                            Constant::flag("spreads_copies", plan.spreads_copies),
                            Constant::flag("splits_terms", plan.splits_terms),
                            Constant::flag("stages_queries", plan.stages_queries),
                            Constant::flag("values_in_keys", plan.values_in_keys)};
  if (traits.spec.backward) {
    all.insert(all.end(), {Constant::flag("prefetches", plan.prefetches),
                           Constant::flag("one_pass", plan.one_pass),
                           {"atomic_floats", traits.target.sm >= 90 ? 4 : 1}});
  }
  return all;
}

FamilySource WarpFamily::source(const Traits& traits) const {
  const auto& plan = std::get<Plan>(traits.plan);
  const UnitSource& unit = plan.operands.qk == DType::fp32
                               ? tf32_source
                               : *std::ranges::find(unit_sources, plan.unit, &UnitSource::unit);
  return {fmt::format("#include \"arch/{}\"\n", unit.header),
          fmt::format("  using QkUnit = {0}<{1}>;\n  using PvUnit = {0}<{2}>;\n", unit.name,
                      dtype_names.of(plan.operands.qk), dtype_names.of(plan.operands.pv))};
}

}  // namespace attnjit::warp
