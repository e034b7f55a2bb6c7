#include "cli/options.hpp"

#include "backend/driver.hpp"
#include "spec/call.hpp"

namespace attnjit::cli {
namespace {

constexpr auto alignment_names = make_names<Alignment>({{"bottom-right", Alignment::bottom_right},
                                                        {"top-left", Alignment::top_left},
                                                        {"bottom_right", Alignment::bottom_right},
                                                        {"top_left", Alignment::top_left}});

}  // namespace

RuntimeOptions CommonOptions::runtime() const {
  RuntimeOptions options{.config = config, .cache_dir = cache_dir};
  if (!family.empty()) options.family = family_names.parse("--family", family);
  return options;
}

DType CallOptions::dtype_or(DType fallback) const {
  return dtype ? dtype_names.parse("--dtype", *dtype) : fallback;
}

harness::Sizes CallOptions::sizes() const {
  return {batch,
          q_len,
          kv_len.value_or(q_len),
          heads,
          kv_heads.value_or(heads),
          head_dim,
          v_head_dim.value_or(head_dim)};
}

Mask CallOptions::mask() const {
  const Alignment aligned = alignment_names.parse("--align", alignment);
  if (mask_names.parse("--mask", mask_name) == MaskKind::causal) return Mask::causal(aligned);
  if (aligned != Alignment::bottom_right)
    refuse("--align", alignment, "add --mask causal, which it aligns");
  return Mask::none();
}

ForwardArgs CallOptions::shapes() const {
  const DType type = dtype_or(DType::bf16);
  const harness::Sizes size = sizes();
  if (size.kv_heads < 1 || size.heads % size.kv_heads != 0) {
    refuse("--kv-heads", size.kv_heads,
           fmt::format("use a number that divides the {} of --heads", size.heads));
  }
  return {.q = {nullptr, type, size.q()},
          .k = {nullptr, type, size.k()},
          .v = {nullptr, type, size.v()},
          .out = {nullptr, type, size.out()},
          .mask = mask(),
          .scale = scale};
}

harness::Problem CallOptions::random_problem(std::uint32_t seed) const {
  const Call call = Call::checked(shapes().to_c());
  driver();  // With no GPU, say so before filling gigabytes.
  harness::Problem problem = harness::Problem::random(call.spec.dtype, sizes(), mask(), seed);
  problem.scale = scale;
  return problem;
}

Target target_or_default(const std::string& name) {
  if (!name.empty()) return Target::parse("--target", name);
  try {
    return driver().current_device().target;
  } catch (const Error&) {
    return {90};
  }
}

}  // namespace attnjit::cli
