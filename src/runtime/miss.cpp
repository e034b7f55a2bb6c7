#include "runtime/miss.hpp"

#include <fmt/ranges.h>

#include "backend/driver.hpp"
#include "resolve/choice.hpp"

namespace attnjit {
namespace {

std::string places_searched(const CacheLayers& cache) {
  std::vector<std::string> folders(cache.read_only.begin(), cache.read_only.end());
  if (!cache.writable.empty()) folders.push_back(cache.writable);
  if (folders.empty()) return "There is no cache folder; set ATTNJIT_CACHE_DIR";
  return fmt::format("The cache is {}", fmt::join(folders, ", "));
}

std::string how_to_warm(const Traits& traits, const CacheFinding& finding,
                        const CacheLayers& cache) {
  const std::optional<Error>& trouble = finding.fault ? finding.fault : finding.damage;
  return fmt::format(
      R"(add {} to "attention" and "{}" to "targets" in the deployment file, unless it covers them, then run `attnjit warm` of this release. {})",
      config_entry(listing_spec(traits)), traits.target.name(),
      trouble ? trouble->what() : places_searched(cache));
}

}  // namespace

Error explain_miss(const Traits& traits, std::optional<int> driver, const CacheFinding& finding,
                   const std::optional<Error>& no_compiler, const Settings& settings) {
  if (const auto& entry = finding.for_later_driver; entry && driver) {
    return {ErrorCode::driver_unavailable,
            fmt::format("the driver's {} version", driver_name(traits.target)),
            version_text(*driver),
            fmt::format("the cached {} comes from {}; update the driver to {}, or warm with {} {}",
                        entry->name, entry->compiler, version_text(entry->least_driver),
                        traits.target.is_amd() ? "HIPRTC" : "NVRTC", *driver / 1000)};
  }
  std::string remedy = how_to_warm(traits, finding, settings.cache);
  if (!settings.tuning.empty())
    remedy += fmt::format(". `warm` must follow the tuning file {} too", settings.tuning.string());
  if (!no_compiler) {
    return {ErrorCode::compile_forbidden, kernel_name(traits),
            "not in the cache, and compiling is forbidden", remedy};
  }
  // Without a driver, this is `warm` itself.
  if (!driver) return *no_compiler;
  return {no_compiler->code(), no_compiler->field(), no_compiler->value(),
          fmt::format("{}\nTo do without a compiler, {}", no_compiler->remedy(), remedy)};
}

}  // namespace attnjit
