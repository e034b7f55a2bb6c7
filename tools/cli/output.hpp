#pragma once

#include <cerrno>
#include <fstream>
#include <system_error>

#include "support/error.hpp"

namespace attnjit::cli {

/// In place, since the path may be a device or a pipe.
inline void write_output(std::string_view flag, const std::string& path,
                         const std::string& contents) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << contents << std::flush)) {
    fail(ErrorCode::io_failed, flag, path,
         fmt::format("name a file that can be written ({})",
                     std::generic_category().message(errno)));
  }
}

}  // namespace attnjit::cli
