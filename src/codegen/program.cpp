#include "codegen/program.hpp"

#include "codegen/mods.hpp"
#include "codegen/templates.hpp"
#include "codegen/wgmma.hpp"

namespace attnjit {

Program generate(const Traits& traits) {
  std::string members;
  for (const Constant& constant : constants(traits)) {
    members += fmt::format("  static constexpr {} {} = {};\n", constant.is_flag ? "bool" : "int",
                           constant.name, constant.text());
  }
  const ModSpec& mods = traits.spec.mods;
  if (!mods.score.empty()) members += "  using ScoreMod = UserScoreMod;\n";
  if (!mods.mask.empty()) members += "  using MaskMod = UserMaskMod;\n";
  if (traits.hopper.warpgroups > 0) members += wgmma_wrappers(traits);

  const std::string name = kernel_name(traits);
  std::string source =
      mod_source(traits) +
      fmt::format(R"(#include "kernels/{group}/{stage}.hpp"

using namespace attnjit::device;

struct Traits {{
  using Element = {element};
  using Bias = {bias};
{members}}};

extern "C" __global__ void __launch_bounds__(Traits::threads, Traits::least_blocks)
{name}(const __grid_constant__ {group}::Params params) {{
  {group}::{stage}<Traits>(params);
}}
)",
                  fmt::arg("group", kernel_group(traits)),
                  fmt::arg("element", dtype_names.of(traits.spec.dtype)),
                  fmt::arg("bias", dtype_names.of(traits.spec.bias.value_or(DType::fp32))),
                  fmt::arg("stage", stage_names.of(traits.stage)), fmt::arg("members", members),
                  fmt::arg("name", name));
  Program program{name, std::move(source), embedded_templates(), {"-std=c++20"}, traits.target, {}};
  if (!mods.score.empty()) program.user_files.emplace_back("score_mod");
  if (!mods.mask.empty()) program.user_files.emplace_back("mask_mod");
  return program;
}

}  // namespace attnjit
