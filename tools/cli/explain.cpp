#include "cli/verbs.hpp"
#include "codegen/constants.hpp"
#include "codegen/program.hpp"
#include "resolve/candidates.hpp"
#include "runtime/engine.hpp"

namespace attnjit::cli {
namespace {

/// These constants were released under other names than the templates use, and scripts read them.
std::string released_name(std::string_view constant) {
  constexpr auto renamed = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"sliced_k", "slim"},
       {"ping_pong", "take_turns"},
       {"wide_head", "wide"},
       {"split_kv", "split"},
       {"dynamic_schedule", "draws_tiles"},
       {"min_ctas_per_sm", "least_blocks"},
       {"early_dv", "early_values"},
       {"stages_dq", "stages_sums"},
       {"overlaps_steps", "joins_steps"}});
  for (const auto& [name, released] : renamed) {
    if (name == constant) return std::string(released);
  }
  return std::string(constant);
}

}  // namespace

Report explain(const CommonOptions& common, const CallOptions& call, const std::string& target) {
  const Resolution resolution = call.resolve(call.shapes(), target_or_default(target),
                                             Settings::gather(common.runtime()).forced);
  const Traits& traits = resolution.traits();
  const KernelFamily& family = family_of(traits);

  Report report;
  const auto add = [&](const char* key, const std::string& value) {
    report.json[key] = value;
    report.text += fmt::format("{:20}{}\n", key, value);
  };
  add("kernel", kernel_name(traits));
  for (std::size_t i = 1; i < resolution.passes.size(); ++i) {
    const Traits& other = resolution.passes[i].traits;
    const char* forward_role = other.split_kv ? "decode_kernel" : "unwidened_kernel";
    add(call.backward ? "overlong_kernel" : forward_role, kernel_name(other));
  }
  add("target", traits.target.name());
  add("family", std::string(family.name()));
  if (resolution.obstacle) add("slower_because", resolution.obstacle->what());
  if (!call.backward && family.is_tunable()) add("plan", plan_name(traits));
  if (traits.splits_sums()) add("sum_parts", fmt::to_string(resolution.passes[0].sum_parts));
  const Call checked = Call::checked(call.shapes().to_c());
  if (traits.stores_ds) add("rounds", fmt::to_string(resolution.passes[0].rounds.count(checked)));
  add("reason", std::string(resolution.reason));
  // A dense call may take a ragged kernel, and a kernel may have wider heads than its call.
  const Spec& given = checked.spec;
  Spec spec = given.quantize ? given : traits.spec;
  spec.layout = given.layout;
  spec.head_dim = given.head_dim;
  spec.v_head_dim = given.v_head_dim;
  if (resolution.repacking) add("copies", fmt::format("{} bytes", resolution.repacking->bytes()));
  add("config_entry", config_entry(spec));
  add("cache_key", cache_key(generate(traits)));
  for (const Constant& constant : constants(traits)) {
    const std::string name = released_name(constant.name);
    report.json["traits"][name] = nlohmann::ordered_json::parse(constant.text());
    report.text += fmt::format("{:19} {}\n", name, constant.text());
  }
  return report;
}

}  // namespace attnjit::cli
