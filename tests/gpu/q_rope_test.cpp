// A Q that comes as two tensors.
#include "gpu/fixture.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(Gpu, "q and q_rope give the bits of a joined Q", "[hopper]") {
  // Hopper reads the first split in place. The others are joined in pieces and by elements.
  const int rope_dim = GENERATE(64, 24, 27);
  Problem problem = Problem::random(DType::bf16, {2, 1, 200, 20, 1, 576, 512});
  problem.share_values();
  problem.kv_lens = {200, 70};
  Storage storage;
  storage.page_size = 64;
  storage.values_in_keys = true;
  storage.q.order = {0, 2, 1, 3};
  storage.out.padding = 8;
  for_each_family([&](const Runtime& runtime) {
    storage.q_rope_dim = 0;
    const Answer joined = run(runtime, problem, storage);
    check_matches(problem, joined);
    storage.q_rope_dim = rope_dim;
    CHECK(identical(run(runtime, problem, storage), joined));
  });
}

}  // namespace attnjit::test
