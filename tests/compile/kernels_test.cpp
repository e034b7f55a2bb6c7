// Compiles kernels with the real NVRTC. Nothing here runs them.
#include <set>

#include "compile/compile.hpp"
#include "resolve/choice.hpp"
#include "resolve/resolve.hpp"
#include "support/eight_bit.hpp"
#include "support/mixed_mods.hpp"

namespace attnjit::test {
namespace {

/// Every value of each compiled-in feature, but for the dims and those of with_shaped_mask().
std::vector<Spec> feature_combinations() {
  std::vector<Spec> specs;
  for (int bits = 0; bits < 2 * 4 * 8 * 3 * 3; ++bits) {
    const DType dtype = bits % 2 == 0 ? DType::bf16 : DType::fp16;
    const std::array<std::optional<DType>, 3> biases{std::nullopt, dtype, DType::fp32};
    specs.push_back({.dtype = dtype,
                     .head_dim = 0,
                     .v_head_dim = 0,
                     .mask = static_cast<MaskKind>(bits / 2 % 4),
                     .layout = static_cast<Layout>(bits / 64 % 3),
                     .softcap = (bits & 8) != 0,
                     .alibi = (bits & 16) != 0,
                     .sinks = (bits & 32) != 0,
                     .bias = biases[bits / 192]});
  }
  return specs;
}

/// What a kernel contributes to a pairwise cover of the tile shape and the features.
std::vector<int> pairs_of(const Traits& traits) {
  const Spec& spec = traits.spec;
  const int shape =
      (traits.tile_rows + traits.block_keys / 32) * 512 + (spec.head_dim + spec.v_head_dim) / 8;
  const std::array values{shape,
                          static_cast<int>(spec.dtype),
                          static_cast<int>(spec.mask),
                          static_cast<int>(spec.layout),
                          spec.softcap ? 1 : 0,
                          spec.alibi ? 1 : 0,
                          spec.sinks ? 1 : 0,
                          spec.bias ? 1 : 0};
  std::vector<int> pairs;
  for (int a = 0; a < 8; ++a) {
    for (int b = a + 1; b < 8; ++b) pairs.push_back(((values[a] * 8 + values[b]) * 8 + a) * 8 + b);
  }
  return pairs;
}

std::vector<Traits> hopper_kernels(const Spec& spec) {
  return list_kernels(spec, {90}, Family::hopper);
}

/// The quick run leaves most batch-invariant kernels to the full one.
enum class Invariant : bool { skipped, checked };

void check_hopper(const Spec& spec, Invariant invariant = Invariant::checked) {
  for (const Traits& traits : hopper_kernels(spec)) {
    if (traits.batch_invariant && invariant == Invariant::skipped) continue;
    if (traits.family() == Family::hopper || traits.kind == KernelKind::merge ||
        traits.kind == KernelKind::widen_kv)
      check_compiles_cleanly(traits);
  }
}

void check_shaped(int kind, bool wide, Invariant invariant) {
  const Spec spec = wide ? Spec{DType::fp16, 256, 256, MaskKind::window, Layout::paged}
                         : Spec{DType::bf16, 128, 128, MaskKind::causal};
  for (const Traits& traits : hopper_kernels(with_shaped_mask(spec, kind))) {
    if (traits.batch_invariant && invariant == Invariant::skipped) continue;
    if (is_hopper_forward(traits) || traits.kind == KernelKind::derive_block_mask ||
        traits.kind == KernelKind::evaluate_mask)
      check_compiles_cleanly(traits);
  }
}

void check_mode(int mode, const Spec& plain, Invariant invariant = Invariant::checked) {
  const Spec spec = modes.at(mode).on(plain);
  check_hopper(spec, invariant);
  const std::string source = generate(hopper_kernels(spec).front()).source;
  CHECK((source.find("k32.") != std::string::npos) == is_quantised(spec.dtype));
}

void check_usual_modes(Invariant invariant) {
  check_mode(0, {DType::bf16, 128, 128, MaskKind::causal}, invariant);
  check_mode(7, {DType::bf16, 256, 256, MaskKind::none}, invariant);
  check_mode(1, {DType::bf16, 128, 128, MaskKind::causal, Layout::paged}, invariant);
}

std::vector<Traits> forward_kernels(std::span<const std::pair<int, int>> dims) {
  std::vector<Traits> kernels;
  for (Spec spec : feature_combinations()) {
    for (const auto& both : dims) {
      std::tie(spec.head_dim, spec.v_head_dim) = both;
      std::ranges::copy_if(hopper_kernels(spec), std::back_inserter(kernels), is_hopper_forward);
    }
  }
  return kernels;
}

/// Chosen greedily, until each pair of values that occurs in any kernel occurs in one of these.
std::vector<Traits> pairwise_cover() {
  const std::vector<Traits> candidates = forward_kernels(std::vector<std::pair<int, int>>{
      {128, 128}, {64, 64}, {192, 128}, {256, 256}, {96, 96}, {576, 512}});
  std::vector<std::vector<int>> uncovered(candidates.size());
  std::ranges::transform(candidates, uncovered.begin(), pairs_of);
  std::vector<Traits> cover;
  while (true) {
    const auto best = std::ranges::max_element(uncovered, {}, &std::vector<int>::size);
    if (best->empty()) return cover;
    cover.push_back(candidates[best - uncovered.begin()]);
    const std::set<int> covered(best->begin(), best->end());
    for (std::vector<int>& pairs : uncovered)
      std::erase_if(pairs, [&](int pair) { return covered.contains(pair); });
  }
}

/// One kernel for each tile shape, at the widest dims that it takes, with as few features as it
/// can.
std::vector<Traits> one_of_each_shape() {
  std::vector<std::pair<int, int>> dims;
  for (int dim = 256; dim > 0; dim -= 32) {
    for (int v_dim = 256; v_dim > 0; v_dim -= 32) dims.emplace_back(dim, v_dim);
  }
  std::vector<Traits> kernels = forward_kernels(dims);
  std::set<hopper::ForwardPlan> seen;
  std::erase_if(kernels,
                [&](const Traits& traits) { return !seen.insert(hopper_plan(traits)).second; });
  return kernels;
}

}  // namespace

TEST_CASE("every Hopper tile shape compiles cleanly") {
  for (const Traits& traits : one_of_each_shape()) check_compiles_cleanly(traits);
}

TEST_CASE("the usual Hopper kernels compile cleanly") {
  bool causal = false;
  for (const auto& [dim, v_dim] :
       {std::pair(64, 64), {72, 72}, {128, 128}, {192, 128}, {256, 256}, {8, 8}, {576, 512}}) {
    check_hopper({DType::bf16, dim, v_dim, (causal = !causal) ? MaskKind::causal : MaskKind::none},
                 dim == 128 ? Invariant::checked : Invariant::skipped);
  }
}

TEST_CASE("a pairwise cover of Hopper features compiles cleanly", "[.full]") {
  for (const Traits& traits : pairwise_cover()) check_compiles_cleanly(traits);
}

TEST_CASE("each shaped mask and mod compiles cleanly, for prefill and for decode") {
  const int kind = GENERATE(range(0, shaped_kinds));
  check_shaped(kind, kind % 4 == 0, Invariant::skipped);
}

TEST_CASE("each shaped mask and mod compiles cleanly at either head dim", "[.full]") {
  const int kind = GENERATE(range(0, shaped_kinds));
  check_shaped(kind, GENERATE(false, true), Invariant::checked);
}

TEST_CASE("three warpgroups take long blocks under a block mask, and compile cleanly", "[.full]") {
  Spec spec = with_shaped_mask({DType::bf16, 64, 64, MaskKind::causal}, GENERATE(0, 2, 3, 4));
  spec.packed_mask = std::exchange(spec.tree_mask, false);
  const Traits traits = usual_kernel(spec, {90}, ShapeClass::large);
  CHECK((traits.tile_rows == 192 && traits.block_keys == 128));
  check_compiles_cleanly(traits);
}

TEST_CASE("the kernels that scan a mask of the keys compile cleanly", "[.full]") {
  const auto [head_dim, count] =
      GENERATE(std::pair(64, 3), std::pair(96, 2), std::pair(128, 2), std::pair(256, 1));
  Spec spec{DType::bf16, head_dim, head_dim, GENERATE(MaskKind::none, MaskKind::causal)};
  spec.bool_mask = true;
  spec.softcap = spec.sinks = spec.max_scores = GENERATE(false, true);
  spec.dropout = GENERATE(false, true);
  int compiled = 0;
  for (const Traits& traits : hopper_kernels(spec)) {
    if (!traits.scans_keys) continue;
    check_compiles_cleanly(traits);
    ++compiled;
  }
  CHECK(compiled == (spec.dropout ? static_cast<int>(head_dim <= 128) : count));
}

TEST_CASE("the usual 8-bit kernels compile cleanly, on 8-bit instructions where Q has 8 bits") {
  check_usual_modes(Invariant::skipped);
}

TEST_CASE("linear codes compile cleanly, with no exponential for each score") {
  Spec spec = modes[6].on({DType::bf16, 128, 128, MaskKind::causal});
  spec.fast_softmax = true;
  const Compiled compiled =
      check_compiles_cleanly(usual_kernel(spec, {90}, ShapeClass::transposed));
  CHECK_THAT(compiled.assembly, has("cvt.pack.sat.u8"));
}

TEST_CASE("rarer 8-bit kernels compile cleanly", "[.full]") {
  check_usual_modes(Invariant::checked);
  check_mode(4, {DType::bf16, 64, 64, MaskKind::window, Layout::ragged});
  check_mode(5, {DType::bf16, 256, 256, MaskKind::window, Layout::paged});
  check_mode(1, {DType::bf16, 576, 512, MaskKind::causal, Layout::paged});
  check_mode(2, {DType::bf16, 128, 128, MaskKind::none});
  check_mode(6, {DType::bf16, 128, 128, MaskKind::causal});
}

TEST_CASE("the kernels over caches with scales compile cleanly", "[.full]") {
  const auto paged = [](int dim, int v_dim) {
    return Spec{DType::bf16, dim, v_dim, MaskKind::causal, Layout::paged};
  };
  for (const Spec& spec :
       {in_format(KvFormat::token_scales, paged(128, 128)),
        in_format(KvFormat::token_scales, {DType::bf16, 128, 128, MaskKind::causal}),
        in_format(KvFormat::token_scales, paged(64, 64), DType::int8),
        in_format(KvFormat::nvfp4, paged(64, 64)), in_format(KvFormat::nvfp4, paged(128, 128)),
        in_format(KvFormat::nvfp4, paged(256, 256))})
    check_hopper(spec);
}

TEST_CASE("every FP8 head dim compiles cleanly", "[.full]") {
  for (int dim = 16; dim <= 256; dim += 16)
    check_hopper(modes[0].on({DType::bf16, dim, dim, MaskKind::causal}));
}

TEST_CASE("every 8-bit mode compiles cleanly with each kind of mask", "[.full]") {
  const int dim = GENERATE(64, 128, 256);
  for (int i = 0; i < 4 * std::ssize(modes); ++i) {
    check_hopper(
        modes.at(i % modes.size())
            .on({DType::bf16, dim, dim, static_cast<MaskKind>(i % 4), static_cast<Layout>(i % 3)}));
  }
}

TEST_CASE("what serving engines ask for compiles cleanly") {
  Spec spec{DType::bf16, 128, 128, MaskKind::causal, Layout::paged};
  spec.bidirectional_ranges = spec.float_descales = spec.sinks = true;
  spec.set_out_dtype(DType::fp32);
  for (const ShapeClass shape : {ShapeClass::large, ShapeClass::few_rows})
    check_compiles_cleanly(usual_kernel(spec, {90}, shape));
  for (const Target target : {Target{90}, Target{.gfx = 0x942}}) {
    if (!lack_of_compiler(target).empty()) continue;
    for (const Traits& traits : list_kernels(spec, target)) {
      if (traits.kind == KernelKind::find_reaches || traits.kind == KernelKind::merge)
        check_compiles_cleanly(traits);
    }
  }
}

TEST_CASE("each of those compiles cleanly in every loop", "[.full]") {
  const int feature = GENERATE(0, 1, 2);
  for (Spec spec : {Spec{DType::bf16, 128, 128, MaskKind::causal},
                    Spec{DType::bf16, 128, 128, MaskKind::causal, Layout::paged},
                    Spec{DType::bf16, 256, 256, MaskKind::window, Layout::paged},
                    Spec{DType::bf16, 512, 512, MaskKind::causal, Layout::paged},
                    Spec{DType::bf16, 576, 512, MaskKind::causal, Layout::paged},
                    modes[0].on({DType::bf16, 128, 128, MaskKind::causal}),
                    modes[1].on({DType::bf16, 128, 128, MaskKind::causal, Layout::paged})}) {
    spec.bidirectional_ranges = feature == 0;
    spec.float_descales = feature == 1 && spec.head_dim != 576;  // MLA then spills.
    if (feature == 2) spec.set_out_dtype(DType::fp32);
    check_hopper(spec);
  }
}

TEST_CASE("kernels that give max scores compile cleanly") {
  const Target target = GENERATE(Target{90}, Target{89}, Target{.gfx = 0x942});
  if (const std::string lack = lack_of_compiler(target); !lack.empty()) skip(lack);
  Spec spec{.head_dim = 128, .v_head_dim = 128, .mask = MaskKind::causal};
  spec.max_scores = true;
  for (const ShapeClass shape : {ShapeClass::large, ShapeClass::split_kv})
    check_compiles_cleanly(usual_kernel(spec, target, shape));
}

TEST_CASE("the kernels of no family compile cleanly, with and without Hopper's instructions") {
  for (const Target target : {Target{75}, Target{90}}) {
    for (const Traits& traits :
         list_kernels({DType::bf16, 64, 64, MaskKind::none, Layout::ragged}, target)) {
      if (traits.kind != KernelKind::forward) check_compiles_cleanly(traits);
    }
  }
  Spec everything = with_shaped_mask({DType::fp32, 64, 64, MaskKind::prefix, Layout::paged}, 4);
  everything.tree_mask = everything.bit_mask = everything.bool_mask = everything.dump = true;
  check_compiles_cleanly(fallback_kernel(everything, {75}));
}

TEST_CASE("an error in a mod names the mod and the user's own line") {
  const Target target = GENERATE(Target{90}, Target{.gfx = 0x942});
  if (target.is_amd() && !lack_of_compiler(target).empty()) return;
  const auto error = [&](const ModSpec& mods) {
    Spec spec{DType::fp32, 8, 8};
    spec.mods = mods;
    return error_of(
        [&] { compiler_for(target)->compile(generate(fallback_kernel(spec, target))); });
  };
  CHECK_THAT(error({"return score;", "int a = 1;\n\nreturn kye < a;"}).what(),
             has("mask_mod is wrong at line 3") && has("return kye < a;"));
  CHECK_THAT(
      error({"if (key > 0) return score;"}).what(),
      has("score_mod is wrong") && has(target.is_amd() ? "does not return" : "missing return"));
  CHECK_THAT(error({"return ids(1, 2);", "", {{"ids", DType::int32, 1}}}).what(),
             has("score_mod is wrong at line 1"));
  CHECK_THAT(error({"{ return score;"}).what(), has("score_mod is rejected") && has("braces"));
}

TEST_CASE("a mod divides exactly, and the products still overlap") {
  Spec spec{DType::bf16, 128, 128};
  spec.mods = {"return score + floorf(key / width);",
               "return int(key / width) == int(query / 41.0f);",
               {{"width", DType::fp32, 0}}};
  const Compiled compiled = compiler_for({90})->compile(generate(hopper_kernels(spec).front()));
  CHECK_THAT(compiled.assembly, has("div.rn.f32") && !has("div.full") && !has("div.approx"));
  CHECK_FALSE(compiled.serialised);
}

TEST_CASE("each compiler takes integers in a mod's operators and functions") {
  const Target target = GENERATE(Target{90}, Target{.gfx = 0x942});
  if (target.is_amd() && !lack_of_compiler(target).empty()) return;
  Spec spec{DType::fp32, 8, 8};
  // The GPU tests run them. Here the code is dead, which spares the assembler many seconds.
  spec.mods.score =
      "if (false) {" + by_head(operator_mods) + by_head(function_mods) + "} return 0;";
  CHECK_NOTHROW(compiler_for(target)->compile(generate(fallback_kernel(spec, target))));
}

TEST_CASE("a mod's score is divided by way of a reciprocal") {
  Spec spec{DType::fp32, 8, 8};
  spec.mods = {"score /= cap; return cap * score\n  / cap;", "", {{"cap", DType::fp32, 0}}};
  CHECK_THAT(check_compiles_cleanly(fallback_kernel(spec, {90})).assembly, !has("div.rn.f32"));
}

TEST_CASE("simt kernels compile cleanly for each generation") {
  check_compiles_cleanly(fallback_kernel({.dtype = DType::bf16,
                                          .head_dim = 128,
                                          .v_head_dim = 128,
                                          .mask = MaskKind::prefix,
                                          .layout = Layout::paged,
                                          .softcap = true,
                                          .alibi = true,
                                          .sinks = true,
                                          .bias = DType::bf16},
                                         {75}));
  check_compiles_cleanly(fallback_kernel({DType::fp16, 59, 1, MaskKind::none}, {80}));
  check_compiles_cleanly(fallback_kernel({DType::fp32, 64, 64, MaskKind::causal}, {89}));
  check_compiles_cleanly(fallback_kernel(modes[6].on({DType::bf16, 64, 64}), {89}));
  check_compiles_cleanly(fallback_kernel(modes[9].on({DType::bf16, 64, 64}), {75}));
  check_compiles_cleanly(fallback_kernel({DType::bf16, 576, 512, MaskKind::none}, {90}));
}

TEST_CASE("simt kernels compile cleanly for Blackwell") {
  const std::string version = compiler_for({100})->version();
  if (version < "NVRTC 12.8") skip(version + " does not know Blackwell");
  check_compiles_cleanly(fallback_kernel({DType::fp16, 256, 256, MaskKind::causal}, {100}));
  check_compiles_cleanly(fallback_kernel({DType::fp32, 1, 300, MaskKind::none}, {120}));
}

TEST_CASE("a spill is noticed") {
  Program program = generate(hopper_kernels({DType::bf16, 256, 256, MaskKind::none}).front());
  const std::string_view enough = "consumer_registers = 232";
  program.source.replace(program.source.find(enough), enough.size(), "consumer_registers = 168");
  const Compiled compiled = compiler_for({90})->compile(program);
  CHECK(compiled.spilled_bytes > 0);
  CHECK(compiled.serialised);
}

TEST_CASE("every Hopper head dim compiles cleanly", "[.full]") {
  const DType dtype = GENERATE(DType::fp16, DType::bf16);
  const MaskKind mask = GENERATE(MaskKind::none, MaskKind::causal);
  for (int dim = 8; dim <= 256; dim += 8) check_hopper({dtype, dim, dim, mask});
  for (const auto& [dim, v_dim] :
       {std::pair(192, 128), {64, 256}, {256, 64}, {128, 64}, {64, 96}, {576, 512}})
    check_hopper({dtype, dim, v_dim, mask});
}

}  // namespace attnjit::test
