// TMA. A load spoils its destination at once, and reads and writes late. A store reads
// late, and writes later still.
#include <bit>
#include <deque>
#include <map>

#include "emulated/ptx/mbarrier.hpp"
#include "emulated/ptx/step.hpp"
#include "emulated/ptx/tensor_map.hpp"

namespace emulated::ptx {
namespace {

/// `[map, {corner}]`
std::vector<Transfer> transfers_of_box(const Step& step, int global, Address shared) {
  std::vector<int> corner;
  for (int term = 1; term < step.terms(global); ++term)
    corner.push_back(step.get<int>(global, term));
  require(step.has(fmt::format("{}d", corner.size())), "a copy's name and corner differ in axes");
  return box_transfers(step.get<const void*>(global), corner, shared);
}

/// Between the two arguments. Without a tensor map, the third counts the bytes.
std::vector<Transfer> transfers_of(const Step& step, int global, int shared) {
  if (step.has("tensor")) return transfers_of_box(step, global, step.get(shared));
  const unsigned bytes = step.get(2);
  require((step.get(global) | step.get(shared) | bytes) % piece_bytes == 0,
          "a bulk copy's addresses and size must be multiples of 16");
  std::vector<Transfer> transfers;
  for (unsigned at = 0; at < bytes; at += piece_bytes)
    transfers.push_back({step.get(shared) + at, step.get<char*>(global) + at, piece_bytes});
  return transfers;
}

void require_living_block() {
  require(!block_has_ended(), "block {} ends while a copy uses its shared memory", block_index());
}

void start_load(Step& step) {
  std::vector<Transfer> transfers = transfers_of(step, 1, 0);
  Piece spoilt;
  spoilt.fill(0xff);
  for (const Transfer& transfer : transfers) write_async(transfer.shared, spoilt);
  defer([transfers = std::move(transfers), mbarrier = step.get(step.has("tensor") ? 2 : 3)] {
    require_living_block();
    for (const Transfer& transfer : transfers) {
      Piece piece{};
      std::copy_n(transfer.global, transfer.bytes, piece.begin());
      write_async(transfer.shared, piece);
    }
    complete_transaction(mbarrier, static_cast<int>(transfers.size()) * piece_bytes);
  });
}

/// Counts the stores that have yet to read their source, and to write their destination.
struct BulkGroup {
  int unread = 0;
  int unwritten = 0;
};

/// A thread's, oldest first. The last is not yet committed.
std::deque<BulkGroup>& bulk_groups() {
  auto& of_threads = block_state<std::map<int, std::deque<BulkGroup>>>();
  return of_threads.try_emplace(thread_index(), 1).first->second;
}

void write_global(const Transfer& transfer, const Piece& piece, bool adds) {
  if (adds) {
    const auto terms = std::bit_cast<std::array<float, 4>>(piece);
    for (int i = 0; i < transfer.bytes / 4; ++i)
      reinterpret_cast<float*>(transfer.global)[i] += terms[i];
  } else {
    std::copy_n(piece.begin(), transfer.bytes, transfer.global);
  }
}

void start_store(Step& step) {
  const bool adds = step.has("reduce");
  if (step.has("tensor")) {
    require(!adds || holds_fp32(step.get<const void*>(0)),
            "the emulator reduces only fp32 tensors");
    for (int term = 1; term < step.terms(0); ++term)
      require(step.get<int>(0, term) >= 0, "a box that is stored cannot start before its tensor");
  }
  BulkGroup& group = bulk_groups().back();
  ++group.unread;
  ++group.unwritten;
  defer([transfers = transfers_of(step, 0, 1), adds, &group] {
    require_living_block();
    std::vector<Piece> pieces;
    pieces.reserve(transfers.size());
    for (const Transfer& transfer : transfers) pieces.push_back(read_async(transfer.shared));
    --group.unread;
    wake(&group);
    const auto write = [transfers, pieces, adds, &group] {
      for (std::size_t i = 0; i < pieces.size(); ++i) write_global(transfers[i], pieces[i], adds);
      --group.unwritten;
      wake(&group);
    };
    defer(write, Delay::behind_everything);
  });
}

void commit_stores(Step& /*step*/) { bulk_groups().emplace_back(); }

void wait_for_stores(Step& step) {
  const std::deque<BulkGroup>& groups = bulk_groups();
  const auto pending = step.has("read") ? &BulkGroup::unread : &BulkGroup::unwritten;
  for (std::size_t i = 0; i + 1 + step.get(0) < groups.size(); ++i) {
    while (groups[i].*pending > 0) sleep_on(&groups[i], [] { return "its bulk stores"; });
  }
}

/// There is no cache, but a hint must still name a tensor map.
void prefetch_box(Step& step) { transfers_of_box(step, 0, 0); }

}  // namespace

std::span<const Form> tma_forms() {
  static constexpr Form forms[]{
      {"cp.async.bulk?(.tensor.[1-5]d).shared::cluster.global?(.tile)"
       ".mbarrier::complete_tx::bytes?(.L2::cache_hint)",
       start_load},
      {"cp.async.bulk?(.tensor.[1-5]d).global.shared::cta?(.tile).bulk_group?(.L2::cache_hint)",
       start_store},
      {"cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32", start_store},
      {"cp.reduce.async.bulk.tensor.[1-5]d.global.shared::cta.add?(.tile).bulk_group", start_store},
      {"cp.async.bulk.commit_group", commit_stores},
      {"cp.async.bulk.wait_group?(.read)", wait_for_stores},
      {"cp.async.bulk.prefetch.tensor.[1-5]d.L2.global", prefetch_box},
      {"prefetch.tensormap", [](Step& step) { require_tensor_map(step.get<const void*>(0)); }},
      {"prefetch.global.L2", [](Step&) {}},
      {"createpolicy.fractional.L2::evict_@(first|last).b64", [](Step& step) { step.set(0, 0); }}};
  return forms;
}

}  // namespace emulated::ptx
