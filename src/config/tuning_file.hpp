// The file that `attnjit tune` writes. docs/tuning.md describes the format.
#pragma once

#include <filesystem>
#include <tuple>

#include "spec/workload.hpp"

namespace attnjit {

struct Choice {
  Target target;
  Spec spec;
  Workload workload;
  std::string plan;
  std::string gpu;                ///< That it was measured on; may be empty.
  std::optional<double> speedup;  ///< Over the default rule.

  /// The calls that it is for. A file has one choice for each.
  std::tuple<Target, Spec, Workload> scope() const { return {target, spec, workload.bucket()}; }

  bool operator==(const Choice&) const = default;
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
