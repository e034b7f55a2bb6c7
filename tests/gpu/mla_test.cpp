// Hopper's MLA loop, in each of its widths, for each kind of row, and wherever the keys may lie.
#include "gpu/fixture.hpp"
#include "resolve/resolve.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

Spec cache_of(int head_dim, KvFormat format = KvFormat::plain, DType dtype = DType::bf16) {
  Spec spec{dtype, head_dim, 512};
  spec.kv_format = format;
  if (format != KvFormat::plain) spec.set_k_dtype(DType::fp8_e4m3);
  return spec;
}

class MlaLoop : public Gpu {
 protected:
  MlaLoop() {
    if (!target().is_hopper()) skip("the GPU is no Hopper");
  }

  /// One sequence goes round the ring several times, one has a single block, and one is empty.
  static Problem dense(const Spec& cache, int heads, int queries) {
    Problem problem = random(cache, {3, queries, 450, heads, 1, cache.head_dim, 512}, true);
    problem.kv_lens = {450, 30, 0};
    return problem;
  }

  /// The lists have holes, and counts that give tiles of one block, of two and of many.
  static Problem listed(const Spec& cache, int heads, bool second_cache) {
    constexpr int keys = 512;
    const std::vector<int> counts{330, 0, 20, 64, 100, 200};
    const int tokens = static_cast<int>(counts.size());
    Problem problem = random(
        cache, {1, tokens, second_cache ? 2 * keys : keys, heads, 1, cache.head_dim, 512}, false);
    HostLists& lists = problem.lists.emplace(HostList::random({tokens, 1, 330}, keys, 1, 1, 0));
    lists.first.counts = Array::integers(counts);
    for (std::size_t i = 100; i < lists.first.indices.values.size(); i += 97)
      lists.first.indices.values[i] = -1;
    if (second_cache) {
      lists.extra = HostList::random({tokens, 1, 70}, keys, 1, 1, 1);
      lists.extra->counts = Array::integers({70, 0, 0, 5, 64, 0});
      problem.sinks = Array::normal(DType::fp32, {heads}, 1, 3);
    }
    return problem;
  }

  /// On the whole GPU the keys are split, and on two SMs each CTA takes several tiles in turn.
  static void check(const Problem& problem, int page_size, int tile_rows) {
    Storage storage;
    storage.page_size = page_size;
    storage.extra_page_size = 2;
    storage.values_in_keys = true;
    const Runtime runtime(shared_cache(Family::hopper));
    DeviceProblem device(problem, storage);
    for (const int margin : {0, driver().current_device().multiprocessors - 2}) {
      CAPTURE(margin);
      device.args.sm_margin = margin;
      device.poison_outputs();
      runtime.forward(device.args);
      check_matches(problem, device.answer(), 200);
    }
    const Traits traits = resolve(call_of(device.args), target(), Family::hopper).traits();
    CHECK(hopper_plan(traits).mla);
    CHECK(traits.tile_rows == tile_rows);
  }

 private:
  /// The keys differ in size from group to group of columns, and so do their scales.
  static Problem random(const Spec& cache, const Sizes& sizes, bool causal) {
    Problem problem = Problem::random(cache.dtype, sizes, {.is_causal = causal});
    for (std::size_t i = 0; i < problem.k.values.size(); ++i)
      problem.k.values[i] *= static_cast<float>(1 << i / 32 % 7 % 3);
    problem.quantise(cache);
    problem.share_values();
    return problem;
  }
};

/// Some heads, and the rows of their tiles.
const std::array<std::pair<int, int>, 3> widths{{{12, 16}, {24, 32}, {72, 64}}};

const std::array caches{cache_of(576), cache_of(512), cache_of(576, KvFormat::mla_656),
                        cache_of(512, KvFormat::mla_584), cache_of(512, KvFormat::mla_528)};

}  // namespace

TEST_CASE_METHOD(MlaLoop, "narrow MLA tiles match", "[hopper]") {
  check(dense(cache_of(576), 4, 3), 16, 16);
}

TEST_CASE_METHOD(MlaLoop, "MLA over listed FP8 rows matches", "[hopper]") {
  check(listed(cache_of(576, KvFormat::mla_656), 40, false), 64, 64);
}

TEST_CASE_METHOD(MlaLoop, "dense MLA matches in every width and format") {
  const Spec cache = GENERATE(from_range(caches));
  const auto [rows, tile_rows] = GENERATE(from_range(widths));
  const int page_size = GENERATE(64, 2);
  CAPTURE(config_entry(cache), rows, page_size);
  const bool is_padded = tile_rows == 32 && !cache.has_scaled_rows();
  check(dense(cache, rows / 2, 2), page_size, is_padded ? 64 : tile_rows);
}

TEST_CASE_METHOD(MlaLoop, "listed MLA matches in every width and format") {
  const Spec cache = GENERATE(from_range(caches));
  const auto [heads, tile_rows] = GENERATE(from_range(widths));
  CAPTURE(config_entry(cache), heads);
  check(listed(cache, heads, cache.head_dim == 512), 64, tile_rows);
}

TEST_CASE_METHOD(MlaLoop, "FP8 MLA rows match unpaged, beside fp16 and with a negative scale") {
  const auto [head_dim, format, rows] =
      GENERATE(std::tuple(576, KvFormat::mla_656, 16), std::tuple(512, KvFormat::mla_584, 64));
  Problem problem = dense(cache_of(head_dim, format, DType::fp16), rows, 1);
  problem.options.scale = -0.03F;
  check(problem, 0, rows);
}

}  // namespace attnjit::test
