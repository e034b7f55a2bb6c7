#pragma once

#include <filesystem>
#include <optional>

#include <attnjit/attnjit.hpp>

#include "cache/disk_cache.hpp"
#include "config/deployment.hpp"
#include "support/log.hpp"

namespace attnjit {

struct Settings {
  Deployment deployment;
  CacheLayers cache;
  CompilePolicy compile = CompilePolicy::allow;
  std::optional<Family> family;
  std::filesystem::path nvrtc;
  std::filesystem::path record;
  Log log;

  /// An option beats the environment, which beats the deployment file.
  static Settings gather(const RuntimeOptions& options);
};

}  // namespace attnjit
