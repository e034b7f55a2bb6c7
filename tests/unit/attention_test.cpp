// templates/attention/, compiled for the host.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "attention/scheduler.hpp"
#include "attention/softmax.hpp"
#include "support/catch.hpp"

namespace attnjit::device {
namespace {

template <bool Causal, int Rows, int Keys>
struct TestTraits {
  static constexpr bool causal = Causal;
  static constexpr int tile_rows = Rows;
  static constexpr int block_keys = Keys;
};

/// One lane holds everything.
template <int Rows, int Columns>
struct OneLane {
  static constexpr int rows = Rows;
  static constexpr int slots = Columns;
  static int index(int r, int j) { return r * slots + j; }
  static int first_row() { return 0; }
  static int first_column() { return 0; }
  static int row(int r) { return r; }
  static int column(int j) { return j; }
  static float row_max(float x) { return x; }
  static float row_sum(float x) { return x; }
  static bool any(bool vote) { return vote; }
};

template <bool Causal>
void check_mask(const Sequence& sequence, int first_query) {
  const Mask<TestTraits<Causal, 3, 4>> mask(sequence);
  const Interval queries{first_query, first_query + 3};
  const BlockList blocks = mask.blocks(queries);
  for (int block = 0; block < 5; ++block) {
    Fragment<OneLane<3, 4>> scores{};
    mask.apply(scores, first_query, block);
    int seen = 0;
    for (int i = 0; i < 12; ++i) {
      const int key = block * 4 + i % 4;
      const bool visible =
          key < sequence.kv_len && (!Causal || key <= first_query + i / 4 + sequence.offset);
      REQUIRE(scores(i / 4, i % 4) == (visible ? 0 : -infinity));
      seen += visible ? 1 : 0;
    }
    const bool visited = block <= blocks[0] && block >= blocks[blocks.count - 1];
    REQUIRE(visited == (seen > 0 || block == 0));
    REQUIRE(mask.unmasked_blocks(queries).contains(block) == (seen == 12));
  }
}

/// Checks that each tile is dealt once, and returns each worker's cost in blocks.
template <bool Causal>
std::vector<int> deal(int batch, int heads, int length, int workers) {
  ForwardParams params{};
  params.batch = batch;
  params.heads = params.group = heads;
  params.q_len = params.kv_len = length;
  const int per_head = (length + 127) / 128;
  std::vector<int> dealt(std::size_t{1} * batch * heads * per_head);
  std::vector<int> costs(workers);
  for (int worker = 0; worker < workers; ++worker) {
    const Scheduler<TestTraits<Causal, 128, 128>> scheduler(params, worker, workers);
    for (int round = 0; !scheduler.tile(round).is_end(); ++round) {
      const Tile tile = scheduler.tile(round);
      ++dealt.at((tile.sequence.batch * heads + tile.head) * per_head + tile.first_query / 128);
      costs[worker] += tile.blocks.count;
    }
  }
  REQUIRE(std::ranges::count(dealt, 1) == std::ssize(dealt));
  return costs;
}

template <bool Lazy>
void check_softmax(const std::vector<float>& scores, float scale) {
  Softmax<OneLane<1, 4>, Lazy> softmax(scale);
  const double peak = std::ranges::max(scores);
  double output = 0;
  double exact_sum = 0;
  double exact_output = 0;
  for (std::size_t first = 0; first < scores.size(); first += 4) {
    Fragment<OneLane<1, 4>> block{};
    std::copy_n(&scores[first], 4, block.values);
    const auto rescale = softmax.weigh(block);
    if (rescale.needed) output *= rescale.factor[0];
    for (int j = 0; j < 4; ++j) {
      const double value = std::sin(first + j);
      const double weight = std::exp2((scores[first + j] - peak) * scale);
      REQUIRE(block(0, j) < 257);
      output += block(0, j) * value;
      exact_sum += weight;
      exact_output += weight * value;
    }
  }
  const auto totals = softmax.finish();
  const double lse = peak * scale * std::numbers::ln2 + std::log(exact_sum);
  CHECK(std::abs(output * totals.inverse_sum[0] - exact_output / exact_sum) < (Lazy ? 1e-4 : 1e-6));
  CHECK(std::abs(totals.lse[0] - lse) < 1e-4 + 1e-6 * std::abs(lse));
}

}  // namespace

TEST_CASE("blocks, the unmasked interior and the element test agree with the mask's definition") {
  for (int kv_len = 0; kv_len <= 17; ++kv_len) {
    for (int offset = -12; offset <= 17; ++offset) {
      for (int first_query = 0; first_query <= 9; ++first_query) {
        check_mask<false>({0, 12, kv_len, offset}, first_query);
        check_mask<true>({0, 12, kv_len, offset}, first_query);
      }
    }
  }
}

TEST_CASE("the schedule deals every tile once") {
  for (const int workers : {1, 2, 3, 7, 132}) {
    for (int heads = 1; heads <= 13; ++heads) {
      for (const int length : {1, 129, 384, 1000, 1100, 9000, 40000}) {
        deal<false>(3, heads, length, workers);
        deal<true>(3, heads, length, workers);
      }
    }
  }
}

TEST_CASE("causal work is level across workers") {
  for (const int workers : {78, 114, 124, 132}) {
    for (const int length : {1024, 1100, 4096, 5000, 16384, 65536}) {
      CAPTURE(workers, length);
      const std::vector<int> costs = deal<true>(1, (1 << 18) / length + 1, length, workers);
      CHECK(std::ranges::max(costs) * workers <
            1.05 * std::accumulate(costs.begin(), costs.end(), 0));
    }
  }
}

TEST_CASE("online softmax matches fp64 on drifting, masked and huge scores") {
  std::mt19937 random(3);
  std::normal_distribution<float> noise;
  for (const float level : {0.F, -3e3F, 5e5F, 1e12F, -1e30F}) {
    for (const float drift : {0.F, 0.5F, -0.5F, 40.F}) {
      CAPTURE(level, drift);
      std::vector<float> scores(8, -infinity);
      for (int i = 0; i < 120; ++i)
        scores.push_back(level + drift * static_cast<float>(i) + 9 * noise(random));
      check_softmax<true>(scores, 0.3F);
      check_softmax<false>(scores, 0.3F);
    }
  }
}

TEST_CASE("a row that sees no key has weight 0 and LSE -inf") {
  Softmax<OneLane<1, 2>, true> softmax(1);
  Fragment<OneLane<1, 2>> block{{-infinity, -infinity}};
  softmax.weigh(block);
  CHECK(block(0, 0) == 0);
  CHECK(softmax.finish().inverse_sum[0] == 0);
  CHECK(softmax.finish().lse[0] == -infinity);
}

}  // namespace attnjit::device
