// Hopper's MLA loop, whose warpgroups have no register to spare.
#include "compile/compile.hpp"
#include "families/family.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

enum class Keys : std::uint8_t { paged, listed, listed_twice };

void check_mla(int head_dim, KvFormat format, Keys keys, ShapeClass shape) {
  Spec spec{DType::bf16, head_dim, 512};
  spec.kv_format = format;
  if (format != KvFormat::plain) spec.set_k_dtype(DType::fp8_e4m3);
  spec.key_indices = keys != Keys::paged;
  spec.extra_key_indices = spec.sinks = keys == Keys::listed_twice;
  if (keys == Keys::paged) spec.mask = MaskKind::causal, spec.layout = Layout::paged;
  const Traits traits = hopper::family().forward(spec, {{90}, {90}}, shape, true).traits;
  REQUIRE(hopper_plan(traits).mla);
  check_compiles_cleanly(traits);
}

}  // namespace

TEST_CASE("the MLA loop compiles cleanly for listed FP8 rows") {
  if (const std::string lack = lack_of_compiler({90}); !lack.empty()) skip(lack);
  check_mla(576, KvFormat::mla_656, Keys::listed, ShapeClass::split_kv);
}

TEST_CASE("the MLA loop compiles cleanly in every width and format", "[.full]") {
  if (const std::string lack = lack_of_compiler({90}); !lack.empty()) skip(lack);
  const auto [head_dim, format] =
      GENERATE(std::pair(576, KvFormat::plain), std::pair(512, KvFormat::plain),
               std::pair(576, KvFormat::mla_656), std::pair(512, KvFormat::mla_584),
               std::pair(512, KvFormat::mla_528));
  // With a second cache, 16-bit rows of 576 spill a register.
  const bool spills = head_dim == 576 && format == KvFormat::plain;
  const ShapeClass shape =
      GENERATE(ShapeClass::few_rows, ShapeClass::some_rows, ShapeClass::split_kv);
  check_mla(head_dim, format, Keys::paged, shape);
  check_mla(head_dim, format, Keys::listed, shape);
  if (!spills) check_mla(head_dim, format, Keys::listed_twice, shape);
}

}  // namespace attnjit::test
