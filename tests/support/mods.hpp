// Mods that use every name and every kind of input, with their meaning for the reference.
#pragma once

#include <cmath>

#include "harness/problem.hpp"
#include "spec/spec.hpp"

namespace attnjit::test {

inline void add_score_mod(Spec& spec) {
  spec.mods.score = R"(const int distance = abs(position - key);
return cap * tanh(score / cap) + table(head, distance % table.size(1)) + (query + batch) % 3 * 0.25f;)";
  spec.mods.add_input("", {"cap", DType::fp32, 0});
  spec.mods.add_input("", {"table", DType::fp16, 2});
  if (spec.backward) spec.mods.derivative = "const float t = tanh(score / cap); return 1 - t * t;";
}

inline void add_mask_mod(Spec& spec) {
  spec.mods.mask = R"(if (ids(batch, key) == 0) return (q_len + kv_len + head) % 2 == 0;
return (query / span + key / span) % 3 != 0;)";
  spec.mods.add_input("", {"ids", DType::int64, 2});
  spec.mods.add_input("", {"span", DType::int32, 0});
}

inline harness::HostMods host_mods(const Spec& spec, const harness::Sizes& sizes,
                                   std::uint32_t seed) {
  using harness::Array;
  using harness::Place;
  harness::HostMods mods{spec.mods.score, spec.mods.mask};
  if (!mods.score.empty()) {
    const Array table = mods.inputs["table"] = Array::normal(DType::fp16, {sizes.heads, 7}, seed);
    mods.inputs["cap"] = {DType::fp32, {}, {6}};
    mods.modify = [table](double score, const Place& at) {
      return 6 * std::tanh(score / 6) +
             table.values[at.head * 7 + std::abs(at.position - at.key) % 7] +
             static_cast<double>((at.query + at.batch) % 3) / 4;
    };
  }
  mods.derivative = spec.mods.derivative;
  if (!mods.derivative.empty())
    mods.differentiate = [](double score, const Place&) {
      return std::pow(std::cosh(score / 6), -2);
    };
  if (!mods.mask.empty()) {
    const std::int64_t span = std::array{5, 128, 200}[seed % 3];
    Array ids = Array::coins({sizes.batch, sizes.kv_len}, seed, seed % 2 == 0 ? 0.8 : 0.998);
    ids.dtype = DType::int64;
    mods.inputs["ids"] = ids;
    mods.inputs["span"] = {DType::int32, {}, {static_cast<float>(span)}};
    mods.keeps = [ids, span](const Place& at) {
      if (ids.values[at.batch * ids.shape[1] + at.key] == 0)
        return (at.q_len + at.kv_len + at.head) % 2 == 0;
      return (at.query / span + at.key / span) % 3 != 0;
    };
  }
  return mods;
}

}  // namespace attnjit::test
