// Compiles kernels with the real NVRTC. Nothing here runs them.
#include <set>

#include "codegen/program.hpp"
#include "resolve/resolve.hpp"
#include "resolve/simt.hpp"
#include "support/environment.hpp"
#include "support/helpers.hpp"

namespace attnjit::test {
namespace {

/// The usual dims, and for each tile shape the widest that it takes.
constexpr std::array<std::pair<int, int>, 7> covering_dims{
    {{64, 64}, {72, 72}, {96, 96}, {128, 128}, {192, 128}, {256, 256}, {8, 8}}};

std::vector<Traits> hopper_kernels(const Spec& spec) {
  return list_kernels(spec, {90}, Family::hopper);
}

std::unique_ptr<Compiler> compiler_for(Target target) {
  return find_compiler({target, {}, environment("ATTNJIT_NVRTC").value_or("")});
}

void check_compiles_cleanly(const Traits& traits) {
  CAPTURE(kernel_name(traits), traits.target.name());
  const Compiled compiled = compiler_for(traits.target)->compile(generate(traits));
  CAPTURE(compiled.log);
  CHECK_THAT(compiled.log, has(" 0 bytes spill stores") && !has("warning") && !has("C75"));
  CHECK(compiled.spilled_bytes == 0);
  CHECK_FALSE(compiled.serialised);
  if (traits.family == Family::hopper) {
    CHECK(compiled.assembly.find("wgmma.mma_async") != std::string::npos);
    CHECK(compiled.assembly.find("cp.async.bulk.tensor") != std::string::npos);
  }
}

void check_hopper(const Spec& spec) {
  for (const Traits& traits : hopper_kernels(spec)) {
    if (traits.family == Family::hopper) check_compiles_cleanly(traits);
  }
}

/// With both halves, every pair among dims, dtype and mask occurs.
void check_half_of_cover(DType dtype, int parity) {
  for (std::size_t i = 0; i < covering_dims.size(); ++i) {
    const MaskKind mask = (i + parity) % 2 == 0 ? MaskKind::none : MaskKind::causal;
    check_hopper({dtype, covering_dims[i].first, covering_dims[i].second, mask});
  }
}

}  // namespace

TEST_CASE("the covering dims reach every Hopper tile shape") {
  std::set<HopperPlan> covered;
  for (const auto& [dim, v_dim] : covering_dims) {
    for (const Traits& traits : hopper_kernels({DType::bf16, dim, v_dim, MaskKind::none}))
      covered.insert(traits.hopper);
  }
  for (int dim = 8; dim <= 256; dim += 8) {
    for (int v_dim = 8; v_dim <= 256; v_dim += 8) {
      for (const MaskKind mask : {MaskKind::none, MaskKind::causal}) {
        for (const Traits& traits : hopper_kernels({DType::fp16, dim, v_dim, mask}))
          REQUIRE(covered.contains(traits.hopper));
      }
    }
  }
}

TEST_CASE("Hopper kernels compile cleanly in bf16") { check_half_of_cover(DType::bf16, 0); }
TEST_CASE("Hopper kernels compile cleanly in fp16") { check_half_of_cover(DType::fp16, 1); }

TEST_CASE("simt kernels compile cleanly for each generation") {
  check_compiles_cleanly(simt::traits({DType::bf16, 128, 128, MaskKind::causal}, {75}));
  check_compiles_cleanly(simt::traits({DType::fp16, 59, 1, MaskKind::none}, {80}));
  check_compiles_cleanly(simt::traits({DType::fp32, 64, 64, MaskKind::causal}, {89}));
  check_compiles_cleanly(simt::traits({DType::bf16, 576, 512, MaskKind::none}, {90}));
}

TEST_CASE("simt kernels compile cleanly for Blackwell") {
  const std::string version = compiler_for({100})->version();
  if (version < "NVRTC 12.8") skip(version + " does not know Blackwell");
  check_compiles_cleanly(simt::traits({DType::fp16, 256, 256, MaskKind::causal}, {100}));
  check_compiles_cleanly(simt::traits({DType::fp32, 1, 300, MaskKind::none}, {120}));
}

TEST_CASE("a spill is noticed") {
  Traits traits = hopper_kernels({DType::bf16, 256, 256, MaskKind::none}).front();
  traits.consumer_registers = 168;
  const Compiled compiled = compiler_for({90})->compile(generate(traits));
  CHECK(compiled.spilled_bytes > 0);
  CHECK(compiled.serialised);
}

TEST_CASE("every Hopper head dim compiles cleanly", "[.full]") {
  const DType dtype = GENERATE(DType::fp16, DType::bf16);
  const MaskKind mask = GENERATE(MaskKind::none, MaskKind::causal);
  for (int dim = 8; dim <= 256; dim += 8) check_hopper({dtype, dim, dim, mask});
  for (const auto& [dim, v_dim] : {std::pair(192, 128), {64, 256}, {256, 64}, {128, 64}, {64, 96}})
    check_hopper({dtype, dim, v_dim, mask});
}

}  // namespace attnjit::test
