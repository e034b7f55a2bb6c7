#include "config/tuning_file.hpp"

#include <set>

#include <nlohmann/json.hpp>

#include "config/attention_entry.hpp"
#include "config/config_file.hpp"
#include "config/shape_entry.hpp"
#include "support/file.hpp"

namespace attnjit {
namespace {

Choice read_choice(const JsonNode& node) {
  node.expect_keys({"target", "attention", "shape", "plan", "gpu", "speedup"});
  const JsonNode target = node.require("target", R"("sm_90a")");
  const JsonNode attention = node.require("attention", R"({"dtype": "bf16", "head_dim": 128})");
  const AttentionEntries entries = read_attention(attention);
  if (entries.specs.size() != 1 || entries.specs.front().backward || !entries.workloads.empty())
    attention.reject("describe one kind of forward call, with no lists and no shapes");
  const JsonNode shape = node.require("shape", R"({"q_len": 2048, "heads": 32})");
  if (!shape.is_object()) shape.reject("write one object");
  Workloads workloads;
  read_shapes(shape, entries.specs, workloads);

  const Spec& spec = entries.specs.front();
  Choice choice{Target::parse(target.field(), target.text()),
                spec,
                workloads.at(spec).front(),
                node.require("plan", R"("hopper-128x128-q2-kv2")").text(),
                {},
                {}};
  for (const DType dtype : {spec.dtype, spec.k_dtype(), spec.v_dtype(), spec.out_dtype()}) {
    const bool is_own_code = has_own_codes(spec.kv_format) && dtype == spec.k_dtype();
    if (!is_own_code) require_on_target(attention.field(), dtype, choice.target);
  }
  if (const auto gpu = node.find("gpu")) choice.gpu = gpu->text();
  if (const auto speedup = node.find("speedup")) choice.speedup = speedup->number();
  return choice;
}

Json choice_json(const Choice& choice) {
  Json keys{{"target", choice.target.name()},
            {"attention", config_json(choice.spec)},
            {"shape", choice.workload.json()},
            {"plan", choice.plan}};
  if (!choice.gpu.empty()) keys["gpu"] = choice.gpu;
  if (choice.speedup) keys["speedup"] = *choice.speedup;
  return keys;
}

}  // namespace

TuningFile TuningFile::read(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    fail(ErrorCode::invalid_config, "the tuning file " + path.string(), "missing",
         "write it with `attnjit tune`, or stop naming it");
  }
  return parse(as_config([&] { return read_file(path, max_file_bytes); }), path);
}

TuningFile TuningFile::parse(std::string_view bytes, const std::filesystem::path& path) {
  return as_config([&] {
    const JsonValue document = parse_json(bytes, path.native());
    const JsonNode root(document, path.native());
    if (root.find("attention") || root.find("models"))
      refuse(root.field(), "a deployment", "name a tuning file, which `attnjit tune` writes");
    check_version(root, format_version);
    const JsonNode choices = root.require("choices", "[]");
    root.expect_keys({"version", "choices"});
    root.require("version", "1");
    TuningFile file;
    std::set<std::tuple<Target, Spec, Workload>> scopes;
    for (const JsonNode& node : choices.items()) {
      if (!scopes.insert(file.choices.emplace_back(read_choice(node)).scope()).second)
        refuse(node.field(), "for the same calls as an earlier choice", "keep one of the two");
    }
    return file;
  });
}

std::string TuningFile::text() const {
  Json file{{"version", format_version}, {"choices", Json::array()}};
  for (const Choice& choice : choices) file["choices"].push_back(choice_json(choice));
  return file_text(file);
}

}  // namespace attnjit
