#include "families/hopper/wgmma.hpp"

#include <fmt/ranges.h>

namespace attnjit::hopper {
namespace {

constexpr auto ptx_types = make_names<DType>({{"f16", DType::fp16},
                                              {"bf16", DType::bf16},
                                              {"e4m3", DType::fp8_e4m3},
                                              {"e5m2", DType::fp8_e5m2},
                                              {"s8", DType::int8}});

std::string numbered(std::string_view before, int first, int count, std::string_view after = "") {
  std::vector<std::string> items;
  items.reserve(count);
  for (int i = first; i < first + count; ++i)
    items.push_back(fmt::format("{}{}{}", before, i, after));
  return fmt::format("{}", fmt::join(items, ", "));
}

/// Only floats have signs for A and B, and only 16-bit ones can be transposed.
std::string modifiers(const Wgmma& wgmma) {
  if (wgmma.a == DType::int8) return "";
  if (is_fp8(wgmma.a)) return ", 1, 1";
  if (wgmma.a_in_registers) return fmt::format(", 1, 1, {:d}", wgmma.b_transposed);
  return fmt::format(", 1, 1, {:d}, {:d}", wgmma.a_transposed, wgmma.b_transposed);
}

/// One instruction, for `columns` of the product from `first` on.
std::string statement(const Wgmma& wgmma, bool accumulate, int first, int columns) {
  const int results = columns / 2;
  const bool registers = wgmma.a_in_registers;
  const bool integer = wgmma.a == DType::int8;
  const std::string a = numbered("%", results, registers ? 4 : 1);
  const std::string output =
      fmt::format(R"("{}{}"(d[)", accumulate ? '+' : '=', integer ? 'r' : 'f');
  const int b = results + (registers ? 4 : 1);
  const std::string test =
      wgmma.restarts ? fmt::format("{{ .reg .pred adds; setp.eq.u32 adds, %{}, 0; ", b + 1) : "";
  return fmt::format(
      R"(      asm volatile("{test}wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.{d_type}.{a_type}.{b_type}"
                   " {{{d}}},"
                   " {a}, %{b}, {adds}{modifiers};{end}"
                   : {outputs}
                   : {a_inputs}, "l"(b({first})){flag});
)",
      fmt::arg("columns", columns), fmt::arg("depth", 32 / element_bytes(wgmma.a)),
      fmt::arg("d_type", integer ? "s32" : "f32"), fmt::arg("a_type", ptx_types.of(wgmma.a)),
      fmt::arg("b_type", ptx_types.of(wgmma.b)), fmt::arg("d", numbered("%", 0, results)),
      fmt::arg("a", registers ? "{" + a + "}" : a), fmt::arg("b", b), fmt::arg("test", test),
      fmt::arg("adds", wgmma.restarts ? "adds" : fmt::format("{:d}", accumulate)),
      fmt::arg("end", wgmma.restarts ? " }" : ""),
      fmt::arg("flag", wgmma.restarts ? R"(, "r"(restarts ? 1 : 0))" : ""),
      fmt::arg("modifiers", modifiers(wgmma)),
      fmt::arg("outputs", numbered(output, first / 2, results, "])")), fmt::arg("first", first),
      fmt::arg("a_inputs", registers ? numbered(R"("r"(a[)", 0, 4, "])") : R"("l"(a))"));
}

/// The wrapper's parameter `b(column)` gives the descriptor of B from that column on.
std::string wrapper(const Wgmma& wgmma, bool accumulate) {
  std::string body;
  for (int first = 0; first < wgmma.columns; first += wgmma.widest)
    body += statement(wgmma, accumulate, first, std::min(wgmma.widest, wgmma.columns - first));
  return fmt::format("    ATTNJIT_INLINE static void {}({} (&d)[{}], {}, auto b{}) {{\n{}    }}\n",
                     accumulate ? "add" : "assign", wgmma.a == DType::int8 ? "int" : "float",
                     wgmma.columns / 2, wgmma.a_in_registers ? "const u32 (&a)[4]" : "u64 a",
                     wgmma.restarts ? ", bool restarts = false" : "", body);
}

}  // namespace

std::string wgmma_struct(std::string_view name, const Wgmma& wgmma) {
  const bool assigns = !wgmma.restarts && (!wgmma.b_transposed || wgmma.a_transposed);
  return fmt::format("\n  struct {} {{\n    static constexpr int columns = {};\n{}{}  }};\n", name,
                     wgmma.columns, assigns ? wrapper(wgmma, false) : "", wrapper(wgmma, true));
}

}  // namespace attnjit::hopper
