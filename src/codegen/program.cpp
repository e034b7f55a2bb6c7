#include "codegen/program.hpp"

#include "codegen/constants.hpp"
#include "codegen/mods.hpp"
#include "codegen/templates.hpp"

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
  for (const Constant& constant : constants(traits)) {
    members += fmt::format("  static constexpr {} {} = {};\n", constant.is_flag ? "bool" : "int",
                           constant.name, constant.text());
  }
  const ModSpec& mods = spec.mods;
  if (!mods.score.empty()) members += "  using ScoreMod = UserScoreMod;\n";
  if (!mods.derivative.empty()) members += "  using ScoreDerivative = UserScoreDerivative;\n";
  if (!mods.mask.empty()) members += "  using MaskMod = UserMaskMod;\n";
  const FamilySource own = traits.family() ? family_of(traits).source(traits) : FamilySource{};
  members += own.members;

  const KernelTemplate kernel = template_of(traits);
  const std::string name = kernel_name(traits);
  std::string source =
      own.includes + fmt::format("#include \"kernels/{}/{}.hpp\"\n", kernel.folder, kernel.name);
  add_mod_source(source, traits);
  source += fmt::format(R"(
using namespace attnjit::device;

struct Traits {{
{members}}};

extern "C" __global__ void __launch_bounds__(Traits::threads, Traits::min_ctas_per_sm)
{name}(const {in_place}{folder}::Params params) {{
  {folder}::{function}<Traits>(params);
}}
)",
                        fmt::arg("folder", kernel.folder), fmt::arg("function", kernel.name),
                        fmt::arg("in_place", traits.target.is_amd() ? "" : "__grid_constant__ "),
                        fmt::arg("members", members), fmt::arg("name", name));
  Program program{name, std::move(source), embedded_templates(), {"-std=c++20"}, traits.target, {}};
  if (traits.target.is_amd()) {
    // HIPRTC's header is slow to read, and only mods need its maths.
    program.options.insert(
        program.options.end(),
        {"-O3", mods.empty() ? "--hiprtc-no-builtin-header" : "-Werror=return-type"});
  } else {
    program.options.emplace_back("-default-device");  // Else a generic lambda counts as host code.
  }
  if (!mods.score.empty()) program.user_files.emplace_back("score_mod");
  if (!mods.derivative.empty()) program.user_files.emplace_back("score_mod_derivative");
  if (!mods.mask.empty()) program.user_files.emplace_back("mask_mod");
  return program;
}

}  // namespace attnjit
