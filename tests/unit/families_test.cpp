// The seam between the kernel families and the rest of the library.
#include <fstream>

#include "codegen/constants.hpp"
#include "resolve/steps.hpp"
#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

/// Whether a line of C++ names the family's enumerator, its namespace or one of its headers.
bool names_family(const std::string& line, std::string_view family) {
  std::string constant = fmt::format("ATTNJIT_FAMILY_{}", family);
  std::ranges::transform(constant, constant.begin(), ::toupper);
  const std::array spellings{fmt::format("Family::{}", family), fmt::format("{}::", family),
                             fmt::format("families/{}/", family), constant};
  const bool gives_public_name =
      line.find(fmt::format(R"({{"{0}", Family::{0}}})", family)) != std::string::npos;
  return !gives_public_name && std::ranges::any_of(spellings, [&](const std::string& spelling) {
    return line.find(spelling) != std::string::npos;
  });
}

bool may_name_family(const std::string& file, std::string_view family) {
  return file == "src/families/registry.hpp" || file == "src/resolve/choice.cpp" ||
         file.starts_with(fmt::format("src/families/{}/", family));
}

std::vector<KernelKind> kinds_of(const Steps& steps) {
  std::vector<KernelKind> kinds;
  for (const Step& step : steps.list) kinds.push_back(step.traits().kind);
  return kinds;
}

Tensor without_data(DType dtype, std::initializer_list<std::int64_t> shape) {
  return {nullptr, dtype, shape};
}

}  // namespace

TEST_CASE("only a family's own folder, the registry and the resolver's choice name it") {
  namespace fs = std::filesystem;
  const fs::path root = fs::path(__FILE__).parent_path().parent_path().parent_path();
  std::vector<std::string> strays;
  int allowed = 0;
  for (const char* folder : {"src", "tools"}) {
    for (const fs::path& path : fs::recursive_directory_iterator(root / folder)) {
      if (path.extension() != ".cpp" && path.extension() != ".hpp") continue;
      const std::string file = path.lexically_relative(root);
      std::ifstream text(path);
      for (std::string line; std::getline(text, line);) {
        for (const auto& family : family_names.entries) {
          if (!names_family(line, family.text)) continue;
          if (may_name_family(file, family.text)) {
            ++allowed;
          } else {
            strays.push_back(fmt::format("{}: {}", file, line));
          }
        }
      }
    }
  }
  CHECK(allowed > 0);
  CAPTURE(strays);
  CHECK(strays.empty());
}

TEST_CASE("every family with a public name is registered") {
  for (const auto& [name, id] : family_names.entries) CHECK(family_of(id).name() == name);
}

TEST_CASE("each flag of a spec changes a constant of its kernels") {
  const auto values = [](const Spec& spec) {
    std::vector<int> all;
    const Traits traits{.spec = spec, .target = {80}};
    for (const Constant& constant : constants(traits)) all.push_back(constant.value);
    return all;
  };
  const Spec plain{DType::bf16, 64, 64};
  for (const SpecFlag& flag : spec_flags) {
    if (flag.member == &Spec::backward) continue;  // It selects other kernels.
    CAPTURE(flag.name);
    Spec spec = plain;
    spec.*flag.member = true;
    CHECK(values(spec) != values(plain));
  }
}

TEST_CASE("a mixed batch runs its helpers once, then its decodes, then its prefill") {
  using enum KernelKind;
  const Tensor q = without_data(DType::bf16, {4000, 8, 128});
  const Tensor cache = without_data(DType::bf16, {32, 20000, 2, 128});
  const Tensor added = without_data(DType::bf16, {4000, 2, 128});
  const Tensor table = without_data(DType::fp32, {20000, 64});
  const Call call = call_of({.q = q,
                             .k = cache,
                             .v = cache,
                             .out = q,
                             .lengths = {.cu_seqlens_q = without_data(DType::int32, {33}),
                                         .seqused_k = without_data(DType::int32, {32}),
                                         .max_q = 2000},
                             .mods = {.mask = "return key % 3 > 0;"},
                             .append = {.k = added, .v = added, .rotary = {table, table}}});
  const Target target{80};
  const std::vector expected{append, derive_block_mask, plan, forward, merge, plan, forward, merge};
  const Resolution resolution = resolve(call, target);
  const Job job{call, nullptr, 108, 108};
  const Steps steps = plan_steps(job, resolution);
  CHECK(kinds_of(steps) == expected);
  CHECK(steps.main == expected.size() - 2);
  CHECK(resolution.passes[0].min_q_rows == resolution.passes[1].max_q_rows + 1);

  const std::vector<Traits> listed = list_kernels(call.spec, target);
  std::size_t end = 0;
  for (const Step& step : steps.list) {
    CHECK(std::ranges::count(listed, step.traits()) == 1);
    // The second pass takes over the first one's room.
    if (&step == &steps.list[5]) end = steps.list[2].workspace_offset;
    CHECK((step.workspace_offset >= end && step.workspace_offset % 16 == 0));
    end = step.workspace_offset + step.type->size(job, *step.pass).value().workspace_bytes;
    CHECK(end <= workspace_aligned(steps.workspace_bytes));
  }
  CHECK(steps.workspace_bytes <= largest_workspace(call, resolution));
}

TEST_CASE("a backward call's steps are listed for warming, and fit the workspace of its query") {
  using enum KernelKind;
  ForwardArgs args = args_for({2, 300, 500, 4, 2, 64});
  args.sinks = without_data(DType::fp32, {4});
  args.mods.mask = "return key % 3 > 0;";
  const attnjit_forward_args c_args = args.to_c();
  const BackwardArgs gradients{
      .d_out = args.out, .d_q = args.q, .d_k = args.k, .d_v = args.v, .d_sinks = args.sinks};
  const BackwardCall call = BackwardCall::checked(gradients.to_c(c_args), c_args);
  for (const Family family : {Family::hopper, Family::warp, Family::simt}) {
    std::vector expected{backward_preprocess, sink_gradient, derive_block_mask, backward};
    if (family != Family::simt) expected.push_back(backward_postprocess);
    const Resolution resolution = resolve(call, {90}, family);
    const Steps steps = plan_steps({call.forward, &call, 132, 132}, resolution);
    CHECK(kinds_of(steps) == expected);
    CHECK(steps.workspace_bytes <= largest_workspace(call.forward, resolution, family));
    const std::vector<Traits> listed = list_kernels(call.forward.spec, {90}, family);
    for (const Step& step : steps.list) CHECK(std::ranges::count(listed, step.traits()) == 1);
  }
}

}  // namespace attnjit::test
