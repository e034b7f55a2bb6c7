#pragma once

#include <cstdint>
#include <cstdio>
#include <utility>

#include <fmt/format.h>

#include "support/names.hpp"

namespace attnjit {

enum class LogLevel : std::uint8_t { off, warn, info };

inline constexpr auto log_level_names = make_names<LogLevel>({{"off", LogLevel::off},
                                                              {"warn", LogLevel::warn},
                                                              {"info", LogLevel::info},
                                                              {"0", LogLevel::off},
                                                              {"warning", LogLevel::warn},
                                                              {"1", LogLevel::info},
                                                              {"debug", LogLevel::info}});

/// Writes whole lines to standard error.
class Log {
 public:
  explicit Log(LogLevel level = LogLevel::warn) : level_(level) {}

  template <class... Args>
  void write(LogLevel level, fmt::format_string<Args...> format, Args&&... args) const {
    if (level > level_) return;
    const std::string line =
        fmt::format("attnjit: {}{}\n", level == LogLevel::warn ? "warning: " : "",
                    fmt::format(format, std::forward<Args>(args)...));
    static_cast<void>(std::fputs(line.c_str(), stderr));
  }

 private:
  LogLevel level_;
};

}  // namespace attnjit
