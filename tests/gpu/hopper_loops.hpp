// Runs a call on the Hopper family, checks it against fp64, and tells which kernel took it.
#pragma once

#include <mutex>
#include <set>

#include "gpu/fixture.hpp"
#include "resolve/resolve.hpp"
#include "runtime/engine.hpp"
#include "support/plans.hpp"

namespace attnjit::test {

class HopperLoops : public Gpu {
 protected:
  HopperLoops() {
    if (!target().is_hopper()) skip("the GPU is no Hopper");
  }

  static constexpr Mask causal{.is_causal = true};

  static Problem quantised(const Mode& mode, const Sizes& sizes, const Mask& mask = {}) {
    Problem problem = Problem::random(DType::bf16, sizes, mask);
    problem.quantise(mode.on({}));
    return problem;
  }

  static Storage in_pages(int page_size) {
    Storage storage;
    storage.page_size = page_size;
    return storage;
  }

  static Storage back_to_back() {
    Storage storage;
    storage.ragged_q = storage.ragged_kv = true;
    return storage;
  }

  /// Returns the traits of the kernel that ran.
  Traits check_forward(const Problem& problem, const Storage& storage = {}) {
    DeviceProblem device(problem, storage);
    for (const int margin : margins()) {
      CAPTURE(margin);
      device.args.sm_margin = margin;
      device.poison_outputs();
      runtime_.forward(device.args);
      check_matches(problem, device.answer(), 600);
    }
    return loaded(resolve(call_of(device.args), target(), Family::hopper).traits());
  }

  /// Adds dQ in any order and then in turns, and returns the traits of the kernel that ran.
  Traits check_backward(const Problem& problem, const Storage& storage = {},
                        bool may_store_ds = true) {
    Settings settings = Settings::gather(noting_kernels());
    if (!may_store_ds) settings.forced.round_bytes = 1;  // No round fits that.
    Engine engine(settings);
    const Upstream upstream = Upstream::random(problem, 1, false);
    DeviceProblem device(problem, storage);
    device.add_gradients(problem, upstream, storage);
    runtime_.forward(device.args);
    device.args.sm_margin = margins().back();
    for (const bool deterministic : {false, true}) {
      device.backward.deterministic = deterministic && device.backward.d_mod_inputs.empty();
      device.poison_gradients();
      engine.backward(backward_call_of(device), nullptr);
      CAPTURE(deterministic);
      check_matches(problem, upstream, device.gradients());
    }
    return loaded(resolve(backward_call_of(device), target(), settings.forced).traits());
  }

  /// Stores dS in a room so small that the call takes several rounds.
  Rounds check_rounds(const Problem& problem, std::size_t room, const Storage& storage = {},
                      int max_k = 0) {
    const Upstream upstream = Upstream::random(problem, 1, false);
    DeviceProblem device(problem, storage);
    device.add_gradients(problem, upstream, storage);
    runtime_.forward(device.args);
    if (max_k > 0) device.args.lengths.max_k = max_k;
    device.poison_gradients();
    device.args.sm_margin = margins().back();
    const BackwardCall call = backward_call_of(device);
    Settings settings = Settings::gather(shared_cache(Family::hopper));
    settings.forced.round_bytes = room;
    Engine(settings).backward(call, nullptr);
    CAPTURE(room);
    check_matches(problem, upstream, device.gradients());
    return resolve(call, target(), settings.forced).passes[0].rounds;
  }

 private:
  /// With only three thread blocks, each takes several tiles.
  static std::array<int, 2> margins() { return {0, driver().current_device().multiprocessors - 3}; }

  RuntimeOptions noting_kernels() {
    RuntimeOptions options = shared_cache(Family::hopper);
    options.log = [this](const Event& event) {
      const std::scoped_lock lock(mutex_);
      kernels_.insert(event.kernel);
    };
    return options;
  }

  Traits loaded(const Traits& traits) const {
    CAPTURE(kernel_name(traits), kernels_);
    CHECK(traits.family() == Family::hopper);
    CHECK(kernels_.contains(kernel_name(traits)));
    return traits;
  }

  std::mutex mutex_;
  std::set<std::string> kernels_;
  Runtime runtime_{noting_kernels()};
};

}  // namespace attnjit::test
