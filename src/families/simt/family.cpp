#include "families/family.hpp"

#include <algorithm>

#include "families/main_steps.hpp"

namespace attnjit::simt {
namespace {

/// With blocks of these keys, and the columns in slices of at least `min_columns`.
Traits sliced_traits(const Spec& spec, Target target, KernelKind kind, int keys, int min_columns) {
  constexpr int rows = 32;
  constexpr int depth = 32;
  const int columns = (min_columns + 15) / 16 * 16;  // Sixteen lanes share a row.
  const int floats = (rows + keys) * (depth + 1) + rows * (keys + 1) + depth * (columns + 1);
  return {.spec = spec,
          .target = target,
          .kind = kind,
          .tile_rows = rows,
          .tile_columns = columns,
          .block_keys = keys,
          .threads = 128,
          .shared_bytes = 4 * (floats + 2 * keys),
          .exact_maths = true,
          .plan = Plan{}};
}

class SimtFamily final : public KernelFamily {
 public:
  Family id() const override { return Family::simt; }

  bool is_made_for(Target /*target*/) const override { return true; }
  std::optional<Error> obstacle(const Spec& /*spec*/, Target /*model*/) const override {
    return std::nullopt;
  }
  std::optional<Error> obstacle(const View& /*matrix*/) const override { return std::nullopt; }

  Pick forward(const Spec& spec, Platform platform, ShapeClass /*shape*/,
               bool /*values_in_keys*/) const override {
    // Wider heads go in slices, to stay in registers and within 64 KB of shared memory.
    const int columns = std::min(spec.v_head_dim, 256);
    return {sliced_traits(spec, platform.target, KernelKind::forward, 64, columns),
            "it takes any call"};
  }

  Pick backward(const Spec& spec, Platform platform) const override {
    // Tiles are square, since the two passes exchange the roles of queries and keys.
    const int columns = std::min(std::max(spec.head_dim, spec.v_head_dim), 128);
    return {sliced_traits(spec, platform.target, KernelKind::backward, 32, columns),
            two_pass_reason};
  }

  std::vector<Constant> constants(const Traits& traits) const override {
    if (traits.kind == KernelKind::forward) return {};
    return {Constant::flag("prefetches", false)};
  }

  std::span<const StepType* const> steps(KernelKind main) const override {
    static constexpr std::array forward_steps{&forward_step};
    static constexpr std::array backward_steps{&backward_step};
    return main == KernelKind::forward ? forward_steps : backward_steps;
  }

  int max_ctas(const Call& /*call*/, const Traits& /*traits*/, int /*sms*/) const override {
    return max_grid_ctas;
  }
};

}  // namespace

const KernelFamily& family() {
  static constexpr SimtFamily instance;
  return instance;
}

}  // namespace attnjit::simt
