#include "codegen/program.hpp"

#include "codegen/mods.hpp"
#include "codegen/templates.hpp"
#include "codegen/wgmma.hpp"

namespace attnjit {

Program generate(const Traits& traits) {
  const Spec& spec = traits.spec;
  std::string members;
  const auto add_type = [&](std::string_view name, DType dtype) {
    members += fmt::format("  using {} = {};\n", name, dtype_names.of(dtype));
  };
  add_type("Element", spec.dtype);
  add_type("Key", spec.k_dtype());
  add_type("Value", spec.v_dtype());
  add_type("Out", spec.out_dtype());
  add_type("Bias", spec.bias.value_or(DType::fp32));
  if (traits.hopper.warpgroups > 0) {
    add_type("ScoreOperand", traits.operands.scores);
    add_type("Weight", traits.operands.weights);
  }
  for (const Constant& constant : constants(traits)) {
    members += fmt::format("  static constexpr {} {} = {};\n", constant.is_flag ? "bool" : "int",
                           constant.name, constant.text());
  }
  const ModSpec& mods = spec.mods;
  if (!mods.score.empty()) members += "  using ScoreMod = UserScoreMod;\n";
  if (!mods.mask.empty()) members += "  using MaskMod = UserMaskMod;\n";
  if (traits.hopper.warpgroups > 0) members += wgmma_wrappers(traits);

  const std::string name = kernel_name(traits);
  std::string source =
      mod_source(traits) + fmt::format(R"(#include "kernels/{group}/{stage}.hpp"

using namespace attnjit::device;

struct Traits {{
{members}}};

extern "C" __global__ void __launch_bounds__(Traits::threads, Traits::least_blocks)
{name}(const __grid_constant__ {group}::Params params) {{
  {group}::{stage}<Traits>(params);
}}
)",
                                       fmt::arg("group", kernel_group(traits)),
                                       fmt::arg("stage", stage_names.of(traits.stage)),
                                       fmt::arg("members", members), fmt::arg("name", name));
  // Without the second option, a generic lambda counts as host code.
  Program program{name,
                  std::move(source),
                  embedded_templates(),
                  {"-std=c++20", "-default-device"},
                  traits.target,
                  {}};
  if (!mods.score.empty()) program.user_files.emplace_back("score_mod");
  if (!mods.mask.empty()) program.user_files.emplace_back("mask_mod");
  return program;
}

}  // namespace attnjit
