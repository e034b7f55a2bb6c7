#include "config/deployment.hpp"

#include <set>

#include "config/json_file.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr int format_version = 1;
constexpr std::size_t max_specs = 10000;

/// Multiplies the specs by the values of one key, each applied by set(spec, value's node).
template <class Set>
void expand(std::vector<Spec>& specs, const std::optional<JsonNode>& values, Set set) {
  if (!values) return;
  const std::vector<JsonNode> items = values->items();
  if (items.empty()) values->reject("list at least one value");
  if (specs.size() * items.size() > max_specs) {
    values->reject(fmt::format("keep to {} combinations", max_specs));
  }
  std::vector<Spec> expanded;
  for (const Spec& spec : specs) {
    for (const JsonNode& item : items) set(expanded.emplace_back(spec), item);
  }
  specs = std::move(expanded);
}

void set_bias(Spec& spec, const JsonNode& node) {
  const std::string text = normalised(node.text());
  if (text == "none") return;
  spec.bias = text == "same" ? spec.dtype : dtype_names.parse(node.field(), text);
  if (spec.bias != DType::fp32 && spec.bias != spec.dtype)
    node.reject(R"(use "same" for the entry's dtype, "fp32" or "none")");
}

void read_mods(const JsonNode& entry, std::vector<Spec>& specs) {
  expand(specs, entry.find("score_mod"), [](Spec& spec, const JsonNode& node) {
    spec.mods.score = checked_mod_source(node.field(), node.text());
  });
  expand(specs, entry.find("mask_mod"), [](Spec& spec, const JsonNode& node) {
    spec.mods.mask = checked_mod_source(node.field(), node.text());
  });
  const auto inputs = entry.find("mod_inputs");
  if (!inputs) return;
  for (const JsonNode& node : inputs->items()) {
    const ModInputType input = ModInputType::parse(node.field(), node.text());
    for (Spec& spec : specs) spec.mods.add_input(node.field(), input);
  }
}

std::vector<Spec> read_entry(const JsonNode& entry) {
  entry.expect_keys({"dtype", "head_dim", "v_head_dim", "mask", "layout", "softcap", "alibi",
                     "sinks", "bias", "tree_mask", "bit_mask", "bool_mask", "block_mask", "scores",
                     "score_mod", "mask_mod", "mod_inputs"});
  std::vector<Spec> specs(1);
  expand(specs, entry.require("dtype", R"("bf16")"), [](Spec& spec, const JsonNode& node) {
    spec.dtype = dtype_names.parse(node.field(), node.text());
  });
  expand(specs, entry.require("head_dim", "128"), [](Spec& spec, const JsonNode& node) {
    spec.head_dim = spec.v_head_dim = checked_head_dim(node.field(), node.integer());
  });
  expand(specs, entry.find("v_head_dim"), [](Spec& spec, const JsonNode& node) {
    spec.v_head_dim = checked_head_dim(node.field(), node.integer());
  });
  expand(specs, entry.find("mask"), [](Spec& spec, const JsonNode& node) {
    spec.mask = mask_names.parse(node.field(), node.text());
  });
  expand(specs, entry.find("layout"), [](Spec& spec, const JsonNode& node) {
    spec.layout = layout_names.parse(node.field(), node.text());
  });
  for (const SpecFlag& flag : spec_flags) {
    expand(specs, entry.find(std::string(flag.name)),
           [&](Spec& spec, const JsonNode& node) { spec.*flag.member = node.boolean(); });
  }
  expand(specs, entry.find("bias"), set_bias);
  read_mods(entry, specs);
  for (Spec& spec : specs) spec.block_mask = spec.block_mask && !spec.has_element_mask();
  return specs;
}

std::vector<Spec> read_specs(const JsonNode& entries) {
  std::set<Spec> specs;
  for (const JsonNode& entry : entries.items()) {
    for (const Spec& spec : read_entry(entry)) specs.insert(spec);
    if (specs.size() > max_specs)
      entry.reject(fmt::format("keep to {} combinations in all", max_specs));
  }
  return {specs.begin(), specs.end()};
}

fs::path read_folder(const JsonNode& node, const fs::path& base) {
  const std::string text = node.text();
  if (text.empty() || text.find('\0') != std::string::npos) node.reject("name a folder");
  if (text.starts_with('~'))
    node.reject("write the home folder out, since no shell expands it here");
  return base / text;
}

Deployment read_document(const JsonNode& root, const fs::path& base) {
  // The version comes first: a later format's keys are not mistakes.
  if (const auto version = root.find("version"); version && version->integer() != format_version) {
    version->reject(
        fmt::format("this attnjit reads version {}; correct it, or upgrade", format_version));
  }
  root.expect_keys({"version", "targets", "cache", "compile", "attention"});
  root.require("version", "1");

  Deployment deployment;
  if (const auto targets = root.find("targets")) {
    for (const JsonNode& node : targets->items()) {
      deployment.targets.push_back(Target::parse(node.field(), node.text()));
    }
  }
  if (const auto cache = root.find("cache")) {
    cache->expect_keys({"dir", "read_only"});
    if (const auto dir = cache->find("dir")) deployment.cache_dir = read_folder(*dir, base);
    if (const auto layers = cache->find("read_only")) {
      for (const JsonNode& node : layers->items())
        deployment.read_only_caches.push_back(read_folder(node, base));
    }
  }
  if (const auto compile = root.find("compile")) {
    deployment.compile = compile_policy_names.parse(compile->field(), compile->text());
  }
  if (const auto entries = root.find("attention")) deployment.specs = read_specs(*entries);
  return deployment;
}

}  // namespace

Deployment Deployment::read(const fs::path& path) {
  try {
    const nlohmann::json document = read_json_file(path);
    return read_document(JsonNode(document, ""), fs::absolute(path).parent_path());
  } catch (const Error& error) {
    const bool names_file = error.code() == ErrorCode::io_failed;
    fail(ErrorCode::invalid_config,
         names_file ? error.field() : fmt::format("{}: {}", path.string(), error.field()),
         error.value(), error.remedy());
  }
}

}  // namespace attnjit
