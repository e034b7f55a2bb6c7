// What the tests that use the real compilers share.
#pragma once

#include "codegen/program.hpp"
#include "resolve/steps.hpp"
#include "runtime/settings.hpp"
#include "support/helpers.hpp"
#include "support/mods.hpp"
#include "support/plans.hpp"

namespace attnjit::test {

inline constexpr int shaped_kinds = 6;

inline Spec with_shaped_mask(Spec spec, int kind) {
  spec.tree_mask = kind == 0;
  spec.bit_mask = kind == 1;
  spec.bool_mask = kind == 2;
  spec.block_mask = kind == 3;
  if (kind == 4)
    spec.mods = {"", "return ids(batch, query) == ids(batch, key);", {{"ids", DType::int32, 2}}};
  if (kind == 5) add_score_mod(spec);
  return spec;
}

inline std::unique_ptr<Compiler> compiler_for(Target target) {
  const fs::path given = Settings::gather({}).compiler_place(target);
  // tools/dev installs these two where it can.
  fs::path own;
  if (target.sm < 75) own = target.is_amd() ? ATTNJIT_TEST_HIPRTC : ATTNJIT_TEST_NVRTC_12;
  return find_compiler({target, {}, given.empty() && fs::exists(own) ? own : given});
}

/// Why the installed compilers cannot serve a target; empty if they can.
inline std::string lack_of_compiler(Target target) {
  try {
    compiler_for(target)->compile({"", "", {}, {}, target, {}});
  } catch (const Error& error) {
    if (error.code() == ErrorCode::compiler_unavailable) return error.what();
  }
  return "";
}

inline Compiled check_compiles_cleanly(const Traits& traits) {
  CAPTURE(kernel_name(traits), traits.target.name());
  const Compiled compiled = compiler_for(traits.target)->compile(generate(traits));
  CAPTURE(compiled.log);
  CHECK_THAT(compiled.log, !has("warning #") && !has("warning :") && !has(" warning generated") &&
                               !has(" warnings generated") && !has("C75"));
  // With a wide O, long FP8 prefill spills a few words once for each tile.
  if (is_hopper_forward(traits) && hopper_plan(traits).transposed_first &&
      traits.spec.v_head_dim > 128) {
    CHECK(compiled.spilled_bytes <= 32);
  } else {
    if (!traits.target.is_amd()) CHECK_THAT(compiled.log, has(" 0 bytes spill stores"));
    CHECK(compiled.spilled_bytes == 0);
  }
  CHECK_FALSE(compiled.serialised);
  if (is_hopper_forward(traits)) {
    const char* product = traits.tile_rows < 64 ? "mma.sync" : "wgmma.mma_async";
    CHECK(compiled.assembly.find(product) != std::string::npos);
    CHECK(compiled.assembly.find("cp.async.bulk.tensor") != std::string::npos);
  }
  return compiled;
}

}  // namespace attnjit::test
