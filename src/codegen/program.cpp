#include "codegen/program.hpp"

#include "codegen/templates.hpp"
#include "codegen/wgmma.hpp"

namespace attnjit {

Program generate(const Traits& traits) {
  std::string members;
  for (const Constant& constant : constants(traits)) {
    members += fmt::format("  static constexpr {} {} = {};\n", constant.is_flag ? "bool" : "int",
                           constant.name, constant.text());
  }
  if (traits.hopper.warpgroups > 0) members += wgmma_wrappers(traits);

  const std::string name = kernel_name(traits);
  std::string source =
      fmt::format(R"(#include "kernels/{family}/{stage}.hpp"

using namespace attnjit::device;

struct Traits {{
  using Element = {element};
  using Bias = {bias};
{members}}};

extern "C" __global__ void __launch_bounds__(Traits::threads, 1)
{name}(const __grid_constant__ {family}::Params params) {{
  {family}::{stage}<Traits>(params);
}}
)",
                  fmt::arg("family", family_names.of(traits.family)),
                  fmt::arg("element", dtype_names.of(traits.spec.dtype)),
                  fmt::arg("bias", dtype_names.of(traits.spec.bias.value_or(DType::fp32))),
                  fmt::arg("stage", stage_names.of(traits.stage)), fmt::arg("members", members),
                  fmt::arg("name", name));
  return {name, std::move(source), embedded_templates(), {"-std=c++20"}, traits.target};
}

}  // namespace attnjit
