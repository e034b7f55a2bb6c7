#include "config/deployment.hpp"

#include "config/attention_entry.hpp"
#include "config/config_file.hpp"
#include "support/file.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_models = 100;
constexpr std::size_t max_read_only_caches = 100;

std::vector<JsonNode> at_most(std::size_t limit, const std::optional<JsonNode>& list) {
  if (!list) return {};
  std::vector<JsonNode> items = list->items();
  if (items.size() > limit) list->reject(fmt::format("keep to {} of them", limit));
  return items;
}

fs::path read_path(const JsonNode& node, const fs::path& base) {
  const std::string& text = node.text();
  if (text.empty() || text.find('\0') != std::string::npos) node.reject("write a path");
  check_expanded(node.field(), text);
  return base / text;
}

void check_kind_and_version(const JsonNode& root) {
  if (root.find("model_type")) {
    refuse(root.field(), "a model's config.json",
           R"(pass it as `warm --model`, or name it under "models" in a deployment file)");
  }
  if (root.find("choices")) {
    refuse(root.field(), "a tuning file",
           R"(name it under "tuning" in a deployment file, or in ATTNJIT_TUNING)");
  }
  check_version(root, Deployment::format_version);
  root.expect_keys(
      {"version", "targets", "cache", "compile", "tuning", "attention", "models", "$schema"});
  root.require("version", "1");
  if (const auto schema = root.find("$schema")) schema->text();
}

void read_cache(const JsonNode& cache, const fs::path& base, Deployment& deployment) {
  cache.expect_keys({"dir", "read_only", "max_size"});
  if (const auto dir = cache.find("dir")) deployment.cache_dir = read_path(*dir, base);
  for (const JsonNode& node : at_most(max_read_only_caches, cache.find("read_only")))
    deployment.read_only_caches.push_back(read_path(node, base));
  if (const auto size = cache.find("max_size")) deployment.cache_max_bytes = size->byte_size();
}

Deployment read_document(const JsonNode& root, const fs::path& base) {
  check_kind_and_version(root);
  Deployment deployment;
  if (const auto targets = root.find("targets")) {
    for (const JsonNode& node : targets->items())
      deployment.targets.push_back(Target::parse(node.field(), node.text()));
  }
  if (const auto cache = root.find("cache")) read_cache(*cache, base, deployment);
  if (const auto compile = root.find("compile"))
    deployment.compile = compile->one_of(compile_policy_names);
  if (const auto tuning = root.find("tuning")) deployment.tuning = read_path(*tuning, base);
  if (const auto entries = root.find("attention")) {
    AttentionEntries read = read_attention(*entries);
    deployment.specs = std::move(read.specs);
    deployment.workloads = std::move(read.workloads);
  }
  for (const JsonNode& entry : at_most(max_models, root.find("models"))) {
    if (!entry.is_object()) entry.reject(R"(write an object, such as {"config": "llama"})");
    ModelEntry& model = deployment.models.emplace_back(entry);
    model.config = read_path(entry.require("config", R"("llama/config.json")"), base);
  }
  return deployment;
}

}  // namespace

Deployment Deployment::read(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    fail(ErrorCode::invalid_config, path.string(), "a folder",
         "name a deployment file, or pass a model's folder as `warm --model`");
  }
  return parse(as_config([&] { return read_file(path, max_file_bytes); }), path);
}

Deployment Deployment::parse(std::string_view bytes, const fs::path& path) {
  return as_config([&] {
    const JsonValue document = parse_json(bytes, path.native());
    return read_document({document, path.native()}, fs::absolute(path).parent_path());
  });
}

Coverage Deployment::coverage() const {
  return as_config([&] {
    std::set<Spec> all(specs.begin(), specs.end());
    std::vector<std::string> notes;
    for (const ModelEntry& entry : models) {
      const Model model = Model::read(entry.config, entry.overrides);
      for (const Spec& spec : entry.specs(model)) all.insert(spec);
      notes.push_back(entry.describe(model));
    }
    return Coverage{{all.begin(), all.end()}, notes};
  });
}

}  // namespace attnjit
