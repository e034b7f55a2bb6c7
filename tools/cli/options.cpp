#include "cli/options.hpp"

#include "backend/driver.hpp"
#include "runtime/settings.hpp"
#include "spec/call.hpp"

namespace attnjit::cli {

RuntimeOptions CommonOptions::runtime() const {
  RuntimeOptions options{.config = config, .cache_dir = cache_dir};
  if (!family.empty()) options.family = family_names.parse("--family", family);
  return options;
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

harness::Storage CallOptions::storage() const {
  const Layout kind = layout_names.parse("--layout", layout);
  if (page_size && kind != Layout::paged) refuse("--page-size", *page_size, "add --layout paged");
  if (compressed_table && kind != Layout::paged)
    refuse("--compressed-table", "given", "add --layout paged");
  harness::Storage storage;
  storage.compressed_table = compressed_table;
  storage.values_in_keys = v_in_k || device::RowFormat::of(kv_format()).is_mla();
  storage.q_rope_dim = q_rope_dim;
  storage.ragged_q = storage.ragged_kv = kind == Layout::ragged;
  storage.page_size = storage.extra_page_size = kind == Layout::paged ? page_size.value_or(16) : 0;
  return storage;
}

KvFormat CallOptions::kv_format() const {
  const std::string& name = plain.forward.scales.format;
  return name.empty() ? KvFormat::plain : kv_format_names.parse("--kv-format", name);
}

bool CallOptions::has_mods() const {
  return !plain.forward.mods.score.empty() || !plain.forward.mods.mask.empty();
}

harness::Problem CallOptions::random_problem(std::uint32_t seed) const {
  const ForwardArgs outline = shapes();
  const DType dtype = Call::checked(outline.to_c()).spec.float_dtype();
  // With no GPU, or no gradient, say so before filling gigabytes.
  resolve(outline, driver().current_device().target, {});
  return completed(harness::Problem::random(dtype, sizes(), {}, seed), outline, seed);
}

harness::Problem CallOptions::completed(harness::Problem problem, const ForwardArgs& outline,
                                        std::uint32_t seed) const {
  problem.quantise(Call::checked(outline.to_c()).spec);
  if (storage().values_in_keys) problem.share_values();
  problem.q_lens = q_lens;
  problem.kv_lens = kv_lens;
  if (!ranges.empty())
    problem.ranges.emplace(harness::Array::integers(ranges)).shape = {1, std::ssize(ranges) / 2, 2};
  problem.mods.inputs = mod_values_;
  problem.mods.derivative = plain.backward.score_mod_derivative;
  lists.add_to(problem, seed);
  harness::fill_outline(outline, seed, problem);
  return problem;
}

harness::DeviceProblem CallOptions::upload(const harness::Problem& problem) const {
  harness::DeviceProblem device(problem, storage());
  device.backward = plain.backward;
  if (backward) device.add_gradients(problem, upstream(problem), storage());
  return device;
}

harness::Upstream CallOptions::upstream(const harness::Problem& problem) {
  return harness::Upstream::random(problem, 0);
}

Resolution CallOptions::resolve(const ForwardArgs& args, Target target,
                                const Forced& forced) const {
  const Call call = Call::checked(args.to_c());
  if (!backward) return attnjit::resolve(call, target, forced);
  if (call.spec.key_indices) refuse_beside_key_indices("--backward");
  const auto like = [](const Tensor& tensor) {
    return Tensor(nullptr, tensor.dtype(), tensor.shape());
  };
  ForwardArgs with_lse = args;
  if (!call.lse.given())
    with_lse.lse = {nullptr, DType::fp32, {call.batch.size, call.heads(), call.q.shape[row_axis]}};
  const attnjit_forward_args forward = with_lse.to_c();
  BackwardArgs gradients = plain.backward;
  gradients.d_out = like(args.out);
  gradients.d_q = like(args.q);
  gradients.d_k = like(args.k);
  gradients.d_v = like(args.v);
  return attnjit::resolve(BackwardCall::checked(gradients.to_c(forward), forward), target, forced);
}

Traits CallOptions::kernel_on_gpu(const ForwardArgs& args, const CommonOptions& common) const {
  const Forced forced = Settings::gather(common.runtime()).forced;
  return resolve(args, driver().current_device().target, forced).traits();
}

Target target_or_default(const std::string& name) {
  if (!name.empty()) return Target::parse("--target", name);
  const Target usual = named_backend() == Backend::hip ? Target{.gfx = 0x942} : Target{90};
  try {
    return driver().current_device().target;
  } catch (const Error&) {
    return usual;
  }
}

}  // namespace attnjit::cli
