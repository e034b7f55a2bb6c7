// What templates/attention/ needs in order to run on the host.
#pragma once

#include "spec/spec.hpp"

namespace attnjit::test {

template <MaskKind Kind, int Rows, int Keys, bool DeviceLengths = false, bool Sparse = false>
struct HostTraits {
  static constexpr bool causal = Kind == MaskKind::causal;
  static constexpr bool local = Kind >= MaskKind::window;
  static constexpr bool leading_keys = Kind == MaskKind::prefix;
  static constexpr bool bidirectional_ranges = false;
  static constexpr bool device_lengths = DeviceLengths;
  static constexpr bool biased = false;
  static constexpr bool block_descales = false;
  static constexpr bool float_descales = false;
  static constexpr bool paged = false;
  static constexpr bool scaled_rows = false;
  static constexpr bool key_indices = false;
  static constexpr bool tree = false;
  static constexpr bool bit_mask = false;
  static constexpr bool bool_mask = false;
  static constexpr bool packed_mask = false;
  static constexpr bool reads_mask_bits = false;
  static constexpr bool one_block = false;
  static constexpr bool scans_keys = false;
  static constexpr bool sparse = Sparse;
  static constexpr bool splits_sums = false;
  static constexpr bool stores_ds = false;
  static constexpr bool skips_blocks = Rows == 192 && !leading_keys && !Sparse;
  static constexpr int tile_rows = Rows;
  static constexpr int block_keys = Keys;
  static constexpr int head_dim = 4096;  // So wide that a few heads fill a section.
  static constexpr int v_head_dim = 4096;
};

/// One lane holds a whole fragment.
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

struct LaneAlone {
  static constexpr int width = 1;
  static int index() { return 0; }
  static int sum(int x) { return x; }
  static int running_sum(int x) { return x; }
  static int from_lane(int x, int /*lane*/) { return x; }
  static int uniform(int x) { return x; }
  static int count(bool vote) { return vote ? 1 : 0; }
  static unsigned votes(bool vote) { return vote ? 1 : 0; }
  static int first(bool vote) { return vote ? 0 : -1; }
};

}  // namespace attnjit::test
