// The file that `attnjit tune` writes. docs/tuning.md describes the format.
#pragma once

#include <filesystem>

#include "spec/workload.hpp"

namespace attnjit {

struct Choice {
  Target target;
  Spec spec;
  Workload workload;
  std::string plan;
  std::string gpu;     ///< That it was measured on.
  double speedup = 1;  ///< Over the default rule.

  /// Whether both are for the same calls.
  bool rivals(const Choice& other) const {
    return target == other.target && spec == other.spec &&
           workload.bucket() == other.workload.bucket();
  }
};

/// Its functions throw invalid_config.
struct TuningFile {
  static constexpr int format_version = 1;
  static constexpr std::size_t max_file_bytes = 4 << 20;

  std::vector<Choice> choices;

  static TuningFile read(const std::filesystem::path& path);
  static TuningFile parse(std::string_view bytes, const std::filesystem::path& path);

  std::string text() const;
};

}  // namespace attnjit
