// Seeded problems of one spec, over everything that is not compiled into its kernels.
#pragma once

#include <random>
#include <string>

#include "harness/device_problem.hpp"
#include "spec/spec.hpp"
#include "support/hash.hpp"

namespace attnjit::test {

struct RandomCase {
  harness::Problem problem;
  harness::Storage storage;

  std::string describe() const;
};

inline std::uint32_t seed_of(const Spec& spec) {
  return Digest::fnv1a(config_entry(spec)).words[0];
}

inline Spec with_ranges(Spec spec) {
  spec.bidirectional_ranges = true;
  return spec;
}

class RandomCases {
 public:
  /// `most_scores` bounds the cases of a backward spec.
  explicit RandomCases(std::uint32_t seed, std::int64_t most_scores = 0)
      : random_(seed), most_scores_(most_scores) {}

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool one_in(int n) { return random_() % n == 0; }

  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  /// Rows start at multiples of `alignment` elements.
  RandomCase draw(const Spec& spec, int alignment);

  /// A step of an engine: decodes on long-tailed contexts, maybe beside follow-up turns and a
  /// prompt.
  RandomCase draw_step(const Spec& spec);

 private:
  harness::Sizes draw_sizes(const Spec& spec);
  Mask draw_mask(MaskKind kind);
  void draw_lengths(Layout layout, RandomCase& drawn);
  void vary_sizes(harness::Problem& problem);
  void draw_ranges(harness::Problem& problem);
  void draw_scores(const Spec& spec, harness::Problem& problem);
  void draw_cache(const Spec& spec, RandomCase& drawn);
  void draw_descales(const Spec& spec, harness::Problem& problem);
  void draw_tree(harness::Problem& problem);
  void draw_shaped_masks(const Spec& spec, harness::Problem& problem);
  harness::Array draw_booleans(harness::Shape shape);
  harness::Placement draw_placement(int alignment);
  std::vector<int> draw_each(const harness::Sizes& sizes, int low, int high);

  std::mt19937 random_;
  std::int64_t most_scores_;
};

}  // namespace attnjit::test
