// The kernels of sparse attention.
#include "compile/compile.hpp"
#include "support/eight_bit.hpp"

namespace attnjit::test {
namespace {

/// `features` has a bit for blocks, and one for a second cache.
Spec with_key_lists(Spec spec, int features) {
  spec.key_indices = true;
  spec.key_blocks = (features & 1) != 0;
  spec.extra_key_indices = spec.sinks = (features & 2) != 0;
  return spec;
}

}  // namespace

TEST_CASE("key lists compile cleanly") {
  const Target target = GENERATE(Target{90}, Target{.gfx = 0x942});
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  check_compiles_cleanly(
      usual_kernel(with_key_lists({DType::bf16, 128, 128}, 3), target, ShapeClass::few_rows));
}

TEST_CASE("key lists compile cleanly in every loop", "[.full]") {
  const Target target = GENERATE(Target{90}, Target{80}, Target{.gfx = 0x942});
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  for (const Spec& spec :
       {with_key_lists({DType::bf16, 128, 128}, 0), with_key_lists({DType::bf16, 256, 256}, 3),
        with_key_lists({DType::bf16, 576, 512}, 0), with_key_lists({DType::bf16, 512, 512}, 2),
        with_key_lists(modes[5].on({DType::bf16, 128, 128}), 1)}) {
    for (const Traits& traits : list_kernels(spec, target)) {
      if (traits.is_main()) check_compiles_cleanly(traits);
    }
  }
}

}  // namespace attnjit::test
