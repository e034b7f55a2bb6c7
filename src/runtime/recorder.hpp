// Writes the deployment file that would have covered a run.
#pragma once

#include "config/deployment.hpp"
#include "support/log.hpp"
#include "support/once_table.hpp"

namespace attnjit {

/// It adds to what the file has, so processes and runs may share one.
class Recorder {
 public:
  /// Throws if the file cannot be written, or holds what a recording would lose.
  Recorder(const std::filesystem::path& path, const Log& log);

  /// With no spec, for a kernel that any entry covers. A failure is a warning.
  void add(const std::optional<Spec>& spec, Target target);

 private:
  using Use = std::pair<std::optional<Spec>, Target>;

  void merge_into_file(const std::optional<Use>& use) const;

  std::filesystem::path path_;
  const Log& log_;
  OnceTable<Use, bool> seen_;
};

}  // namespace attnjit
