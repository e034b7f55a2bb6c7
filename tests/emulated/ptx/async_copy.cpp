// cp.async that reports to an mbarrier. A copy spoils its destination at once, and lands only just
// before the arrival that covers it. It writes as a thread does, so wgmma needs a fence after it.
#include <map>
#include <utility>

#include "emulated/ptx/mbarrier.hpp"
#include "emulated/ptx/step.hpp"

namespace emulated::ptx {
namespace {

struct Copy {
  Address to;
  const char* from;
  unsigned size;
  unsigned bytes;  ///< The rest of that size becomes zeros.
};

std::vector<Copy>& pending_copies() {
  return block_state<std::map<int, std::vector<Copy>>>()[thread_index()];
}

void start_copy(Step& step) {
  const Copy copy{step.get(0), step.get<const char*>(1), step.get(2), step.get(3)};
  require(copy.size == piece_bytes || step.opcode()[2] == "ca", "cp.async.cg moves 16 bytes");
  require(copy.bytes <= copy.size, "cp.async reads more than it writes");
  require(copy.bytes == 0 || step.get(1) % copy.size == 0, "cp.async reads a misaligned address");
  std::fill_n(shared_at(copy.to, copy.size), copy.size, '\xff');
  pending_copies().push_back(copy);
}

void arrive_after_copies(Step& step) {
  defer([copies = std::exchange(pending_copies(), {}), mbarrier = step.get(0)] {
    for (const Copy& copy : copies) {
      char* to = shared_at(copy.to, copy.size);
      std::fill(std::copy_n(copy.from, copy.bytes, to), to + copy.size, 0);
    }
    arrive(mbarrier);
  });
}

}  // namespace

std::span<const Form> async_copy_forms() {
  static constexpr Form forms[]{
      {"cp.async.c[ag].shared.global?(.L2::*)", start_copy},
      {"cp.async.mbarrier.arrive.noinc.shared?(::cta).b64", arrive_after_copies}};
  return forms;
}

}  // namespace emulated::ptx
