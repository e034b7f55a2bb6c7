// What the readers of deployment and tuning files share.
#pragma once

#include "config/json_node.hpp"

namespace attnjit {

/// Whatever `read` throws becomes invalid_config.
template <class Read>
auto as_config(Read read) {
  try {
    return read();
  } catch (const Error& error) {
    fail(ErrorCode::invalid_config, error.field(), error.value(), error.remedy());
  }
}

/// Comes before the check of the keys: those of a later format are not mistakes.
inline void check_version(const JsonNode& root, int known) {
  if (const auto version = root.find("version"); version && version->integer() != known)
    version->reject(fmt::format("this attnjit reads version {}; correct it, or upgrade", known));
}

}  // namespace attnjit
