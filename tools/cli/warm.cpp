#include <mutex>
#include <set>

#include "cli/deployment_kernels.hpp"
#include "runtime/kernel_store.hpp"

namespace attnjit::cli {
namespace {

struct Outcome {
  std::string state;
  std::string error;
};

Outcome warm_one(KernelStore& store, const Traits& traits) {
  try {
    const Kernel& kernel = store.get(traits, std::nullopt);
    if (kernel.unsaved) return {"failed", kernel.unsaved->what()};
    return {kernel.compiled ? "compiled" : "cached", ""};
  } catch (const std::exception& error) {
    return {"failed", error.what()};
  }
}

}  // namespace

Report warm(const CommonOptions& common, const DeploymentOptions& options) {
  const Settings settings = warming_settings(common);
  const std::vector<Traits> kernels = deployment_kernels(settings, options);
  KernelStore store(settings);

  std::mutex mutex;
  std::multiset<std::string> states;
  std::set<std::string> errors;
  in_parallel(kernels.size(), options.jobs, [&](std::size_t index) {
    const Traits& traits = kernels[index];
    const Outcome outcome = warm_one(store, traits);
    const std::scoped_lock lock(mutex);
    states.insert(outcome.state);
    if (!outcome.error.empty()) errors.insert(outcome.error);
    fmt::print(stderr, "[{}/{}] {:8} {} {}\n", states.size(), kernels.size(), outcome.state,
               traits.target.name(), kernel_name(traits));
  });

  const std::string folder = settings.cache.writable;
  Report report{{{"kernels", kernels.size()},
                 {"compiled", states.count("compiled")},
                 {"cached", states.count("cached")},
                 {"failed", states.count("failed")},
                 {"cache_dir", folder},
                 {"errors", errors}},
                "",
                errors.empty()};
  for (const std::string& error : errors) report.text += fmt::format("error: {}\n", error);
  report.text +=
      fmt::format("{} kernels in {}: {} compiled, {} cached, {} failed\n", kernels.size(), folder,
                  states.count("compiled"), states.count("cached"), states.count("failed"));
  return report;
}

}  // namespace attnjit::cli
