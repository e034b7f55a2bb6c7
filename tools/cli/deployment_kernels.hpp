// What `warm` and `check` share.
#pragma once

#include <functional>
#include <vector>

#include "cli/verbs.hpp"
#include "resolve/traits.hpp"
#include "runtime/settings.hpp"

namespace attnjit::cli {

/// The settings of a process that fills the cache, whatever the policy of those that serve from it.
Settings warming_settings(const CommonOptions& common);

/// For the targets of the command line; else of the file; else of this machine's GPUs.
std::vector<Traits> deployment_kernels(const Settings& settings, const DeploymentOptions& options);

/// Calls work(index) for each index below `count`. It must not throw.
void in_parallel(std::size_t count, int jobs, const std::function<void(std::size_t)>& work);

}  // namespace attnjit::cli
