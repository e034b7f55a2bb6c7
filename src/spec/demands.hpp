// What a Spec's features cost a kernel. The families choose tiles, registers and schedules from
// this record, and list no features of their own.
#pragma once

#include "spec/spec.hpp"

namespace attnjit {

struct Demands {
  // Which blocks of keys a tile visits.
  bool windowed = false;       ///< The visible keys may start after the first key.
  bool two_intervals = false;  ///< A query sees leading keys as well as its window.
  bool one_band = true;        ///< All that a query sees is one interval, with no gaps in it.
  bool block_list = false;     ///< A block mask says which blocks to visit.
  bool uneven_tiles = false;   ///< Only the device knows how much work each tile has.
  bool key_lists = false;      ///< Each query and KV head has a list of keys, which are gathered.

  // What a lane holds or loads beside S, P and O.
  bool holds_state = false;      ///< Something stays in registers throughout the main loop.
  bool loads_bands = false;      ///< A row's interval of keys takes a load from global memory.
  int row_terms = 0;             ///< Features that apply a row's own value by key position.
  int element_masks = 0;         ///< Masks that are tested score by score.
  bool loads_per_score = false;  ///< Each score needs a load of its own from global memory.
  bool random_bits = false;      ///< Each score needs a draw from Philox.
  bool mask_code = false;        ///< The user's code, of unknown size, decides what is visible.
  bool user_code = false;        ///< The user's code runs on the mask or on the scores.
  int registers_per_patch = 0;   ///< An estimate of a lane's registers for every 16 rows.

  // What the backward pass holds beside dK and dV.
  int score_copies = 0;         ///< Further copies of S that it keeps or loads.
  bool heavy_backward = false;  ///< It leaves room for only half of the accumulators.

  bool wide_head = false;      ///< A head dim is above 256, as in MLA.
  bool writes_scores = false;  ///< S or P goes to global memory.

  static Demands of(const Spec& spec);
};

}  // namespace attnjit
