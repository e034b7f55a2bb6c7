// These tests run kernels, and are skipped where there is no GPU.
#pragma once

#include <algorithm>
#include <cstring>

#include "backend/driver.hpp"
#include "harness/device_problem.hpp"
#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {

using namespace harness;

inline bool identical(const Array& a, const Array& b) {
  return std::ranges::equal(std::as_bytes(std::span(a.values)), std::as_bytes(std::span(b.values)));
}

inline bool identical(const Answer& a, const Answer& b) {
  return identical(a.out, b.out) && identical(a.lse, b.lse);
}

inline void check_matches(const Problem& problem, const Answer& answer, std::int64_t rows = 3000) {
  const Verdict verdict = judge(problem, answer, rows);
  CAPTURE(verdict.text());
  CHECK(verdict.passed());
}

/// Strides for a [batch, row, head, column] array stored with its axes in `order`, outermost
/// first, with `padding` elements after each innermost run.
inline Placement stored_as(const Shape& shape, std::array<int, 4> order, std::int64_t padding = 0) {
  Placement placement{Shape(4)};
  std::int64_t stride = 1;
  for (int i = 3; i >= 0; --i) {
    placement.strides[order[i]] = stride;
    stride = stride * shape[order[i]] + (i == 3 ? padding : 0);
  }
  return placement;
}

class Gpu {
 protected:
  Gpu() {
    try {
      gpu();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::driver_unavailable) throw;
      skip(error.what());
    }
  }

  static RuntimeOptions shared_cache(std::optional<Family> family = {}) {
    return {.cache_dir = fs::read_symlink("/proc/self/exe").parent_path() / "kernels",
            .family = family};
  }

  /// Calls test(runtime) for simt, and for hopper where the GPU has it. Forcing the family makes
  /// sure that no call quietly takes the other.
  template <class Test>
  static void for_each_family(Test test) {
    for (const Family family : {Family::hopper, Family::simt}) {
      if (family == Family::hopper && !driver().current_device().target.is_hopper()) continue;
      CAPTURE(family_names.of(family));
      test(Runtime(shared_cache(family)));
    }
  }

  static Answer run(const Runtime& runtime, const Problem& problem,
                    const Placements& placements = {}) {
    const DeviceProblem device(problem, placements);
    runtime.forward(device.args);
    return device.answer();
  }

  static void check_each_family(const Problem& problem, const Placements& placements = {}) {
    for_each_family(
        [&](const Runtime& runtime) { check_matches(problem, run(runtime, problem, placements)); });
  }
};

}  // namespace attnjit::test
