// The tuning file that `tune` amends. Several processes may do so at once.
#pragma once

#include "config/tuning_file.hpp"

namespace attnjit::cli {

class TuningOutput {
 public:
  /// Throws unless the file can be written, and holds nothing that this would lose.
  explicit TuningOutput(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  /// Replaces the choice for the same calls. One with no plan only removes it.
  void put(const Choice& choice) const;

  /// Makes sure that there is a file, even with no choices.
  void create() const;

 private:
  TuningFile read() const;
  void write(TuningFile file) const;

  std::filesystem::path path_;
};

}  // namespace attnjit::cli
