// What `bench --trace` adds.
#pragma once

#include "cli/verbs.hpp"
#include "harness/race.hpp"
#include "runtime/settings.hpp"

namespace attnjit::cli {

/// Runs the instrumented kernel just after `plain`, and writes its timeline to `path`.
void trace_tiles(const Settings& settings, const harness::DeviceProblem& device, bool backward,
                 const harness::RepeatedCall& plain, const std::string& path, Report& report);

}  // namespace attnjit::cli
