// The small tiles that many short sequences take.
#include "gpu/fixture.hpp"
#include "resolve/resolve.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(Gpu, "many short sequences match in small tiles, forward and backward",
                 "[hopper]") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  const int tile = GENERATE(16, 32, 64);
  CAPTURE(tile);
  Problem problem = Problem::random(DType::bf16, {64, 16, 13, 4, 4, 40});
  if (tile == 32) {
    problem = Problem::random(DType::fp16, {128, 9, 17, 4, 2, 16}, {.is_causal = true});
    problem.options.dropout.rate = 0.25;
  } else if (tile == 64) {
    problem = Problem::random(DType::bf16, {64, 33, 7, 4, 4, 8});
    problem.bias = Array::normal(DType::bf16, {1, 4, 33, 7}, 5);
  }
  const Upstream upstream = Upstream::random(problem, 1, false);
  DeviceProblem device(problem);
  device.add_gradients(problem, upstream, {});
  const Traits traits = resolve(call_of(device.args), target()).traits();
  REQUIRE((traits.one_block && traits.tile_rows == tile));

  const Runtime runtime = unforced_runtime();
  runtime.forward(device.args);
  check_matches(problem, device.answer());
  runtime.backward(device.args, device.backward);
  check_matches(problem, upstream, device.gradients());
}

}  // namespace attnjit::test
