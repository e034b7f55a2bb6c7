// Prefill over an 8-bit cache that is widened first.
#include "gpu/fixture.hpp"
#include "runtime/engine.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

class Widened : public Gpu {
 protected:
  Widened() {
    if (!target().is_hopper()) skip("the GPU is no Hopper");
  }

  /// One KV head's descales are negative.
  static Problem over_cache(int mode, const Sizes& sizes, const Mask& mask) {
    Problem problem = Problem::random(modes.at(mode).q, sizes, mask);
    problem.quantise(modes.at(mode).on({}));
    for (std::optional<Array>* descale : {&problem.descales.k, &problem.descales.v}) {
      const float fitting = descale->value().values[0];
      *descale = Array::filled(DType::fp32, {1, sizes.kv_heads, 1}, 1.25F * fitting);
      descale->value().values.back() = -fitting;
    }
    return problem;
  }

  /// Runs a call that is too small for the rule, and returns where each sequence's keys were put.
  /// The workspace starts as NaN.
  static std::vector<float> check_widened(const Problem& problem, DeviceProblem& device,
                                          std::size_t passes) {
    const DeviceArray fault(Array::integers({0}));
    device.args.fault = fault.tensor();
    device.args.sm_margin = driver().current_device().multiprocessors - 3;
    Settings settings = Settings::gather(shared_cache(Family::hopper));
    const Call call = call_of(device.args);
    for (const ShapeClass shape : all_shapes) {
      settings.forced.tuned[{target(), call.spec}][{Workload::of(call).bucket(), shape}] =
          usual_kernel(call.spec, target(), ShapeClass::widened_large, Family::hopper);
    }
    const Resolution resolution = resolve(call, target(), settings.forced);
    CHECK((resolution.traits().widened_first && hopper_plan(resolution.traits()).warpgroups == 3));
    CHECK(resolution.passes.size() == passes);

    const std::size_t bytes = largest_workspace(call, resolution);
    const DeviceArray workspace(DType::int32, {static_cast<std::int64_t>(bytes / 4)});
    device.args.workspace = {workspace.tensor().data(), bytes};
    Engine(std::move(settings)).forward(call_of(device.args), nullptr);
    check_matches(problem, device.answer(), 600);
    CHECK(fault.download().values[0] == 0);

    const Array words = workspace.download();
    std::vector<float> firsts(call.batch.size);
    for (std::size_t i = 0; i < firsts.size(); ++i) firsts[i] = words.values[2 * i];
    return firsts;
  }
};

}  // namespace

TEST_CASE_METHOD(Widened, "dense prefill matches over a cache that is widened first", "[hopper]") {
  Problem problem = over_cache(5, {2, 200, 330, 4, 2, 80, 48}, Mask::causal());
  problem.options.scale = -0.1F;
  DeviceProblem device(problem);
  CHECK(check_widened(problem, device, 1) == std::vector<float>{0, 330});
}

TEST_CASE_METHOD(Widened, "the sequences with many queries are widened, as far as there is room",
                 "[hopper]") {
  // The window leaves freed pages, and the last long sequence exceeds the room that max_k gives.
  Problem problem =
      over_cache(1, {5, 130, 480, 48, 1, 32}, {.is_causal = true, .window_left = 330});
  problem.q_lens = {2, 130, 0, 120, 130};
  problem.kv_lens = {300, 480, 50, 200, 400};
  Storage storage;
  storage.page_size = 12;
  storage.ragged_q = true;
  DeviceProblem device(problem, storage);
  device.args.lengths.max_k = 200;
  CHECK(check_widened(problem, device, 2) == std::vector<float>{-1, 0, -1, 480, -1});
}

TEST_CASE_METHOD(Widened, "a long prompt is widened beside decodes on a full GPU", "[hardware]") {
  Problem problem = over_cache(1, {6, 2100, 3000, 32, 8, 128}, Mask::causal());
  problem.q_lens = {1, 100, 1, 2100, 3, 1};
  problem.kv_lens = {3000, 700, 40, 3000, 900, 1};
  Storage storage;
  storage.page_size = 16;
  storage.ragged_q = true;
  DeviceProblem device(problem, storage);
  REQUIRE(resolve(call_of(device.args), target()).passes.size() == 3);
  const Runtime runtime(shared_cache(Family::hopper));
  const DeviceBuffer workspace(runtime.query(device.args).workspace_bytes);
  device.args.workspace = {workspace.data(), workspace.size()};
  // In a graph, the first planner starts beside the kernel that says which sequences are widened.
  // So it plans from the poison, and must notice and plan again.
  const Stream stream;
  const Graph graph(stream, [&] { runtime.forward(device.args, stream.get()); });
  for (int replay = 0; replay < 3; ++replay) {
    workspace.poison();
    device.poison_outputs();
    graph.replay(stream);
    check_matches(problem, device.answer(), 500);
  }
}

}  // namespace attnjit::test
