// What stands behind a Runtime.
#pragma once

#include <optional>
#include <utility>

#include "backend/driver.hpp"
#include "resolve/resolve.hpp"
#include "runtime/kernel_store.hpp"
#include "runtime/queue.hpp"

namespace attnjit {

class Engine {
 public:
  explicit Engine(const RuntimeOptions& options) : settings_(Settings::gather(options)) {}

  void forward(const attnjit_forward_args& args, void* stream);
  void derive_block_mask(const attnjit_forward_args& args, void* stream);
  void append_kv(const attnjit_append_args& args, void* stream);
  void merge_states(const attnjit_merge_args& args, void* stream);

  /// Without a target, for the current GPU.
  Resolution query(const attnjit_forward_args& args, std::optional<Target> target) const;

  attnjit_support support(const attnjit_forward_args& args, std::optional<Target> target) const;

  Stats stats() const { return store_.stats(); }

 private:
  Resolution resolve_on(const Device& device, const Call& call) const;
  Resolution resolve_for(const Call& call, std::optional<Target> target) const;

  /// `obstacle` is logged when the kernel is first loaded.
  void* function(const Queue& queue, const Traits& traits,
                 const std::optional<Error>& obstacle = {});

  Settings settings_;
  KernelStore store_{settings_};
  OnceTable<std::pair<std::uint64_t, Traits>, void*> functions_;  ///< By context id.
};

}  // namespace attnjit
