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

  /// With no call, for a kernel that any entry covers. A failure is a warning.
  void add(const Call* call, Target target);

 private:
  struct Use {
    std::optional<Spec> spec;
    Target target;
    std::optional<Workload> workload;  ///< Of a call that tuning can serve.

    auto operator<=>(const Use&) const = default;
  };

  void merge_into_file(const std::optional<Use>& use) const;

  std::filesystem::path path_;
  const Log& log_;
  OnceTable<Use, bool> seen_;  ///< By bucket.
};

}  // namespace attnjit
