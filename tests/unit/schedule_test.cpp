// The kernels' schedules, compiled for the host.
#include <map>
#include <numeric>
#include <random>

#include "attention/schedule/planned.hpp"
#include "attention/schedule/ragged.hpp"
#include "families/params.hpp"
#include "kernels/common/plan/balance.hpp"
#include "kernels/hopper/static_schedule.hpp"
#include "resolve/resolve.hpp"
#include "support/catch.hpp"
#include "support/host_traits.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

using device::ForwardParams;
using device::Tile;

bool all_ones(const std::vector<int>& counts) {
  return std::ranges::count(counts, 1) == std::ssize(counts);
}

ForwardParams params_for(const ForwardArgs& args, int tile_rows) {
  const Call call = call_of(args);
  return pack_params(call, cut_tiles(call, tile_rows), 128);
}

/// Counts how often each row of the output is written, by its offset from a null pointer.
void count_rows(const ForwardParams& params, const Tile& tile, std::vector<int>& written) {
  for (int index = 0; index < params.packing.heads * params.packing.queries; ++index) {
    const device::Row row(tile, params.packing, index);
    if (!row.exists()) continue;
    ++written.at(reinterpret_cast<std::uintptr_t>(row.address<char>(params.out)) / 8);
    if (row.head() / params.group != tile.kv_head) FAIL("a row has another group's keys");
  }
}

/// Checks that each row that is written gets, from its warpgroup, every block that it sees.
template <class Traits>
void check_unseen_steps(const ForwardParams& params, const Tile& tile) {
  for (int index = 0; index < Traits::tile_rows; ++index) {
    const device::Row row(tile, params.packing, index);
    if (!row.exists() || !row.is_query()) continue;
    const int top = index / 64 * 64;
    const int first =
        tile.blocks.last -
        device::hopper::SkippingTiling<Traits>(params).unseen_steps(tile, {top, top + 64});
    const int end = device::Mask<Traits>(params.mask, tile.sequence).visible(row.query()).band.end;
    if (end > (first + 1) * Traits::block_keys) FAIL("a row misses keys that it sees");
  }
}

/// Checks that each row is dealt once, and returns each worker's cost in blocks.
template <MaskKind Kind, int Rows = 128>
std::vector<int> deal(const Sizes& sizes, int workers) {
  const ForwardParams params = params_for(args_for(sizes), Rows);
  std::vector<int> written(harness::element_count(sizes.lse()));
  std::vector<int> costs(workers);
  for (int worker = 0; worker < workers; ++worker) {
    device::hopper::StaticSchedule<HostTraits<Kind, Rows, 128>> schedule(params, worker, workers);
    for (Tile tile = schedule.next(); !tile.is_end(); tile = schedule.next()) {
      count_rows(params, tile, written);
      check_unseen_steps<HostTraits<Kind, Rows, 128>>(params, tile);
      costs[worker] += tile.blocks.count;
    }
  }
  REQUIRE(all_ones(written));
  return costs;
}

std::vector<int> draw_lengths(int count, const auto& draw) {
  std::vector<int> lengths(count);
  std::ranges::generate(lengths, draw);
  return lengths;
}

/// Lengths in host memory, with padding rows after the last sequence.
struct RaggedBatch {
  std::vector<int> starts{0};
  std::vector<int> kv_lens;
  ForwardParams params{};
  std::vector<int> written;

  RaggedBatch(const std::vector<int>& q_lens, std::vector<int> keys, std::int64_t heads,
              std::int64_t kv_heads, int tile_rows)
      : kv_lens(std::move(keys)) {
    const std::int64_t batch = std::ssize(q_lens);
    std::partial_sum(q_lens.begin(), q_lens.end(), std::back_inserter(starts));
    const std::int64_t rows = starts.back() + 1 + batch % 3;
    const Tensor q(nullptr, DType::bf16, {rows, heads, 8});
    const Tensor kv(nullptr, DType::bf16, {batch, 1 << 16, kv_heads, 8});
    params = params_for({.q = q,
                         .k = kv,
                         .v = kv,
                         .out = q,
                         .lengths = {.cu_seqlens_q = {starts.data(), DType::int32, {batch + 1}},
                                     .seqused_k = {kv_lens.data(), DType::int32, {batch}},
                                     .max_q = std::max(std::ranges::max(q_lens), 1)}},
                        tile_rows);
    params.schedule.plan = {.entries = nullptr,
                            .piece_ends = nullptr,
                            .job_ends = nullptr,
                            .sequences = static_cast<int>(batch) + 1,
                            .workers = 132,
                            .block_keys = {7},
                            .max_partial_rows = 50'000,
                            .costs = {.read = 1.8F, .start = 1, .partial_row = 0.014F}};
    written.resize(rows * heads);
  }

  RaggedBatch(std::mt19937& random, int max_q, int tile_rows = 64)
      : RaggedBatch(random, 1 + static_cast<int>(random() % 9), max_q, tile_rows) {}

 private:
  RaggedBatch(std::mt19937& random, int batch, int max_q, int tile_rows)
      : RaggedBatch{draw_lengths(batch, [&] { return random() % (max_q + 1); }),
                    draw_lengths(batch, [&] { return random() % (1U << random() % 16); }),
                    std::int64_t{3} * std::array{1, 2, 7, 71}[random() % 4], 3, tile_rows} {}
};

using RaggedTraits = HostTraits<MaskKind::causal, 64, 128, true>;

constexpr device::PowerOfTwo chunk_blocks{3};

/// What the planning kernel writes, but with the sequences in the batch's order.
struct HostPlan {
  std::vector<device::PlanEntry> entries;
  std::vector<int> piece_ends;
  int partial_rows = 0;

  HostPlan(ForwardParams& params, float limit, bool batch_invariant) {
    params.schedule.batch_invariant = batch_invariant;
    params.schedule.chunk_blocks = chunk_blocks;
    int pieces = 0;
    for (const auto& [sequence, work] : works_of(params)) {
      device::Cut cut = work.cut(work.outline(limit, params.schedule));
      cut.first_row = partial_rows;
      entries.push_back({sequence, cut, pieces, 0});
      piece_ends.push_back(pieces += work.tiles * cut.parts);
      if (cut.parts > 1) partial_rows += static_cast<int>(work.rows) * cut.parts;
    }
    params.schedule.plan.entries = entries.data();
    params.schedule.plan.piece_ends = piece_ends.data();
  }

  static std::vector<std::pair<device::Sequence, device::Work>> works_of(
      const ForwardParams& params) {
    using ByKey = HostTraits<MaskKind::causal, 64, 1, true>;
    std::vector<std::pair<device::Sequence, device::Work>> works;
    for (int index = 0; index < params.schedule.plan.sequences; ++index) {
      const device::Sequence sequence = device::Sequences<ByKey>(params)[index];
      works.emplace_back(sequence, device::Work::of<ByKey>(params, sequence));
    }
    return works;
  }

  static float best_limit(const ForwardParams& params) {
    const device::PlanParams& plan = params.schedule.plan;
    const auto works = works_of(params);
    float share = 0;
    float longest = 0;
    for (const auto& [sequence, work] : works) {
      share += work.cost(1, plan.costs) / static_cast<float>(plan.workers);
      longest = std::max(longest, work.longest_tile());
    }
    std::multimap<float, float> by_time;
    for (int index = 0; index < device::candidate_limits; ++index) {
      const float limit = device::candidate_limit(index, share, longest);
      device::Estimate estimate;
      for (const auto& [sequence, work] : works) estimate.add(work, limit, params.schedule);
      by_time.emplace(estimate.time(plan), limit);
    }
    return by_time.begin()->second;
  }
};

}  // namespace

TEST_CASE("the static schedule deals every row once") {
  for (const int workers : {1, 2, 7, 132}) {
    for (const int group : {1, 3, 8, 130}) {
      for (const int length : {1, 129, 384, 1100}) {
        const Sizes sizes{3, length, length, std::int64_t{group} * (1 + length % 3), 1 + length % 3,
                          8};
        deal<MaskKind::none>(sizes, workers);
        deal<MaskKind::causal>(sizes, workers);
        if (workers == 7) deal<MaskKind::causal, 192>(sizes, workers);
      }
    }
  }
}

TEST_CASE("a causal sequence's short tile is its first") {
  // Tiles end at 64, 256, ... 1024, and so visit 1, 2, 4, 5, 7 and 8 blocks.
  CHECK(deal<MaskKind::causal, 192>({1, 1024, 1024, 1, 1, 8}, 1) == std::vector{27});
}

TEST_CASE("causal work is level across workers") {
  for (const int workers : {78, 114, 124, 132}) {
    for (const int length : {1024, 1100, 4096, 5000, 16384, 65536}) {
      CAPTURE(workers, length);
      const int heads = (1 << 18) / length + 1;
      const std::vector<int> costs =
          deal<MaskKind::causal>({1, length, length, heads, heads, 8}, workers);
      CHECK(std::ranges::max(costs) * workers <
            1.05 * std::accumulate(costs.begin(), costs.end(), 0));
    }
  }
}

TEST_CASE("sequences of one length share sections, which deal every row once") {
  // From one head in a section to all of them.
  for (const int kv_len : {1 << 20, 40'000, 9'000, 100}) {
    const Sizes sizes{5, 300, kv_len, 6, 3, 8};
    const ForwardParams params = params_for(args_for(sizes), 128);
    std::vector<int> written(harness::element_count(sizes.lse()));
    device::RaggedSchedule<HostTraits<MaskKind::causal, 128, 128>, LaneAlone> schedule(params);
    for (int number = 0; !schedule.tile(number).is_end(); ++number)
      count_rows(params, schedule.tile(number), written);
    CHECK(all_ones(written));
  }
}

TEST_CASE("the ragged schedule deals every row once, padding included") {
  std::mt19937 random(6);
  for (int trial = 0; trial < 100; ++trial) {
    RaggedBatch batch(random, 200);
    device::RaggedSchedule<RaggedTraits, LaneAlone> schedule(batch.params);
    for (int number = 0; !schedule.tile(number).is_end(); ++number)
      count_rows(batch.params, schedule.tile(number), batch.written);
    REQUIRE(all_ones(batch.written));
  }
}

TEST_CASE("tall ragged tiles deal every row once, with all the keys that it sees") {
  using Tall = HostTraits<MaskKind::causal, 192, 64, true>;
  std::mt19937 random(9);
  for (int trial = 0; trial < 40; ++trial) {
    RaggedBatch batch(random, 500, 192);
    device::RaggedSchedule<Tall, LaneAlone, device::hopper::TilingOf<Tall>> schedule(batch.params);
    for (int number = 0; !schedule.tile(number).is_end(); ++number) {
      const Tile tile = schedule.tile(number);
      count_rows(batch.params, tile, batch.written);
      check_unseen_steps<Tall>(batch.params, tile);
    }
    REQUIRE(all_ones(batch.written));
  }
}

TEST_CASE("a cut gives each row every block that it sees, once, and a partial result of its own") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 200; ++trial) {
    RaggedBatch batch(random, trial % 2 == 0 ? 3 : 200);
    ForwardParams& params = batch.params;
    const HostPlan plan(params, static_cast<float>(1 + random() % 40), trial % 3 == 0);
    std::vector<int> partials(plan.partial_rows);
    std::map<std::tuple<int, int, int>, std::vector<int>> visits;
    for (int number = 0;; ++number) {
      const Tile tile = device::planned_piece<RaggedTraits, LaneAlone>(params, number);
      if (tile.is_end()) break;
      const device::BlockList all = device::Tiling<RaggedTraits>(params).blocks(
          tile.sequence, {tile.first_query, tile.first_query + params.packing.queries});
      auto [found, is_new] =
          visits.try_emplace({tile.sequence.q.row, tile.first_query, tile.heads.begin}, all.count);
      if (is_new) count_rows(params, tile, batch.written);
      for (int step = 0; step < tile.blocks.count; ++step) {
        if (tile.blocks.last - step <= all.last) ++found->second.at(tile.blocks.last - step);
      }
      for (int index = 0; tile.split.parts > 0 && index < RaggedTraits::tile_rows; ++index) {
        const device::Row row(tile, params.packing, index);
        if (row.exists())
          ++partials.at(tile.split.row + row.number(params.heads.value) * tile.split.parts);
      }
    }
    REQUIRE(all_ones(batch.written));
    REQUIRE(all_ones(partials));
    REQUIRE(std::ranges::all_of(visits, [](const auto& tile) { return all_ones(tile.second); }));
  }
}

TEST_CASE("only the sequences whose tiles would outlast their share are split") {
  const auto parts_of = [](const std::vector<int>& q_lens, const std::vector<int>& kv_lens) {
    RaggedBatch batch(q_lens, kv_lens, 32, 8, 128);
    const HostPlan plan(batch.params, HostPlan::best_limit(batch.params), false);
    std::vector<int> parts(q_lens.size());
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = plan.entries[i].cut.parts;
    return parts;
  };
  // Eight tiles by 16 parts just fill the GPU once.
  CHECK(parts_of({1}, {65536}) == std::vector{16});
  CHECK(parts_of(std::vector(16, 1), std::vector(16, 8192)) == std::vector(16, 1));
  CHECK(parts_of({8192}, {8192}) == std::vector{1});

  const std::vector<int> mixed = parts_of({1024, 64, 1}, {1024, 32768, 300});
  CHECK((mixed[0] == 1 && mixed[1] >= 6 && mixed[2] == 1));
}

TEST_CASE("each run of packed rows has one number") {
  const int size = GENERATE(1, 48, 64);
  const int count = GENERATE(1, 2, 33, 1000);
  CAPTURE(size, count);
  std::mt19937 random(count);
  std::vector<int> starts{static_cast<int>(random() % 100)};
  for (int i = 0; i < count; ++i)
    starts.push_back(starts.back() + static_cast<int>(random() % 3 * (random() % 100)));
  const device::PackedRuns runs{starts.data(), starts.back(), device::Divisor::of(size)};

  std::vector<int> covered(starts.back() - starts.front());
  for (int number = 0; number < runs.first_number(count); ++number) {
    const auto [sequence, run] = runs.find<LaneAlone>(number, count);
    if (run < 0) continue;
    const int first = starts.at(sequence) + run * size;
    for (int row = first; row < std::min(first + size, starts.at(sequence + 1)); ++row)
      ++covered.at(row - starts.front());
  }
  CHECK(all_ones(covered));
}

TEST_CASE("chunks are merged in one tree, wherever a piece starts and ends") {
  const auto merged = [](int first_block, int end_block) {
    device::ChunkCursor cursor{{end_block - 1, end_block - first_block, 0, 0}, 0};
    std::array<std::string, device::merge_levels + 1> waiting;
    while (!cursor.is_done()) {
      Tile tile{};
      cursor.take<RaggedTraits>(tile, chunk_blocks);
      std::string sum = std::to_string(tile.blocks.last / chunk_blocks);
      for (int level = 0; level < device::merge_levels; ++level) {
        if ((tile.split.subtotals.added >> level & 1) != 0)
          sum = fmt::format("({} {})", waiting.at(level), sum);
      }
      waiting.at(tile.split.subtotals.kept_at) = sum;
    }
    return waiting.back();
  };
  CHECK(merged(0, 3) == "0");
  CHECK(merged(0, 32) == "(((3 2) 1) 0)");
  CHECK(merged(23, 41) == "((5 4) (3 2))");
  CHECK(merged(88, 140) == "((17 16) ((((15 14) 13) 12) 11))");
  CHECK(merged(496, 528) == "((65 64) (63 62))");
}

}  // namespace attnjit::test
