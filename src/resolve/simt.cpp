#include "resolve/simt.hpp"

#include <algorithm>

namespace attnjit::simt {

Traits traits(const Spec& spec, Target target) {
  // Wider heads go in slices, to stay in registers and within 64 KB.
  return traits(spec, target, 64, std::min(spec.v_head_dim, 256));
}

Traits traits(const Spec& spec, Target target, int keys, int least_columns) {
  constexpr int rows = 32;
  constexpr int depth = 32;
  const int columns = (least_columns + 15) / 16 * 16;  // Sixteen lanes share a row.
  const int floats = (rows + keys) * (depth + 1) + rows * (keys + 1) + depth * (columns + 1);
  return {.spec = spec,
          .target = target,
          .family = Family::simt,
          .tile_rows = rows,
          .tile_columns = columns,
          .block_keys = keys,
          .threads = 128,
          .shared_bytes = 4 * (floats + 2 * keys),
          .hopper = {}};
}

}  // namespace attnjit::simt
