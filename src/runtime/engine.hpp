// What stands behind a Runtime.
#pragma once

#include <optional>
#include <utility>

#include "backend/driver.hpp"
#include "resolve/steps.hpp"
#include "runtime/kernel_store.hpp"
#include "runtime/recorder.hpp"

namespace attnjit {

class Engine {
 public:
  explicit Engine(Settings settings);
  explicit Engine(const RuntimeOptions& options) : Engine(Settings::gather(options)) {}

  void prepare(const PrepareArgs& args, void* stream);

  /// Compiles or reads a kernel for the driver of this machine.
  const Kernel& kernel(const Traits& traits) { return store_.get(traits, driver().version()); }

  void forward(const Call& call, void* stream) { forward(call, stream, settings_.forced); }
  void forward(const Call& call, void* stream, const Forced& forced);
  void backward(const BackwardCall& call, void* stream);
  void derive_block_mask(const attnjit_forward_args& args, void* stream);
  void append_kv(const attnjit_append_args& args, void* stream);
  void merge_states(const attnjit_merge_args& args, void* stream);
  void convert(const attnjit_convert_args& args, void* stream);

  /// Without a target, these answer for the current GPU.
  attnjit_support support(const attnjit_forward_args& args, std::optional<Target> target) const;
  attnjit_support support(BackwardCall call, std::optional<Target> target) const;

  /// What a query would give as the workspace, or 0 if this very call needs none.
  std::size_t needed_workspace(const Call& call, Target target) const;

  Stats stats() const { return store_.stats(); }
  const Log& log() const { return settings_.log; }

 private:
  /// Calls work(queue, target) in the context that the stream and the tensors belong to, then
  /// records the call. `call` is null where any entry covers it.
  template <class Work>
  void on_stream(void* stream, const ViewList& tensors, const Call* call, Work work);

  /// Loads the kernels of a call's steps, and launches them.
  void run(const Queue& queue, const Call& call, const BackwardCall* backward,
           const Resolution& resolution);

  LoadedKernel load(const Queue& queue, Traits traits);
  Launcher launcher(const Queue& queue, Traits traits) {
    return {queue, load(queue, std::move(traits))};
  }
  void warn_once_of_slow_kernel(const Traits& traits, const Error& obstacle);

  Settings settings_;
  KernelStore store_{settings_};
  std::optional<Recorder> recorder_;
  OnceTable<std::pair<std::uint64_t, Traits>, LoadedKernel> loaded_;  ///< By context id.
  OnceTable<Traits, bool> slow_kernels_;
};

}  // namespace attnjit
