// Barriers in shared memory. A phase ends when no arrival and no byte is pending.
#include "emulated/ptx/mbarrier.hpp"

#include <cstdlib>
#include <deque>

#include "emulated/ptx/step.hpp"

namespace emulated::ptx {
namespace {

class Mbarrier {
 public:
  static void init(Address address, int arrivals) {
    require(arrivals >= 1 && arrivals <= most, "an mbarrier cannot count {} arrivals", arrivals);
    auto& all = block_state<std::deque<Mbarrier>>();
    word_at(address) = mark + all.size();
    all.push_back(Mbarrier(all.size(), address, arrivals));
  }

  static Mbarrier& at(Address address) {
    auto& all = block_state<std::deque<Mbarrier>>();
    const Word number = word_at(address) - mark;
    require(number < all.size(), "shared address {:#x} holds no initialised mbarrier", address);
    return all[number];
  }

  void arrive(int count) {
    if (count > arrivals_) throw Fault("one arrival too many on " + describe());
    arrivals_ -= count;
    end_phase_if_complete();
  }

  /// They may land before they are expected.
  void expect_bytes(int count) {
    bytes_ += count;
    if (std::abs(bytes_) > most) throw Fault("too many bytes for " + describe());
    end_phase_if_complete();
  }

  /// For the phase before the present one, that is over at once.
  void wait(unsigned parity) const {
    require(parity <= 1, "{} is no parity", parity);
    while (phase_ % 2 == parity) sleep_on(this, [this] { return describe(); });
  }

 private:
  static constexpr int most = (1 << 20) - 1;
  /// Its word holds this plus its number, so that a write over it shows.
  static constexpr Word mark = 0x6d62'6172'0000'0000;

  Mbarrier(std::size_t number, Address address, int arrivals)
      : number_(number), address_(address), expected_(arrivals), arrivals_(arrivals) {}

  static Word& word_at(Address address) {
    return *reinterpret_cast<Word*>(shared_at(address, sizeof(Word)));
  }

  void end_phase_if_complete() {
    if (arrivals_ != 0 || bytes_ != 0) return;
    ++phase_;
    arrivals_ = expected_;
    wake(this);
  }

  std::string describe() const {
    return fmt::format("mbarrier {} at {:#x}, whose phase {} lacks {} of {} arrivals and {} bytes",
                       number_, address_, phase_, arrivals_, expected_, bytes_);
  }

  std::size_t number_;  ///< In the order in which the block initialised them.
  Address address_;
  int expected_;
  int arrivals_;
  int bytes_ = 0;
  unsigned phase_ = 0;
};

void init_mbarrier(Step& step) { Mbarrier::init(step.get(0), step.get<int>(1)); }

/// Others may act on an arrival at once, which shows any use of what it gave away.
void arrive_on_mbarrier(Step& step) {
  require(step.register_of(0, 0).bytes == 0, "the emulator gives no state of an mbarrier; use _");
  Mbarrier& barrier = Mbarrier::at(step.get(1));
  if (step.has("expect_tx")) {
    barrier.expect_bytes(step.get<int>(2));
    barrier.arrive(1);
  } else {
    barrier.arrive(step.arguments() > 2 ? step.get<int>(2) : 1);
  }
  yield();
}

void expect_transaction(Step& step) { Mbarrier::at(step.get(0)).expect_bytes(step.get<int>(1)); }

/// It never times out.
void wait_on_mbarrier(Step& step) {
  Mbarrier::at(step.get(1)).wait(step.get(2));
  step.set(0, 1);
}

}  // namespace

void complete_transaction(Address mbarrier, int bytes) {
  Mbarrier::at(mbarrier).expect_bytes(-bytes);
}

void arrive(Address mbarrier) { Mbarrier::at(mbarrier).arrive(1); }

std::span<const Form> mbarrier_forms() {
  static constexpr Form forms[]{
      {"mbarrier.init.shared?(::cta).b64", init_mbarrier},
      {"mbarrier.arrive?(.expect_tx).shared?(::cta).b64", arrive_on_mbarrier},
      {"mbarrier.expect_tx.shared?(::cta).b64", expect_transaction},
      {"mbarrier.try_wait.parity.shared?(::cta).b64", wait_on_mbarrier},
      {"fence.mbarrier_init.release.cluster", [](Step&) {}}};
  return forms;
}

}  // namespace emulated::ptx
