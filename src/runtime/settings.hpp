#pragma once

#include <filesystem>
#include <optional>

#include <attnjit/attnjit.hpp>

#include "cache/disk_cache.hpp"
#include "config/deployment.hpp"
#include "resolve/resolve.hpp"
#include "support/log.hpp"

namespace attnjit {

struct Settings {
  Deployment deployment;
  CacheLayers cache;
  CompilePolicy compile = CompilePolicy::allow;
  Forced forced;
  std::filesystem::path nvrtc;
  std::filesystem::path hiprtc;
  std::filesystem::path record;
  std::filesystem::path tuning;
  Log log;

  /// An option beats the environment, which beats the deployment file.
  static Settings gather(const RuntimeOptions& options);

  /// Gathers the same settings, but leaves the tuning file unopened.
  static Settings untuned(const RuntimeOptions& options);

  /// For kernels that are only measured. They are compiled whatever the policy, and stay out of the
  /// cache, the recording and the log.
  Settings for_trials() const;

  /// Where the user says that the compiler for a target is; empty if they do not.
  const std::filesystem::path& compiler_place(Target target) const {
    return target.is_amd() ? hiprtc : nvrtc;
  }
};

}  // namespace attnjit
