#include <deque>

#include <fmt/format.h>

#include "cli/verbs.hpp"
#include "harness/npy.hpp"
#include "support/error.hpp"

namespace attnjit::cli {

Report merge(const CommonOptions& common, const MergeOptions& options) {
  std::deque<harness::DeviceArray> arrays;
  const auto upload = [&](const std::string& path) {
    const harness::Array array = harness::read_npy(path);
    if (array.shape.size() > 4)
      refuse(path, "of more than four axes", "pass what `attnjit run` saves");
    return arrays.emplace_back(array).tensor();
  };
  std::vector<AttentionState> parts;
  parts.reserve(options.parts.size());
  for (const auto& [out, lse] : options.parts) parts.push_back({upload(out), upload(lse)});
  Runtime(common.runtime()).merge_states(parts, parts.front());
  harness::write_npy(options.out, arrays[0].download());
  if (!options.lse.empty()) harness::write_npy(options.lse, arrays[1].download());
  return {{{"parts", parts.size()}, {"out", options.out}},
          fmt::format("merged {} parts into {}\n", parts.size(), options.out)};
}

}  // namespace attnjit::cli
