// A timeline in Chrome's trace event format, which Perfetto opens.
#pragma once

#include <string>

#include "harness/trace.hpp"

namespace attnjit::harness {

/// Each multiprocessor has a track, named after `unit`, and more where its tiles overlap.
std::string chrome_trace(const Timeline& timeline, std::string_view title, std::string_view unit);

}  // namespace attnjit::harness
