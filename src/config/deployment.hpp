// The deployment file. docs/deployment.md describes the format.
#pragma once

#include <filesystem>
#include <vector>

#include "spec/spec.hpp"
#include "spec/target.hpp"

namespace attnjit {

struct Deployment {
  std::vector<Target> targets;
  std::filesystem::path cache_dir;  ///< Empty if the file names none.
  std::vector<std::filesystem::path> read_only_caches;
  CompilePolicy compile = CompilePolicy::allow;
  std::vector<Spec> specs;  ///< Every combination, once.

  /// Throws invalid_config.
  static Deployment read(const std::filesystem::path& path);
};

}  // namespace attnjit
