#include "cli/verbs.hpp"
#include "codegen/program.hpp"
#include "resolve/candidates.hpp"
#include "runtime/engine.hpp"

namespace attnjit::cli {

Report explain(const CommonOptions& common, const CallOptions& call, const std::string& target) {
  const Resolution resolution = call.resolve(call.shapes(), target_or_default(target),
                                             Settings::gather(common.runtime()).forced);
  const Traits& traits = resolution.traits;

  Report report;
  const auto add = [&](const char* key, const std::string& value) {
    report.json[key] = value;
    report.text += fmt::format("{:20}{}\n", key, value);
  };
  add("kernel", kernel_name(traits));
  if (resolution.decodes) add("decode_kernel", kernel_name(resolution.decodes->traits));
  add("target", traits.target.name());
  add("family", std::string(family_names.of(traits.family)));
  if (resolution.obstacle) add("slower_because", resolution.obstacle->what());
  if (!call.backward && traits.family != Family::simt) add("plan", plan_name(traits));
  add("reason", std::string(resolution.reason));
  add("config_entry", config_entry(traits.spec));
  add("cache_key", cache_key(generate(traits)));
  for (const Constant& constant : constants(traits)) {
    report.json["traits"][std::string(constant.name)] =
        nlohmann::ordered_json::parse(constant.text());
    report.text += fmt::format("{:20}{}\n", constant.name, constant.text());
  }
  return report;
}

}  // namespace attnjit::cli
