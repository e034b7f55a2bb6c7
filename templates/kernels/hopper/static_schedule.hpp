// The static schedule of a batch of equal sequences. It needs no counter, so a launch needs no
// workspace.
#pragma once

#include "kernels/hopper/tiling.hpp"

namespace attnjit::device::hopper {

/// Workers (CTAs) move through the head packs together, so that K and V come from the L2 cache.
template <class Traits>
class StaticSchedule {
 public:
  ATTNJIT_INLINE StaticSchedule(const ForwardParams& params, int worker, int workers)
      : sequences_(params),
        tiling_(params),
        worker_(worker),
        workers_(workers),
        packs_(sequences_.count() * tiling_.packs()),
        m_blocks_(tiling_.m_blocks(params.sequences.q_rows)) {}

  ATTNJIT_INLINE Tile next() {
    const int round = round_++;
    if constexpr (Traits::causal || Traits::local) {
      return balanced_tile(round);
    } else {
      // Places rotate, so that the short last tiles of the packs do not all go to the same workers.
      const int index = round * workers_ + worker_;
      worker_ = worker_ + 1 == workers_ ? 0 : worker_ + 1;
      return index < packs_ * m_blocks_ ? ranked_tile(index / m_blocks_, 1, index % m_blocks_)
                                        : Tile{};
    }
  }

 private:
  /// A causal tile's cost grows with its M block, so the n-th longest and the n-th shortest tile of
  /// some packs make a pair of even cost. Workers take such pairs from a couple of packs at a time.
  /// In the last two to four rounds tiles go singly, longest first and back and forth over the
  /// workers, so that all finish together.
  ATTNJIT_INLINE Tile balanced_tile(int round) const {
    const int pair_rounds = max(packs_ * m_blocks_ / (2 * workers_) - 1, 0);
    const int early_couples = pair_rounds * workers_ / m_blocks_;
    const int late_packs = packs_ - 2 * early_couples;
    const bool odd = round % 2 == 1;

    int couple = early_couples;
    int packs = late_packs;
    int rank = 0;
    if (round < 2 * pair_rounds) {
      const int pair = round / 2 * workers_ + worker_;
      couple = min(pair / m_blocks_, early_couples);
      rank = pair - couple * m_blocks_;
      if (couple < early_couples) {
        packs = 2;
        // One pack goes in the even round and the other in the odd one, so each is read once.
        rank *= 2;
      }
      if (odd) rank = packs * m_blocks_ - 1 - rank;
    } else {
      const int paired = pair_rounds * workers_ - early_couples * m_blocks_;
      rank =
          paired + (round - 2 * pair_rounds) * workers_ + (odd ? workers_ - 1 - worker_ : worker_);
      if (rank >= late_packs * m_blocks_ - paired) return {};
    }
    return ranked_tile(2 * couple, packs, rank);
  }

  /// Picks from the tiles of some consecutive packs, which are ranked from the last M block down.
  ATTNJIT_INLINE Tile ranked_tile(int first_pack, int packs, int rank) const {
    const int pack = first_pack + rank % packs;
    return tiling_.tile(sequences_[pack / tiling_.packs()], pack % tiling_.packs(),
                        m_blocks_ - 1 - rank / packs);
  }

  Sequences<Traits> sequences_;
  TilingOf<Traits> tiling_;
  int worker_;
  int workers_;
  int packs_;  ///< The head packs of the whole batch.
  int m_blocks_;
  int round_ = 0;
};

}  // namespace attnjit::device::hopper
