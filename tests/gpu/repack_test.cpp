// Tensors that the fast families take through copies in the workspace, and caches that get none.
#include "gpu/fixture.hpp"
#include "gpu/random_cases.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

Problem small_problem(DType dtype, std::int64_t head_dim, std::int64_t v_head_dim) {
  return Problem::random(dtype, {2, 37, 70, 4, 2, head_dim, v_head_dim}, Mask::causal());
}

class Loose : public Gpu {
 protected:
  /// A workspace just too small for copies keeps a small cache where it lies, as if it were large.
  static void check(const Spec& wanted, int count) {
    const Spec spec = native(wanted);
    if (warp::family().obstacle(warp::family().padded(spec), warp_target())) return;
    const RuntimeOptions options = shared_cache(Family::warp);
    const Runtime runtime(options);
    RandomCases cases(seed_of(spec));
    for (int index = 0; index < count; ++index) {
      RandomCase drawn = index % 3 == 2 && spec.layout == Layout::paged ? cases.draw_step(spec)
                                                                        : cases.draw(spec, 1);
      drawn.problem.options.batch_invariant = false;
      // Words of four bytes stay aligned in every second case.
      if (index % 2 == 0) drawn.storage.k = drawn.storage.v = {.offset = 4};
      if (index % 2 == 1) drawn.storage.k.offset = 1;
      CAPTURE(config_entry(spec), index, drawn.describe());
      DeviceProblem device(drawn.problem, drawn.storage);
      if (call_of(device.args).k.empty()) continue;
      const std::size_t bytes = runtime.query(device.args).workspace_bytes - 16;
      const DeviceBuffer workspace(bytes);
      device.args.workspace = {workspace.data(), bytes};
      const Resolution resolution =
          resolve(call_of(device.args), target(), Settings::gather(options).forced);
      REQUIRE(warp_plan(resolution.traits()).loose.k == spec.head_dim);
      runtime.forward(device.args);
      check_matches(drawn.problem, device.answer(), 200);
    }
  }
};

}  // namespace

TEST_CASE_METHOD(Loose, "a few pools with no copy match", "[features]") {
  check({DType::bf16, 36, 13, MaskKind::causal, Layout::paged}, 4);
}

TEST_CASE_METHOD(Loose, "caches with no copy match in 16 bits") {
  check({DType::bf16, 100, 100, MaskKind::window, Layout::paged}, 12);
  check({DType::fp16, 128, 128, MaskKind::causal, Layout::ragged}, 12);
  check({DType::bf16, 571, 510, MaskKind::none, Layout::paged}, 3);
}

TEST_CASE_METHOD(Loose, "caches with no copy match in 8 bits") {
  check(modes[1].on({DType::bf16, 72, 37, MaskKind::causal, Layout::paged}), 8);
  check(modes[2].on({DType::bf16, 50, 64, MaskKind::causal, Layout::ragged}), 8);
}

TEST_CASE_METHOD(Gpu, "a tensor gives the same bits however it lies", "[features]") {
  const Problem problem = small_problem(native(DType::bf16), 16, 8);
  const Upstream upstream = Upstream::random(problem, 0);
  // They move by 2, 4 and 8 bytes, by elements along another axis, and backwards.
  const auto placements = std::to_array<Placement>(
      {{.offset = 1}, {.padding = 2}, {.offset = 4}, {.order = {0, 2, 3, 1}}, {.step = -1}});
  for_each_family(
      [&](const Runtime& runtime) {
        const auto differentiate = [&](const Storage& storage) {
          DeviceProblem device(problem, storage);
          device.add_gradients(problem, upstream, storage);
          device.backward.deterministic = true;
          runtime.forward(device.args);
          runtime.backward(device.args, device.backward);
          const Gradients gradients = device.gradients();
          return std::array{device.answer().out, gradients.d_q, gradients.d_k, gradients.d_v};
        };
        const auto expected = differentiate({});
        for (const auto tensor : {&Storage::q, &Storage::k, &Storage::v, &Storage::out}) {
          for (const Placement& placement : placements) {
            Storage storage;
            storage.*tensor = placement;
            CHECK(
                std::ranges::equal(differentiate(storage), expected,
                                   [](const Array& a, const Array& b) { return identical(a, b); }));
          }
        }
      },
      problem.q.dtype, true);
}

TEST_CASE_METHOD(Gpu, "a bias gives the same bits by pairs of keys as by single ones",
                 "[features][instructions]") {
  Problem problem = small_problem(native(DType::bf16), 16, 8);
  const bool is_wide = GENERATE(false, true);
  problem.bias = Array::normal(is_wide ? DType::fp32 : problem.q.dtype, {2, 4, 37, 70}, 5);
  Storage odd;
  odd.bias.offset = 1;
  for_each_family(
      [&](const Runtime& runtime) {
        const Answer by_pairs = run(runtime, problem);
        check_matches(problem, by_pairs);
        CHECK(identical(run(runtime, problem, odd), by_pairs));
      },
      problem.q.dtype);
}

TEST_CASE_METHOD(Gpu, "a padded call keeps to its workspace, and does without a full one") {
  const Problem problem = small_problem(native(DType::bf16), 13, 5);
  const Runtime runtime = unforced_runtime();
  DeviceProblem device(problem);
  const std::size_t asked = runtime.query(device.args).workspace_bytes;
  for (const std::size_t bytes : {asked, std::size_t{16}}) {
    const DeviceBuffer workspace(std::max<std::size_t>(bytes, 16));
    device.args.workspace = {workspace.data(), std::max<std::size_t>(bytes, 16)};
    device.poison_outputs();
    runtime.forward(device.args);
    check_matches(problem, device.answer());
  }
}

TEST_CASE_METHOD(Gpu, "a copy of K and V that repeat over the batch serves every sequence") {
  Problem problem = small_problem(native(DType::bf16), 13, 5);
  for (Array* array : {&problem.k, &problem.v}) {
    const auto half = std::ssize(array->values) / 2;
    std::copy_n(array->values.begin(), half, array->values.begin() + half);
  }
  DeviceProblem device(problem);
  for (Tensor* tensor : {&device.args.k, &device.args.v}) {
    const auto strides = tensor->strides();
    const std::array<std::int64_t, 4> repeating{0, strides[1], strides[2], strides[3]};
    *tensor = {tensor->data(), tensor->dtype(), tensor->shape(), repeating};
  }
  for_each_family(
      [&](const Runtime& runtime) {
        device.poison_outputs();
        runtime.forward(device.args);
        check_matches(problem, device.answer());
      },
      problem.q.dtype);
}

TEST_CASE_METHOD(Gpu, "a copied output leaves the rows before the first sequence alone") {
  const Problem problem = small_problem(native(DType::bf16), 13, 5);
  Storage storage;
  storage.ragged_q = storage.ragged_kv = true;
  for_each_family(
      [&](const Runtime& runtime) {
        DeviceProblem device(problem, storage);
        runtime.forward(device.args);
        const Answer both = device.answer();
        Lengths& lengths = device.args.lengths;
        for (Tensor* starts : {&lengths.cu_seqlens_q, &lengths.cu_seqlens_k})
          *starts = {static_cast<const int*>(starts->data()) + 1, DType::int32, {2}};
        const std::size_t bytes = runtime.query(device.args).workspace_bytes + 16;
        const DeviceBuffer fresh(bytes);
        device.args.workspace = {fresh.data(), bytes};
        runtime.forward(device.args);
        CHECK(identical(device.answer(), both));
      },
      problem.q.dtype);
}

}  // namespace attnjit::test
