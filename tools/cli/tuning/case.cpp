#include "cli/tuning/case.hpp"

#include "families/repacking.hpp"
#include "resolve/candidates.hpp"

namespace attnjit::cli {
namespace {

// The host holds several copies of each element, as floats. The first is far beyond any L2 cache.
constexpr double ample_elements = 1 << 29;
constexpr double max_elements = 1 << 30;

CallOptions options_for(const Spec& spec, const Workload& workload) {
  CallOptions call;
  call.dtype = dtype_names.of(spec.dtype);
  if (spec.has_scaled_rows()) call.plain.forward.scales.format = kv_format_names.of(spec.kv_format);
  call.kv_dtype = dtype_names.of(spec.k_dtype());
  call.v_dtype = dtype_names.of(spec.v_dtype());
  call.out_dtype = dtype_names.of(spec.out_dtype());
  if (spec.block_descales) call.descale_blocks = {128, 128};
  call.float_descales = spec.float_descales;
  call.batch = workload.batch;
  call.q_len = workload.q_len;
  call.kv_len = workload.kv_len;
  call.heads = workload.heads;
  call.kv_heads = workload.kv_heads;
  call.head_dim = spec.head_dim;
  call.v_head_dim = spec.v_head_dim;
  if (spec.mask != MaskKind::none) call.mask_name = "causal";
  if (spec.mask >= MaskKind::window) call.window = {workload.window - 1, 0};
  if (spec.mask == MaskKind::prefix) call.plain.forward.mask.sink_tokens = 4;
  if (spec.bidirectional_ranges) call.ranges = {4, 260};  // One image.
  call.layout = layout_names.of(spec.layout);
  if (spec.layout == Layout::paged) call.page_size = workload.page_size;
  call.plain.sample(spec);
  call.alibi = spec.alibi;
  call.bias = spec.bias.has_value();
  call.tree_mask = spec.tree_mask;
  return call;
}

harness::Problem problem_for(const Spec& spec, const CallOptions& options) {
  harness::Problem problem = options.random_problem(0);
  if (spec.bias && problem.bias)
    problem.bias = harness::Array::normal(*spec.bias, problem.bias->shape, 0);
  return problem;
}

double count_elements(const Spec& spec, const Workload& workload) {
  const double q_len = workload.q_len;
  const double kv_len = workload.kv_len;
  const double stored_keys = kv_len + 3.0 * workload.page_size;
  const double rows = workload.batch * (q_len * workload.heads + stored_keys * workload.kv_heads);
  return rows * (spec.head_dim + spec.v_head_dim) + (spec.bias ? q_len * kv_len : 0) +
         (spec.tree_mask ? workload.batch * q_len * q_len : 0);
}

ShapeClass class_of(const Spec& spec, const Workload& workload, const KernelFamily& family) {
  const Call call = Call::checked(options_for(spec, workload).shapes().to_c());
  const std::optional<Repacking> copies = with_aligned_bias(call, family);
  return family.classify(copies ? copies->call() : call);
}

/// A batch that fills the GPU many times over ranks the tiles as a larger one does.
Workload within_memory(const Spec& spec, Workload workload, const KernelFamily& family) {
  const ShapeClass shape = class_of(spec, workload, family);
  while (workload.batch > 1 && count_elements(spec, workload) > ample_elements) {
    Workload half = workload;
    half.batch = (workload.batch + 1) / 2;
    if (class_of(spec, half, family) != shape) break;
    workload = half;
  }
  return workload;
}

/// Throws if the GPU cannot run such a call at all.
std::string find_candidates(TuningCase& tuning, Target target, const Forced& forced) {
  const Spec& spec = tuning.spec;
  require_on_target(spec, target);
  if (spec.quantize) {
    return fmt::format("it runs on 8-bit copies, and takes the tiles tuned for {}",
                       config_entry(quantized_spec(spec, target, forced)));
  }
  if (const Spec padded = padded_spec(spec, target, forced); padded != spec) {
    return fmt::format("it is padded to head dims {} and {}, and takes the tiles tuned for those",
                       padded.head_dim, padded.v_head_dim);
  }
  const auto [family, platform, obstacle] = choose_family(spec, target, forced);
  if (obstacle) {
    return fmt::format("it takes {}, which has no other tiles, because {}", family.name(),
                       obstacle->what());
  }
  if (!family.is_tunable()) return fmt::format("the {} family has no other tiles", family.name());
  if (spec.key_indices) return "its speed depends on its indices, which a shape does not say";
  if (spec.is_sparse() || !spec.mods.empty())
    return "its speed depends on what its masks or mods hold, which a shape does not say";
  const Call call = Call::checked(options_for(spec, tuning.workload).shapes().to_c());
  const FamilyChoice choice{family, platform, {}};
  if (pick_for_short_sequences(call, choice, forced))
    return "its sequences are so short that each is one tile";
  if (pick_for_few_keys(call, choice, family.classify(call)))
    return "its keys fit one block, which has a kernel of its own";
  tuning.measured = within_memory(spec, tuning.workload, family);
  if (count_elements(spec, tuning.measured) > max_elements)
    return "its tensors have more than 2^30 elements";
  tuning.candidates =
      list_candidates(spec, target, forced, class_of(spec, tuning.measured, family));
  return tuning.candidates.size() > 1 ? "" : "no other tiles fit it";
}

}  // namespace

TuningCase TuningCase::of(const Spec& spec, const Workload& workload, Target target,
                          const Forced& forced) {
  TuningCase tuning{spec, workload, workload, {}, {}};
  try {
    tuning.obstacle = find_candidates(tuning, target, forced);
  } catch (const Error& error) {
    tuning.obstacle = error.what();
  }
  if (!tuning.obstacle.empty()) tuning.candidates.clear();
  return tuning;
}

Workload TuningCase::small() const {
  const int kv_heads = std::min(workload.kv_heads, 2);
  return {.batch = std::min(workload.batch, 2),
          .q_len = std::min(workload.q_len, 333),
          .kv_len = std::min(workload.kv_len, 777),
          .heads = workload.heads / workload.kv_heads * kv_heads,
          .kv_heads = kv_heads,
          .window = std::min(workload.window, 301),
          .page_size = workload.page_size};
}

SampleCall::SampleCall(const Spec& spec, const Workload& workload)
    : options(options_for(spec, workload)),
      problem(problem_for(spec, options)),
      device(options.upload(problem)) {}

}  // namespace attnjit::cli
