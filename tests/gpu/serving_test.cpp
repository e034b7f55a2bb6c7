// Faults of the kinds that have broken ragged batches, pages and decode elsewhere.
#include <cmath>

#include "gpu/fixture.hpp"
#include "resolve/steps.hpp"

namespace attnjit::test {
namespace {

Storage paged(int page_size) {
  Storage storage;
  storage.page_size = page_size;
  return storage;
}

Storage ragged() {
  Storage storage;
  storage.ragged_q = storage.ragged_kv = true;
  return storage;
}

}  // namespace

TEST_CASE_METHOD(Gpu, "fully masked rows are 0 with LSE -inf when their keys are split") {
  Problem problem = Problem::random(DType::bf16, {1, 8, 3000});
  problem.bias = Array{
      DType::bf16, {1, 1, 8, 1}, {0, 0, 0, 0, -HUGE_VALF, -HUGE_VALF, -HUGE_VALF, -HUGE_VALF}};
  for_each_family([&](const Runtime& runtime) {
    const Answer answer = run(runtime, problem);
    check_matches(problem, answer);
    CHECK(std::count(answer.out.row(0, 4, 0), answer.out.row(0, 8, 0), 0) ==
          std::ptrdiff_t{4} * 4 * 128);
    CHECK(answer.lse.values[7] == -HUGE_VALF);
  });
}

TEST_CASE_METHOD(Gpu, "the lowest finite bias on every key gives the mean of V, split or not") {
  const std::int64_t q_len = GENERATE(1, 600);
  Problem problem = Problem::random(DType::bf16, {1, q_len, 300});
  problem.bias = Array::filled(DType::bf16, {1, 1, 1, 1}, -0x1.FEp127F);
  check_each_family(problem);
}

TEST_CASE_METHOD(Gpu, "a length beyond the bias is reported") {
  Problem problem = Problem::random(DType::bf16, {1, 1, 300});
  problem.kv_lens = {300};
  problem.bias = Array::filled(DType::bf16, {1, 1, 1, 200}, 0);
  for_each_family([&](const Runtime& runtime) {
    DeviceProblem device(problem);
    const DeviceArray fault(Array::integers({0}));
    device.args.fault = fault.tensor();
    device.args.lengths.max_k = 200;
    runtime.forward(device.args);
    CHECK(static_cast<int>(fault.download().values[0]) == ATTNJIT_FAULT_LENGTH);
  });
}

TEST_CASE_METHOD(Gpu, "a bias of -inf but for ten keys gives a finite match") {
  Problem problem = Problem::random(DType::bf16, {1, 640, 640});
  Array bias = Array::filled(DType::bf16, {1, 1, 640, 640}, -HUGE_VALF);
  for (int query = 0; query < 640; ++query)
    std::fill(bias.row(0, 0, query) + std::max(query - 9, 0), bias.row(0, 0, query) + query + 1, 0);
  problem.bias = bias;
  check_each_family(problem);
}

TEST_CASE_METHOD(Gpu, "what unused memory holds changes no bit") {
  const std::int64_t q_len = GENERATE(1, 100);
  Problem problem = Problem::random(DType::bf16, {5, q_len, 700}, Mask::window(200, 0));
  problem.kv_lens = {1, 13, 17, 129, 650};
  for (Storage storage : {paged(16), ragged(), Storage{}}) {
    storage.slack = storage.ragged_kv ? 3 : 0;
    for_each_family([&](const Runtime& runtime) {
      storage.filler = 0;
      const Answer clean = run(runtime, problem, storage);
      check_matches(problem, clean);
      for (const float filler : {NAN, HUGE_VALF}) {
        storage.filler = filler;
        CHECK(identical(run(runtime, problem, storage), clean));
      }
    });
  }
}

TEST_CASE_METHOD(Gpu, "a pool past 2^31 elements matches at its far end", "[hardware]") {
  const Problem problem = Problem::random(DType::bf16, {1, 3, 256}, Mask::causal());
  const std::int64_t page_bytes = 2 * std::ssize(problem.k.values);
  const int pages = static_cast<int>((std::int64_t{1} << 32) / page_bytes) + 2;
  const DeviceBuffer pool(pages * page_bytes);
  pool.write((pages - 1) * page_bytes, bytes_of(problem.k));
  const Problem shared_kv{problem.q, problem.k, problem.k, {.mask = problem.options.mask}};
  const DeviceArray table(Array{DType::int32, {1, 1}, {static_cast<float>(pages - 1)}});
  for_each_family([&](const Runtime& runtime) {
    DeviceProblem device(shared_kv);
    device.args.k = device.args.v = {pool.data(), DType::bf16, {pages, 256, 4, 128}};
    device.args.pages.table = table.tensor();
    runtime.forward(device.args);
    check_matches(shared_kv, device.answer());
  });
}

TEST_CASE_METHOD(Gpu, "a ragged batch may have empty sequences") {
  Problem problem = Problem::random(DType::bf16, {3, 3, 5}, Mask::causal());
  problem.q_lens = {2, 0, 3};
  problem.kv_lens = {0, 5, 3};
  check_each_family(problem, ragged());
  check_each_family(problem, paged(16));
}

TEST_CASE_METHOD(Gpu, "a ragged prefill of many short sequences matches") {
  constexpr int sequences = 700;
  Problem problem = Problem::random(DType::bf16, {sequences, 70, 70, 1, 1}, Mask::causal());
  for (int batch = 0; batch < sequences; ++batch)
    problem.q_lens.push_back(batch % 100 == 0 ? 70 : batch * 7 % 5);
  problem.kv_lens = problem.q_lens;
  check_each_family(problem, ragged());
}

TEST_CASE_METHOD(Gpu, "bias rows of 361 elements, and Q off by one element, match") {
  Problem problem = Problem::random(DType::bf16, {2, 361, 361});
  problem.bias = Array::normal(DType::bf16, {1, 4, 361, 361}, 1);
  check_each_family(problem);
  Storage storage;
  storage.q.offset = 1;
  check_matches(problem, run(unforced_runtime(), problem, storage));
}

TEST_CASE_METHOD(Gpu, "odd head dims match, with NaN in the row padding") {
  const std::int64_t head_dim = GENERATE(40, 59, 72, 80, 96, 136, 512);
  const Problem problem = Problem::random(DType::bf16, {2, 150, 200, 2, 2, head_dim});
  Storage storage;
  storage.q.padding = storage.k.padding = storage.v.padding = storage.out.padding = 8;
  check_matches(problem, run(unforced_runtime(), problem, storage));
}

TEST_CASE_METHOD(Gpu, "decode matches for every ratio of heads") {
  for (const auto& [heads, kv_heads] : {std::pair(28, 4), {24, 4}, {40, 8}, {64, 4}, {71, 1}}) {
    const Problem problem =
        Problem::random(DType::bf16, {2, 1, 2500, heads, kv_heads}, Mask::causal());
    check_each_family(problem);
    check_each_family(problem, paged(16));
  }
}

TEST_CASE_METHOD(Gpu, "decode matches where only the sequences of the last wave are split",
                 "[hopper]") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  constexpr int ctas = 7;  // Five waves of them take 17 sequences and a half.
  const Problem problem = Problem::random(DType::bf16, {18, 2, 2500, 4, 2, 16}, Mask::causal());
  DeviceProblem device(problem);
  device.args.sm_margin = driver().current_device().multiprocessors - ctas;
  const Call call = call_of(device.args);
  const Resolution resolution = resolve(call, target());
  const Steps steps = plan_steps({call, nullptr, ctas, ctas}, resolution);
  const Grid grid = steps.list[steps.main].grid;
  REQUIRE((grid.whole_sequences == 17 && grid.parts == 3));
  unforced_runtime().forward(device.args);
  check_matches(problem, device.answer());
}

TEST_CASE_METHOD(Gpu, "a mixed batch matches when its many decodes get a kernel of their own") {
  // Four queries are the most that count as a decode here. The padding rows go with the decodes.
  const bool features = GENERATE(false, true);
  Problem problem = Problem::random(DType::bf16, {24, 300, 4200, 8, 2, 64}, Mask::causal());
  problem.q_lens = {1, 300, 4, 0, 5, 2, 16, 17};
  problem.kv_lens = {4200, 1500, 3000, 9, 4000, 2, 2000, 40};
  problem.q_lens.resize(24, 1);
  problem.kv_lens.resize(24, 100);
  problem.quantise(native(modes[1].on({})));
  Storage storage = features ? paged(16) : ragged();
  storage.ragged_q = true;
  if (features) {
    problem.sinks = Array::normal(DType::fp32, {8}, 0);
    problem.shaped.booleans = Array::coins({24, 1, 1, 4200}, 0);
    problem.append.count = 300;
    problem.append.draw_tables(DType::bf16, 4200, 32, 0);
  }
  DeviceProblem device(problem, storage);
  REQUIRE(resolve(call_of(device.args), target().is_hopper() ? target() : warp_target())
              .passes.size() == 2);
  for_each_family([&](const Runtime& runtime) {
    device.poison_outputs();
    runtime.forward(device.args);
    check_matches(problem, device.answer(), 1 << 20);
  });
}

TEST_CASE_METHOD(Gpu, "a batch of more sequences than the planner has threads matches") {
  constexpr int sequences = 600;
  Problem problem = Problem::random(DType::bf16, {sequences, 2, 2600, 2, 1, 32}, Mask::causal());
  for (int batch = 0; batch < sequences; ++batch)
    problem.kv_lens.push_back(batch % 250 == 90 ? 2600 : batch % 40);
  check_each_family(problem, paged(16));
}

TEST_CASE_METHOD(Gpu, "shuffled and shared pages of any size give the bits of a dense cache") {
  const std::int64_t q_len = GENERATE(2, 150);
  Problem problem = Problem::random(DType::bf16, {2, q_len, 900}, Mask::causal());
  problem.kv_lens = {900, 777};
  for (Array* array : {&problem.k, &problem.v})
    std::copy(array->row(0, 0, 0), array->row(0, 600, 0), array->row(1, 0, 0));
  for_each_family([&](const Runtime& runtime) {
    const Answer dense = run(runtime, problem);
    check_matches(problem, dense);
    for (const int page_size : {1, 16, 19, 64, 256}) {
      CAPTURE(page_size);
      CHECK(identical(run(runtime, problem, paged(page_size)), dense));
    }
  });
}

TEST_CASE_METHOD(Gpu, "a page or a length out of range is reported, and reaches nothing") {
  const std::int64_t q_len = GENERATE(1, 100);
  const float nonsense = GENERATE(-7.F, 1e9F);
  const Problem problem = Problem::random(DType::bf16, {2, q_len, 320}, Mask::causal());
  Storage storage = paged(16);
  storage.ragged_q = true;
  for_each_family([&](const Runtime& runtime) {
    const auto fault_with = [&](auto tensor_of) {
      DeviceProblem device(problem, storage);
      const DeviceArray& target = device.array(tensor_of(device.args));
      Array values = target.download();
      values.values[1] = nonsense;
      target.upload(values);
      const DeviceArray fault(Array::integers({0}));
      device.args.fault = fault.tensor();
      runtime.forward(device.args);
      device.array(device.args.out).download();  // This checks the guard bytes.
      return static_cast<int>(fault.download().values[0]);
    };
    CHECK(fault_with([](const ForwardArgs& args) { return args.pages.table; }) ==
          ATTNJIT_FAULT_PAGE);
    CHECK(fault_with([](const ForwardArgs& args) { return args.lengths.seqused_k; }) ==
          ATTNJIT_FAULT_LENGTH);
    CHECK(fault_with([](const ForwardArgs& args) { return args.lengths.cu_seqlens_q; }) ==
          ATTNJIT_FAULT_LENGTH);
  });
}

TEST_CASE_METHOD(Gpu, "one graph and one dirty workspace serve changing lengths") {
  const std::int64_t q_len = GENERATE(1, 600);
  Problem problem = Problem::random(DType::bf16, {6, q_len, 4000, 8, 2}, Mask::causal());
  problem.kv_lens.assign(6, 4000);
  const Runtime runtime(shared_cache());
  DeviceProblem device(problem, paged(64));
  const DeviceBuffer workspace(runtime.query(device.args).workspace_bytes + 16);
  if (GENERATE(true, false)) device.args.workspace = {workspace.data(), workspace.size()};
  const Stream stream;
  const Graph graph(stream, [&] { runtime.forward(device.args, stream.get()); });
  for (const std::vector<int>& lengths :
       {std::vector{4000, 5, 1, 300, 0, 64}, std::vector{1, 1, 1, 1, 1, 1},
        std::vector{129, 3999, 2000, 700, 4000, 640}}) {
    problem.kv_lens = lengths;
    device.array(device.args.lengths.seqused_k).upload(Array::integers(lengths));
    graph.replay(stream);
    const Answer reused = device.answer();
    check_matches(problem, reused, 300);
    workspace.poison();
    device.poison_outputs();
    graph.replay(stream);
    CHECK(identical(device.answer(), reused));
  }
}

}  // namespace attnjit::test
