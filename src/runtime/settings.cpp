#include "runtime/settings.hpp"

#include "support/environment.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

fs::path path_from(const char* variable) { return environment(variable).value_or(""); }

template <class Value, std::size_t N>
std::optional<Value> choice_from(const char* variable, const Names<Value, N>& names) {
  const auto text = environment(variable);
  if (!text) return std::nullopt;
  return names.parse(variable, *text);
}

/// Absolute, so that a later change of working folder does not move it.
fs::path first_given(std::initializer_list<fs::path> paths) {
  for (const fs::path& path : paths) {
    if (!path.empty()) return fs::absolute(path);
  }
  return {};
}

/// Never the temp folder: whoever can write the cache can run code.
fs::path default_cache_dir() {
  const fs::path cache_home = path_from("XDG_CACHE_HOME");
  if (cache_home.is_absolute()) return cache_home / "attnjit";
  const fs::path home = path_from("HOME");
  return home.is_absolute() && home.has_relative_path() ? home / ".cache/attnjit" : fs::path();
}

}  // namespace

Settings Settings::gather(const RuntimeOptions& options) {
  Settings settings;
  const fs::path config = options.config.empty() ? path_from("ATTNJIT_CONFIG") : options.config;
  if (!config.empty()) settings.deployment = Deployment::read(config);
  const Deployment& file = settings.deployment;

  const fs::path named =
      first_given({options.cache_dir, path_from("ATTNJIT_CACHE_DIR"), file.cache_dir});
  settings.cache = {named.empty() ? default_cache_dir() : named, named.empty(),
                    file.read_only_caches};
  settings.compile = options.compile.value_or(
      choice_from("ATTNJIT_COMPILE", compile_policy_names).value_or(file.compile));
  settings.family = options.family ? options.family : choice_from("ATTNJIT_FAMILY", family_names);
  settings.nvrtc = first_given({path_from("ATTNJIT_NVRTC")});
  settings.log = Log(choice_from("ATTNJIT_LOG", log_level_names).value_or(LogLevel::warn));
  return settings;
}

}  // namespace attnjit
