#include "runtime/settings.hpp"

#include "config/tuning_file.hpp"
#include "resolve/candidates.hpp"
#include "support/environment.hpp"
#include "support/file.hpp"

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

/// Absolute, so that a later change of working folder does not move it. Empty if neither is given.
fs::path path_setting(const char* option, const fs::path& given, const char* variable) {
  const fs::path path = given.empty() ? path_from(variable) : given;
  check_expanded(given.empty() ? variable : option, path);
  return path.empty() ? path : fs::absolute(path);
}

/// Never the temp folder: whoever can write the cache can run code.
fs::path default_cache_dir() {
  const fs::path cache_home = path_from("XDG_CACHE_HOME");
  if (cache_home.is_absolute()) return cache_home / "attnjit";
  const fs::path home = path_from("HOME");
  return home.is_absolute() && home.has_relative_path() ? home / ".cache/attnjit" : fs::path();
}

/// A folder that the user names may be meant for shipping, so it has no limit unless given one.
std::uint64_t cache_limit(const RuntimeOptions& options, const Deployment& file, bool is_default) {
  constexpr const char* variable = "ATTNJIT_CACHE_MAX_SIZE";
  if (options.cache_max_bytes != 0) return options.cache_max_bytes;
  if (const auto text = environment(variable)) return parse_byte_size(variable, *text);
  return file.cache_max_bytes.value_or(is_default ? std::uint64_t{2} << 30 : unlimited_bytes);
}

/// A plan that this release lacks costs only speed, so it is no error.
void follow_tuning_file(Settings& settings) {
  std::vector<std::string> unknown;
  for (const Choice& choice : TuningFile::read(settings.tuning).choices) {
    if (!impose_plan(settings.forced, choice.spec, choice.target, choice.workload, choice.plan))
      unknown.push_back(fmt::format("{} for {}", abridged(choice.plan),
                                    clipped(config_entry(choice.spec), 1000)));
  }
  if (unknown.empty()) return;
  settings.log.warn(fmt::format(
      "the default tiles stand in for {} of the plans in {}, which this release or a forced family "
      "lacks for their shapes, such as {}; run `attnjit tune` again",
      unknown.size(), settings.tuning.string(), unknown.front()));
}

}  // namespace

Settings Settings::gather(const RuntimeOptions& options) {
  Settings settings = untuned(options);
  if (!settings.tuning.empty()) follow_tuning_file(settings);
  return settings;
}

Settings Settings::untuned(const RuntimeOptions& options) {
  Settings settings;
  const fs::path config = options.config.empty() ? path_from("ATTNJIT_CONFIG") : options.config;
  if (!config.empty()) settings.deployment = Deployment::read(config);
  const Deployment& file = settings.deployment;

  fs::path named = path_setting("cache_dir", options.cache_dir, "ATTNJIT_CACHE_DIR");
  if (named.empty()) named = file.cache_dir;
  settings.cache = {named.empty() ? default_cache_dir() : named, named.empty(),
                    file.read_only_caches, cache_limit(options, file, named.empty())};
  settings.compile = options.compile.value_or(
      choice_from("ATTNJIT_COMPILE", compile_policy_names).value_or(file.compile));
  settings.forced.family =
      options.family ? options.family : choice_from("ATTNJIT_FAMILY", family_names);
  if (const auto name = environment("ATTNJIT_WARP_TARGET"))
    settings.forced.warp_target = Target::parse("ATTNJIT_WARP_TARGET", *name);
  settings.nvrtc = path_setting("", {}, "ATTNJIT_NVRTC");
  settings.hiprtc = path_setting("", {}, "ATTNJIT_HIPRTC");
  settings.record = path_setting("record", options.record, "ATTNJIT_RECORD");
  settings.tuning = path_setting("", {}, "ATTNJIT_TUNING");
  if (settings.tuning.empty()) settings.tuning = file.tuning;
  settings.log = Log(choice_from("ATTNJIT_LOG", log_level_names), options.log);
  return settings;
}

Settings Settings::for_trials() const {
  Settings settings = *this;
  settings.cache = {};
  settings.compile = CompilePolicy::allow;
  settings.record.clear();
  settings.log = Log(LogLevel::off, {});
  return settings;
}

}  // namespace attnjit
