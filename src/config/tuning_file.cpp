#include "config/tuning_file.hpp"

#include <fmt/ranges.h>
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
    attention.reject("describe one kind of forward call, with no shapes");
  const JsonNode shape = node.require("shape", R"({"q_len": 2048, "heads": 32})");
  if (!shape.is_object()) shape.reject("write one object");
  Workloads workloads;
  read_shapes(shape, entries.specs, workloads);

  const Spec& spec = entries.specs.front();
  Choice choice{Target::parse(target.field(), target.text()), spec, workloads.at(spec).front(),
                node.require("plan", R"("hopper-128x128-q2-kv2")").text(), {}};
  if (const auto gpu = node.find("gpu")) choice.gpu = gpu->text();
  if (const auto speedup = node.find("speedup")) choice.speedup = speedup->number();
  return choice;
}

std::string as_json(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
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
    check_version(root, format_version);
    const JsonNode choices = root.require("choices", "[]");
    root.expect_keys({"version", "choices"});
    root.require("version", "1");
    TuningFile file;
    for (const JsonNode& node : choices.items()) file.choices.push_back(read_choice(node));
    return file;
  });
}

std::string TuningFile::text() const {
  std::vector<std::string> items;
  items.reserve(choices.size());
  for (const Choice& choice : choices) {
    items.push_back(fmt::format(R"(
    {{
      "target": "{}",
      "attention": {},
      "shape": {},
      "plan": {},
      "gpu": {},
      "speedup": {:.3f}
    }})",
                                choice.target.name(), config_entry(choice.spec),
                                choice.workload.text(), as_json(choice.plan), as_json(choice.gpu),
                                choice.speedup));
  }
  return fmt::format("{{\n  \"version\": {},\n  \"choices\": [{}\n  ]\n}}\n", format_version,
                     fmt::join(items, ","));
}

}  // namespace attnjit
