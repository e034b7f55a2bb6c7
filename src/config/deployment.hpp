// The deployment file. docs/deployment.md describes the format.
#pragma once

#include <filesystem>
#include <vector>

#include "config/model_entry.hpp"
#include "spec/target.hpp"
#include "spec/workload.hpp"

namespace attnjit {

struct Coverage {
  std::vector<Spec> specs;         ///< Each once.
  std::vector<std::string> notes;  ///< One for each model.
};

/// Its functions throw invalid_config.
struct Deployment {
  static constexpr int format_version = 1;
  static constexpr std::size_t max_file_bytes = 1 << 20;

  std::vector<Target> targets;
  std::filesystem::path cache_dir;  ///< Empty if the file names none.
  std::vector<std::filesystem::path> read_only_caches;
  std::optional<std::uint64_t> cache_max_bytes;
  CompilePolicy compile = CompilePolicy::allow;
  std::filesystem::path tuning;
  std::vector<Spec> specs;  ///< Every combination of the "attention" entries, once.
  Workloads workloads;      ///< Their "shapes", under the forward specs.
  std::vector<ModelEntry> models;

  static Deployment read(const std::filesystem::path& path);
  static Deployment parse(std::string_view bytes, const std::filesystem::path& path);

  /// Of both kinds of entry. Only this opens the models' files, so a host that serves without
  /// preparing need not have them.
  Coverage coverage() const;
};

}  // namespace attnjit
