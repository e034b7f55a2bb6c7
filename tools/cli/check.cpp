#include <mutex>
#include <set>

#include "cli/deployment_kernels.hpp"
#include "runtime/kernel_store.hpp"

namespace attnjit::cli {

Report check(const CommonOptions& common, const DeploymentOptions& options) {
  const Settings settings = warming_settings(common);
  const std::vector<Traits> kernels = deployment_kernels(settings, options);
  const KernelStore store(settings);

  std::mutex mutex;
  std::size_t done = 0;
  std::set<std::string> missing;
  in_parallel(kernels.size(), options.jobs, [&](std::size_t index) {
    const Traits& traits = kernels[index];
    const bool cached = store.is_cached(traits);
    const std::string name = fmt::format("{} {}", traits.target.name(), kernel_name(traits));
    const std::scoped_lock lock(mutex);
    if (!cached) missing.insert(name);
    fmt::print(stderr, "[{}/{}] {:8} {}\n", ++done, kernels.size(), cached ? "cached" : "missing",
               name);
  });

  const std::size_t cached = kernels.size() - missing.size();
  return {{{"kernels", kernels.size()},
           {"cached", cached},
           {"missing", missing.size()},
           {"missing_kernels", missing}},
          fmt::format("{} kernels: {} cached, {} missing{}\n", kernels.size(), cached,
                      missing.size(), missing.empty() ? "" : "; `attnjit warm` compiles them"),
          missing.empty()};
}

}  // namespace attnjit::cli
