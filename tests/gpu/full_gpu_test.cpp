// Calls that are long enough to keep every multiprocessor of a real card busy.
#include <algorithm>
#include <cmath>

#include "gpu/fixture.hpp"
#include "support/eight_bit.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(Gpu, "long 8-bit prefill and decode match on a full GPU", "[hardware]") {
  const Mode mode = modes.at(GENERATE(0, 1, 2));
  const Runtime runtime(shared_cache());
  for (const Sizes& sizes :
       {Sizes{2, 2100, 3000, 8, 2}, Sizes{9, 1, 3000, 16, 4}, Sizes{9, 9, 3000, 16, 4}}) {
    Problem problem = Problem::random(DType::bf16, sizes, Mask::causal());
    problem.kv_lens.assign(sizes.batch, 2990);
    problem.quantise(native(mode.on({})));
    Storage storage;
    storage.page_size = 16;
    const Answer answer = run(runtime, problem, storage);
    check_matches(problem, answer, 200);
    CHECK(identical(run(runtime, problem, storage), answer));
  }
}

TEST_CASE_METHOD(Gpu, "long sequences match on a full GPU", "[hardware]") {
  const std::int64_t head_dim = GENERATE(64, 128);
  const bool causal = GENERATE(false, true);
  const Problem problem =
      Problem::random(DType::bf16, {2, 5000, 5000, 12, 4, head_dim}, {.is_causal = causal});
  for_each_family([&](const Runtime& runtime) {
    const Answer answer = run(runtime, problem);
    check_matches(problem, answer, 500);
    CHECK(std::ranges::all_of(answer.out.values, [](float value) { return std::isfinite(value); }));
  });
}

}  // namespace attnjit::test
