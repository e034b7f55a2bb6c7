// Compiles the warp family for each target that the installed compilers know.
#include <random>

#include "compile/assembly.hpp"
#include "families/common/kernels.hpp"
#include "support/eight_bit.hpp"

namespace attnjit::test {
namespace {

Traits warp_kernel(Target target, const Spec& spec, ShapeClass shape, bool values_in_keys = false) {
  return warp::family()
      .forward(nearest_on(target, spec), {target, target}, shape, values_in_keys)
      .traits;
}

/// Each dtype, layout, kind of mask, score feature and class of shape occurs in one.
std::vector<Traits> covering_kernels(Target target) {
  using enum MaskKind;
  constexpr DType bf16 = DType::bf16;
  Spec tree{DType::fp16, 72, 72, prefix, Layout::ragged};
  tree.tree_mask = true;
  tree.bias = DType::fp32;
  Spec mods = with_shaped_mask({bf16, 96, 96, none}, 2);
  add_mask_mod(mods);
  add_score_mod(mods);
  return {warp_kernel(target, {bf16, 128, 128, causal}, ShapeClass::plain),
          warp_kernel(target, {DType::fp16, 64, 64, none}, ShapeClass::plain),
          warp_kernel(target,
                      {.dtype = bf16,
                       .head_dim = 256,
                       .v_head_dim = 256,
                       .mask = window,
                       .layout = Layout::ragged,
                       .softcap = true,
                       .alibi = true,
                       .sinks = true},
                      ShapeClass::narrow),
          warp_kernel(target, {bf16, 576, 512, causal, Layout::paged}, ShapeClass::split_kv, true),
          warp_kernel(target, tree, ShapeClass::split_kv),
          warp_kernel(target, mods, ShapeClass::plain),
          warp_kernel(target, modes[7].on({bf16, 128, 128, causal}), ShapeClass::plain),
          warp_kernel(target, modes[3].on({bf16, 64, 64, none}), ShapeClass::plain),
          warp_kernel(target, modes[1].on({bf16, 128, 128, causal, Layout::paged}),
                      ShapeClass::few_rows)};
}

/// As the vendor's manual names it.
std::string score_instruction(const Traits& traits) {
  const DType dtype = warp_plan(traits).operands.qk;
  const std::string half = dtype == DType::bf16 ? "bf16" : "f16";
  const auto pick = [&](const std::string& in_16_bits, const char* in_int8, const char* in_fp8) {
    if (!is_quantised(traits.spec.dtype) || in_int8 == nullptr) return in_16_bits;
    return std::string(dtype == DType::int8 ? in_int8 : in_fp8);
  };
  const int gfx = traits.target.gfx;
  if (gfx == 0x90a) return "v_mfma_f32_16x16x16" + half;
  if (gfx == 0x1100) return "v_wmma_f32_16x16x16_" + half;
  if (gfx == 0x1201)
    return pick("v_wmma_f32_16x16x16_" + half, "v_wmma_i32_16x16x16_iu8",
                "v_wmma_f32_16x16x16_fp8_fp8");
  if (gfx != 0)
    return pick((gfx == 0x950 ? "v_mfma_f32_16x16x32_" : "v_mfma_f32_16x16x16_") + half,
                "v_mfma_i32_16x16x32_i8", "v_mfma_f32_16x16x32_fp8_fp8");
  if (traits.target.sm < 80)
    return traits.target.sm == 70 ? "mma.sync.aligned.m8n8k4" : "mma.sync.aligned.m16n8k8";
  return pick("m16n8k16.row.col.f32." + half, "m16n8k32.row.col.s32.s8",
              "m16n8k32.row.col.f32.e4m3");
}

void check_target(const char* name) {
  const Target target = Target::parse("", name);
  for (const Traits& traits : covering_kernels(target)) {
    const std::string assembly = assembly_of(traits);
    CAPTURE(kernel_name(traits), score_instruction(traits));
    CHECK(holds(assembly, score_instruction(traits)));
    if (target.sm >= 80) CHECK(holds(assembly, "cp.async"));
  }
}

}  // namespace

TEST_CASE("the warp family compiles cleanly for sm_70") { check_target("sm_70"); }
TEST_CASE("the warp family compiles cleanly for sm_75", "[.full]") { check_target("sm_75"); }
TEST_CASE("the warp family compiles cleanly for sm_80") { check_target("sm_80"); }
TEST_CASE("the warp family compiles cleanly for sm_86", "[.full]") { check_target("sm_86"); }
TEST_CASE("the warp family compiles cleanly for sm_89") { check_target("sm_89"); }
TEST_CASE("the warp family compiles cleanly for sm_90a", "[.full]") { check_target("sm_90a"); }
TEST_CASE("the warp family compiles cleanly for sm_100", "[.full]") { check_target("sm_100"); }
TEST_CASE("the warp family compiles cleanly for sm_120", "[.full]") { check_target("sm_120"); }
TEST_CASE("the warp family compiles cleanly for gfx90a", "[.full]") { check_target("gfx90a"); }
TEST_CASE("the warp family compiles cleanly for gfx942") { check_target("gfx942"); }
TEST_CASE("the warp family compiles cleanly for gfx950") { check_target("gfx950"); }
TEST_CASE("the warp family compiles cleanly for gfx1100") { check_target("gfx1100"); }
TEST_CASE("the warp family compiles cleanly for gfx1201") { check_target("gfx1201"); }

TEST_CASE("caches with scales compile cleanly for every instruction set", "[.full]") {
  const Target target = Target::parse("", GENERATE("sm_70", "sm_80", "sm_89", "gfx942", "gfx1201"));
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  const Spec paged{DType::bf16, 128, 128, MaskKind::causal, Layout::paged};
  for (const KvFormat format : {KvFormat::token_scales, KvFormat::nvfp4}) {
    const Spec spec = nearest_on(target, in_format(format, paged));
    check_compiles_cleanly(warp_kernel(target, spec, ShapeClass::few_rows));
    check_compiles_cleanly(common::append_traits(Layout::paged, spec, target));
  }
}

TEST_CASE("fp32 compiles cleanly to products in TF32") {
  const Target target{80};
  Spec spec{DType::fp32, 64, 64, MaskKind::causal};
  std::vector kernels{warp_kernel(target, spec, ShapeClass::plain),
                      warp_kernel(target, spec, ShapeClass::few_rows)};
  spec.backward = true;
  kernels.push_back(warp::family().backward(spec, {target, target}).traits);
  for (const Traits& traits : kernels)
    CHECK(holds(assembly_of(traits), "m16n8k8.row.col.f32.tf32"));
}

TEST_CASE("the warp family compiles cleanly for gfx950 with clang") {
  for (const Traits& traits : covering_kernels({.gfx = 0x950})) {
    if (!traits.spec.mods.empty()) continue;  // They need HIPRTC's header.
    const std::string assembly = assembly_by_clang(traits);
    CAPTURE(kernel_name(traits), score_instruction(traits));
    CHECK(holds(assembly, score_instruction(traits)));
    CHECK(holds(assembly, "ds_read_b64_tr_b16"));
    if (warp_plan(traits).operands.pv == DType::bf16) CHECK(holds(assembly, "v_cvt_pk_bf16_f32"));
  }
}

TEST_CASE("simt and the kernels of no family compile cleanly for AMD") {
  for (const Target target : {Target{.gfx = 0x942}, Target{.gfx = 0x1030}}) {
    if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
    const Spec spec = with_shaped_mask({.dtype = DType::bf16,
                                        .head_dim = 64,
                                        .v_head_dim = 64,
                                        .mask = MaskKind::prefix,
                                        .layout = Layout::ragged,
                                        .softcap = true},
                                       1);
    for (const Traits& traits : list_kernels(spec, target)) {
      if (traits.family() != Family::warp) check_compiles_cleanly(traits);
    }
  }
}

TEST_CASE("the kernel that quantises compiles cleanly for each vendor") {
  for (const Target target : {Target{80}, Target{90}, Target{.gfx = 0x942}}) {
    if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
    const std::vector<Traits> kernels =
        list_kernels({.head_dim = 64, .v_head_dim = 64, .quantize = DType::int8}, target);
    const auto found = std::ranges::find(kernels, KernelKind::quantize, &Traits::kind);
    REQUIRE(found != kernels.end());
    check_compiles_cleanly(*found);
  }
}

TEST_CASE("HIPRTC's output is the same each time, and a spill in it is noticed") {
  const Target target{.gfx = 0x1100};
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  Traits traits = warp_kernel(target, {DType::fp16, 128, 128}, ShapeClass::plain);
  traits.min_ctas_per_sm = 16;
  const Compiled compiled = compiler_for(target)->compile(generate(traits));
  CHECK(compiled.spilled_bytes > 0);
  CHECK((compiler_for(target)->compile(generate(traits)).binary == compiled.binary));
}

TEST_CASE("a target that HIPRTC does not know is an error that lists those that it does") {
  if (const std::string lack = lack_of_compiler({.gfx = 0x942}); !lack.empty()) skip(lack);
  CHECK_THAT(lack_of_compiler({.gfx = 0x19ff}), has("gfx942") && has("but not gfx19ff"));
}

TEST_CASE("random kernels of the warp family compile, and few of them spill", "[.full]") {
  const std::string name = GENERATE("sm_70", "sm_75", "sm_80", "sm_89", "sm_90a", "sm_120",
                                    "gfx90a", "gfx942", "gfx1100", "gfx1201");
  const Target target = Target::parse("", name);
  if (!lack_of_compiler(target).empty()) return;
  std::mt19937 random(target.sm + target.gfx);
  const auto below = [&](std::size_t count) { return static_cast<int>(random() % count); };
  std::vector<std::string> spilling;
  for (int trial = 0; trial < 60; ++trial) {
    const auto [dim, v_dim] = std::to_array<std::pair<int, int>>({{64, 64},
                                                                  {128, 128},
                                                                  {128, 128},
                                                                  {256, 256},
                                                                  {96, 96},
                                                                  {192, 128},
                                                                  {80, 80},
                                                                  {576, 512}})[below(8)];
    Spec spec{.dtype = DType::bf16,
              .head_dim = dim,
              .v_head_dim = v_dim,
              .mask = static_cast<MaskKind>(below(4)),
              .layout = static_cast<Layout>(below(3)),
              .softcap = below(5) == 0,
              .alibi = below(5) == 0,
              .sinks = below(5) == 0};
    if (below(8) == 0) spec.bias = DType::bf16;
    spec = with_shaped_mask(spec, below(std::size_t{3} * shaped_kinds));
    if (below(4) == 0) spec = modes.at(below(modes.size())).on(spec);
    const ShapeClass shape = std::array{ShapeClass::plain, ShapeClass::plain, ShapeClass::split_kv,
                                        ShapeClass::few_rows}[below(4)];
    const Traits traits = warp_kernel(target, spec, shape, below(2) == 0);
    if (compiler_for(target)->compile(generate(traits)).spilled_bytes > 0)
      spilling.push_back(kernel_name(traits));
  }
  CAPTURE(name, spilling);
  CHECK(spilling.size() <= 6);
}

}  // namespace attnjit::test
