#include "cli/deployment_kernels.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "backend/driver.hpp"
#include "resolve/resolve.hpp"

namespace attnjit::cli {
namespace {

std::set<Target> choose_targets(const Deployment& deployment, const DeploymentOptions& options) {
  std::set<Target> targets;
  for (const std::string& name : options.targets) targets.insert(Target::parse("--target", name));
  if (targets.empty()) targets.insert(deployment.targets.begin(), deployment.targets.end());
  if (!targets.empty()) return targets;
  try {
    for (const Device& device : driver().devices()) targets.insert(device.target);
  } catch (const Error&) {
    fail(ErrorCode::invalid_config, "/targets", "missing, and this machine has no GPU to ask",
         R"(add "targets": ["sm_90a"] to the file, or pass --target)");
  }
  return targets;
}

/// Those that this process may use, which in a container are fewer than the machine has.
int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

Settings warming_settings(const CommonOptions& common) {
  RuntimeOptions options = common.runtime();
  options.compile = CompilePolicy::allow;
  return Settings::gather(options);
}

std::vector<Traits> deployment_kernels(const Settings& settings, const DeploymentOptions& options) {
  if (settings.deployment.specs.empty()) {
    fail(ErrorCode::invalid_config, "/attention", "missing or empty",
         R"(list what to compile, as in "attention": [{"dtype": "bf16", "head_dim": 128}])");
  }
  std::set<Traits> kernels;
  for (const Target target : choose_targets(settings.deployment, options)) {
    for (const Spec& spec : settings.deployment.specs) {
      for (const Traits& traits : list_kernels(spec, target, settings.family))
        kernels.insert(traits);
    }
  }
  return {kernels.begin(), kernels.end()};
}

void in_parallel(std::size_t count, int jobs, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> threads(std::min<std::size_t>(count, jobs > 0 ? jobs : usable_cores()));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    });
  }
}

}  // namespace attnjit::cli
