#include "codegen/wgmma.hpp"

#include <fmt/ranges.h>

namespace attnjit {
namespace {

struct Wgmma {
  DType dtype;
  int columns;
  bool is_output;  ///< Its A, the weights, is in registers, and its B, V, is transposed.
};

std::string numbered(std::string_view before, int first, int count, std::string_view after = "") {
  std::vector<std::string> items;
  items.reserve(count);
  for (int i = first; i < first + count; ++i)
    items.push_back(fmt::format("{}{}{}", before, i, after));
  return fmt::format("{}", fmt::join(items, ", "));
}

std::string wrapper(const Wgmma& wgmma, bool accumulate) {
  const int results = wgmma.columns / 2;
  const bool registers = wgmma.is_output;
  const std::string a = numbered("%", results, registers ? 4 : 1);
  return fmt::format(
      R"(    ATTNJIT_INLINE static void {name}(float (&d)[{results}], {a_parameter}, u64 b) {{
      asm volatile("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{type}.{type}"
                   " {{{d}}},"
                   " {a}, %{b}, {accumulate:d}, 1, 1, {transpose_a}{transpose_b:d};"
                   : {outputs}
                   : {a_inputs}, "l"(b));
    }}
)",
      fmt::arg("name", accumulate ? "add" : "assign"), fmt::arg("results", results),
      fmt::arg("a_parameter", registers ? "const u32 (&a)[4]" : "u64 a"),
      fmt::arg("columns", wgmma.columns),
      fmt::arg("type", wgmma.dtype == DType::fp16 ? "f16" : "bf16"),
      fmt::arg("d", numbered("%", 0, results)), fmt::arg("a", registers ? "{" + a + "}" : a),
      fmt::arg("b", results + (registers ? 4 : 1)), fmt::arg("accumulate", accumulate),
      fmt::arg("transpose_a", registers ? "" : "0, "), fmt::arg("transpose_b", wgmma.is_output),
      fmt::arg("outputs", numbered(accumulate ? R"("+f"(d[)" : R"("=f"(d[)", 0, results, "])")),
      fmt::arg("a_inputs", registers ? numbered(R"("r"(a[)", 0, 4, "])") : R"("l"(a))"));
}

}  // namespace

std::string wgmma_wrappers(const Traits& traits) {
  const Wgmma score{traits.spec.dtype, traits.block_keys, false};
  const auto output = [&](std::string_view name, int columns) {
    return fmt::format("\n  struct {} {{\n    static constexpr int columns = {};\n{}  }};\n", name,
                       columns, wrapper({traits.spec.dtype, columns, true}, true));
  };
  std::string structs = fmt::format("\n  struct ScoreInstruction {{\n{}{}  }};\n",
                                    wrapper(score, false), wrapper(score, true));
  structs += output("OutputInstruction", traits.tile_columns);
  if (traits.hopper.wide)
    structs += output("FollowerInstruction", traits.spec.v_head_dim - traits.tile_columns);
  return structs;
}

}  // namespace attnjit
