// Compiles the kernels that only `bench --trace` and `tune` ask for.
#include "compile/compile.hpp"
#include "resolve/candidates.hpp"
#include "resolve/choice.hpp"
#include "resolve/resolve.hpp"
#include "support/eight_bit.hpp"

namespace attnjit::test {
namespace {

/// It may spill: a trace says so, and `tune` drops it.
Compiled check_compiles(const Traits& traits) {
  const std::string plan = traits.kind == KernelKind::forward ? plan_name(traits) : "";
  CAPTURE(kernel_name(traits), plan, traits.target.name());
  Compiled compiled;
  CHECK_NOTHROW(compiled = compiler_for(traits.target)->compile(generate(traits)));
  return compiled;
}

void check_traced(Traits traits) {
  traits.traced = true;
  const Compiled compiled = check_compiles(traits);
  if (!traits.target.is_amd()) CHECK_THAT(compiled.assembly, has("%globaltimer"));
}

Target compilable(const std::string& name) {
  const Target target = Target::parse("", name);
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  return target;
}

}  // namespace

TEST_CASE("a traced kernel compiles for each kind of clock") {
  const Target target = compilable(GENERATE("sm_90a", "gfx942", "gfx1100"));
  check_traced(usual_kernel({DType::fp16, 32, 32}, target, ShapeClass::few_rows));
}

TEST_CASE("Hopper's candidates with the oddest blocks compile") {
  const Target target = compilable("sm_90a");
  std::set<int> wanted{80, 176};
  for (const Traits& traits :
       list_candidates({DType::bf16, 64, 64}, target, {}, ShapeClass::plain)) {
    if (wanted.erase(traits.block_keys) > 0) check_compiles(traits);
  }
  CHECK(wanted.empty());
}

TEST_CASE("every main loop compiles traced", "[.full]") {
  const Target target = compilable(GENERATE("sm_90a", "sm_80", "gfx942", "gfx1100"));
  Spec spec{DType::bf16, 128, 128, MaskKind::causal};
  check_traced(usual_kernel(spec, target, ShapeClass::plain));
  check_traced(usual_kernel(spec, target, ShapeClass::split_kv));
  check_traced(fallback_kernel(spec, target));
  if (target.is_hopper()) {
    check_traced(usual_kernel(modes[0].on(spec), target, ShapeClass::large));
    check_traced(usual_kernel(modes[1].on(spec), target, ShapeClass::few_rows));
    check_traced(usual_kernel({DType::bf16, 576, 512}, target, ShapeClass::split_kv));
  }
  spec.backward = true;
  for (const Traits& traits : list_main_kernels(spec, target, {})) check_traced(traits);
}

TEST_CASE("every candidate of Hopper's usual calls compiles", "[.full]") {
  const Target target = compilable("sm_90a");
  using enum MaskKind;
  for (const Spec& spec :
       {Spec{DType::bf16, 64, 64}, Spec{DType::bf16, 128, 128, causal},
        Spec{DType::fp16, 256, 256, causal}, Spec{DType::bf16, 128, 128, window, Layout::paged}}) {
    for (const ShapeClass shape : {ShapeClass::plain, ShapeClass::split_kv}) {
      for (const Traits& traits : list_candidates(spec, target, {}, shape)) check_compiles(traits);
    }
  }
}

}  // namespace attnjit::test
