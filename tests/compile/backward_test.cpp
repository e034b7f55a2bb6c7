// Compiles the backward kernels of each family.
#include <sstream>

#include "compile/assembly.hpp"
#include "resolve/resolve.hpp"

namespace attnjit::test {
namespace {

Spec for_training(Spec spec) {
  spec.backward = true;
  return spec;
}

/// Each has tiles of another shape on Hopper.
std::vector<Spec> training_specs() {
  using enum MaskKind;
  Spec heavy{.dtype = DType::fp16,
             .head_dim = 64,
             .v_head_dim = 64,
             .mask = prefix,
             .layout = Layout::ragged,
             .softcap = true,
             .sinks = true};
  heavy.dropout = true;
  return {for_training({DType::bf16, 128, 128, causal, Layout::ragged}),
          for_training({DType::bf16, 64, 64, causal}), for_training(heavy),
          for_training({DType::fp16, 256, 256, none})};
}

void check_main_backward_kernel(const Spec& spec, Target target, bool splits = false) {
  const Traits traits = list_main_kernels(spec, target, {}).at(splits ? 1 : 0);
  CHECK(traits.splits_sums() == splits);
  const Compiled compiled = check_compiles_cleanly(traits);
  if (traits.family() == Family::hopper) CHECK_THAT(compiled.assembly, has("wgmma.mma_async"));
}

/// The stretches of an AMD kernel, from a barrier to a matrix product, that load from global memory
/// and wait for none of it.
int count_prefetches(const std::string& assembly) {
  std::istringstream lines(assembly);
  int count = 0;
  bool loads = false;
  bool unhindered = false;
  for (std::string line; std::getline(lines, line);) {
    if (holds(line, "s_barrier")) {
      loads = false;
      unhindered = true;
    }
    loads = loads || holds(line, "global_load_dwordx4");
    if (unhindered && loads && holds(line, "v_mfma")) ++count;
    if (holds(line, "vmcnt") || holds(line, "v_mfma")) unhindered = false;
  }
  return count;
}

}  // namespace

TEST_CASE("the backward kernels compile cleanly with bidirectional ranges", "[.full]") {
  for (Spec spec :
       {Spec{DType::bf16, 64, 64, MaskKind::causal}, Spec{DType::bf16, 128, 128, MaskKind::causal},
        Spec{DType::bf16, 128, 128, MaskKind::window, Layout::ragged},
        Spec{DType::bf16, 256, 256, MaskKind::window}}) {
    spec.bidirectional_ranges = true;
    check_main_backward_kernel(for_training(spec), {90});
  }
}

TEST_CASE("the backward kernels compile cleanly for Hopper") {
  const Target target = Target::parse("", "sm_90a");
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  for (const Spec& spec : training_specs()) check_main_backward_kernel(spec, target);
  check_main_backward_kernel(training_specs()[0], target, true);
  check_compiles_cleanly(
      list_main_kernels(training_specs()[0], target, {}).at(2));  // The long one.
  check_main_backward_kernel(for_training({DType::bf16, 192, 128, MaskKind::causal}), target);
  for (const Traits& traits : list_kernels(training_specs()[2], target)) {
    if (traits.spec.backward && !traits.is_main()) check_compiles_cleanly(traits);
  }
}

TEST_CASE("the backward kernels for one block compile cleanly") {
  if (const std::string lack = lack_of_compiler({90}); !lack.empty()) skip(lack);
  Spec padded{DType::bf16, 96, 96};
  padded.bool_mask = true;
  int compiled = 0;
  for (const Spec& spec : {training_specs()[0], training_specs()[1], for_training(padded)}) {
    for (const Traits& traits : list_main_kernels(spec, {90}, Family::hopper)) {
      if (!traits.one_block || traits.splits_sums()) continue;
      check_compiles_cleanly(traits);
      ++compiled;
    }
  }
  CHECK(compiled == 4);
}

TEST_CASE("the kernels that store dS compile cleanly, split or not, and so does their product") {
  if (const std::string lack = lack_of_compiler({90}); !lack.empty()) skip(lack);
  int compiled = 0;
  for (const Traits& traits : list_kernels(training_specs()[3], {90})) {
    if (!traits.stores_ds && traits.kind != KernelKind::dq_product) continue;
    check_compiles_cleanly(traits);
    ++compiled;
  }
  CHECK(compiled == 3);
}

TEST_CASE("warp's backward kernel of one pass compiles cleanly") {
  const Target target{80};
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  const Spec spec = for_training(
      GENERATE(Spec{DType::bf16, 128, 128, MaskKind::causal}, Spec{DType::fp32, 64, 64}));
  const Traits traits = list_main_kernels(spec, target, {}).at(2);
  CHECK_THAT(kernel_name(traits), has("one_pass"));
  check_compiles_cleanly(traits);
}

TEST_CASE("a learned table of distances keeps its sums in registers", "[.full]") {
  const Target target = Target::parse("", GENERATE("sm_90a", "sm_80", "gfx942"));
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  Spec spec = for_training({DType::bf16, 128, 128, MaskKind::causal});
  spec.mods = {.score = "return score + table(head, position - key);",
               .inputs = {{"table", DType::fp32, 2}},
               .derivative = "table.derivative(head, position - key) += 1; return 1;"};
  const Compiled compiled = check_compiles_cleanly(list_main_kernels(spec, target, {}).front());
  CHECK_FALSE(holds(compiled.assembly, "st.local"));
}

TEST_CASE("a backward kernel compiles cleanly for each instruction set") {
  const std::string name = GENERATE("sm_80", "sm_75", "sm_70", "gfx942", "gfx1100", "gfx1201");
  const Target target = Target::parse("", name);
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  check_main_backward_kernel(for_training({DType::fp16, 128, 128, MaskKind::causal}), target);
}

TEST_CASE("the backward kernels that split their sums compile cleanly", "[.full]") {
  const std::string name = GENERATE("sm_90a", "sm_80", "gfx942");
  const Target target = Target::parse("", name);
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  for (const Spec& spec : training_specs()) check_main_backward_kernel(spec, target, true);
}

TEST_CASE("the backward kernel of head dim 512 compiles cleanly", "[.full]") {
  const Target target{GENERATE(80, 86, 90)};
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  check_main_backward_kernel(for_training({DType::bf16, 512, 512, MaskKind::causal}), target);
}

TEST_CASE("CDNA's backward kernels do not spill, and both passes multiply under a prefetch") {
  const Target target{.gfx = GENERATE(0x90a, 0x942, 0x950)};
  for (Spec spec : training_specs()) {
    spec.dtype = DType::bf16;
    const Traits traits = list_main_kernels(spec, target, {}).front();
    const std::string assembly =
        target.gfx == 0x950 ? assembly_by_clang(traits) : assembly_of(traits);
    CAPTURE(target.name(), kernel_name(traits));
    if (!spec.dropout) CHECK(count_prefetches(assembly) >= 2);
    if (traits.min_ctas_per_sm == 2) CHECK_FALSE(holds(assembly, "v_accvgpr"));
    if (target.gfx != 0x950) continue;
    CHECK(holds(assembly, "ds_read_b64_tr_b16"));
    CHECK(holds(assembly, "v_cvt_pk_bf16_f32"));
  }
}

}  // namespace attnjit::test
