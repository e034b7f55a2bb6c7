// These tests run kernels, and are skipped where there is no GPU. The emulator runs those tagged
// [instructions] on every instruction set, and [features] on one. A full run adds all but
// [hardware].
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backend/driver.hpp"
#include "harness/device_problem.hpp"
#include "resolve/choice.hpp"
#include "runtime/settings.hpp"
#include "support/eight_bit.hpp"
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

/// Infinite for a NaN.
inline float largest_difference(const Array& a, const Array& b) {
  float largest = 0;
  for (std::size_t i = 0; i < a.values.size(); ++i) {
    const float difference =
        a.values[i] == b.values.at(i) ? 0 : std::abs(a.values[i] - b.values[i]);
    largest = std::isnan(difference) ? HUGE_VALF : std::max(largest, difference);
  }
  return largest;
}

/// Of a 16-bit array.
inline std::string bytes_of(const Array& array) {
  std::string bytes(2 * array.values.size(), '\0');
  for (std::size_t i = 0; i < array.values.size(); ++i)
    store(array.dtype, array.values[i], &bytes[2 * i]);
  return bytes;
}

inline void check_matches(const Problem& problem, const Answer& answer, std::int64_t rows = 3000) {
  const Verdict verdict = judge(problem, answer, rows);
  CAPTURE(verdict.text());
  CHECK(verdict.passed());
}

inline void check_matches(const Problem& problem, const Upstream& upstream,
                          const Gradients& gradients) {
  const GradientVerdict verdict = judge(problem, upstream, gradients);
  CAPTURE(verdict.text);
  CHECK(verdict.passed);
}

inline BackwardCall backward_call_of(const DeviceProblem& device) {
  const attnjit_forward_args forward = device.args.to_c();
  return BackwardCall::checked(device.backward.to_c(forward), forward);
}

/// With scores in the hundreds, a few roundings set an fp32 case's error. Plain attention's, and so
/// the bound, may be small by luck, and then simt fails such a case too.
/// The peaked tests have large scores in enough rows, and the irregular ones keep theirs.
inline void avoid_huge_fp32_scores(Problem& problem) {
  if (problem.q.dtype == DType::fp32 && problem.options.scale > 1) problem.options.scale = 0.25F;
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

  /// For calls that must be free to fall to simt.
  static Runtime unforced_runtime() {
    const ScopedVariable any_family("ATTNJIT_FAMILY", "");
    return Runtime(shared_cache());
  }

  static Target target() { return driver().current_device().target; }

  /// The one whose instructions the warp family takes here.
  static Target warp_target() { return Settings::gather({}).forced.warp_target.value_or(target()); }

  template <class DtypeOrSpec>
  static DtypeOrSpec native(const DtypeOrSpec& wanted) {
    return nearest_on(warp_target(), wanted);
  }

  /// Calls test(runtime) for each family that the GPU has for a dtype, or the one that
  /// ATTNJIT_FAMILY names. Forcing the family makes sure that no call quietly takes another.
  template <class Test>
  static void for_each_family(Test test, DType dtype = DType::bf16, bool backward = false) {
    const std::optional<Family> only = Settings::gather({}).forced.family;
    for (const Family family : {Family::hopper, Family::warp, Family::simt}) {
      const Target model = family == Family::warp ? warp_target() : target();
      if (family != only.value_or(family)) continue;
      const Spec spec{.dtype = dtype, .head_dim = 64, .v_head_dim = 64, .backward = backward};
      if (family_of(family).obstacle(spec, model)) continue;
      CAPTURE(family_names.of(family));
      test(Runtime(shared_cache(family)));
    }
  }

  static Answer run(const Runtime& runtime, const Problem& problem, const Storage& storage = {}) {
    const DeviceProblem device(problem, storage);
    runtime.forward(device.args);
    return device.answer();
  }

  static void check_each_family(const Problem& problem, const Storage& storage = {}) {
    for_each_family(
        [&](const Runtime& runtime) { check_matches(problem, run(runtime, problem, storage)); },
        problem.q.dtype);
  }
};

}  // namespace attnjit::test
