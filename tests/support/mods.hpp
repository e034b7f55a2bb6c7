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

/// Its inputs have gradients. Their indices follow the head, the distance, the query, the key, and
/// no line at all. The last is read in a loop, and only by some scores.
inline void add_learned_mod(Spec& spec) {
  spec.mods.score = R"(float sum = gain(head) * score + near(head, position - key + 20);
sum += decay(batch, query) - decay(batch, key);
if (key % 3 != 0) for (int i = 0; i < 2; ++i) sum += scattered((query * 7 + key * key + i) % 11);
return sum;)";
  spec.mods.derivative = R"(gain.derivative(head) += score;
near.derivative(head, position - key + 20) += 1;
decay.derivative(batch, query) += 1;
decay.derivative(batch, key) -= 1;
if (key % 3 != 0) for (int i = 0; i < 2; ++i) scattered.derivative((query * 7 + key * key + i) % 11) += 1;
return gain(head);)";
  spec.mods.add_input("", {"gain", DType::fp32, 1});
  spec.mods.add_input("", {"near", DType::bf16, 2});
  spec.mods.add_input("", {"decay", DType::fp16, 2});
  spec.mods.add_input("", {"scattered", DType::fp32, 1});
}

inline void define_learned_mod(harness::HostMods& mods, const harness::Sizes& sizes,
                               std::uint32_t seed) {
  using harness::Array;
  using harness::Place;
  constexpr std::int64_t span = 90;
  const std::int64_t length = std::max<std::int64_t>(sizes.kv_len, 1);
  Array gain = Array::normal(DType::fp32, {sizes.heads}, seed);
  for (float& value : gain.values) value = 1 + value / 8;
  mods.inputs = {{"gain", gain},
                 {"near", Array::normal(DType::bf16, {sizes.heads, span}, seed + 1)},
                 {"decay", Array::normal(DType::fp16, {sizes.batch, length}, seed + 2)},
                 {"scattered", Array::normal(DType::fp32, {11}, seed + 3)}};
  mods.by_inputs = [length](double score, const Place& at) {
    const auto within = [](std::int64_t i, std::int64_t size) {
      return i >= 0 && i < size ? i : size - 1;
    };
    std::vector<harness::InputSlope> slopes{
        {"gain", at.head, score},
        {"near", at.head * span + within(at.position - at.key + 20, span), 1},
        {"decay", at.batch * length + within(at.query, length), 1},
        {"decay", at.batch * length + at.key, -1}};
    for (int i = 0; i < 2 && at.key % 3 != 0; ++i)
      slopes.push_back({"scattered", (at.query * 7 + at.key * at.key + i) % 11, 1});
    return slopes;
  };
  // The mod is linear in its inputs.
  mods.modify = [inputs = mods.inputs, slopes = mods.by_inputs](double score, const Place& at) {
    double sum = 0;
    for (const auto& [input, element, slope] : slopes(score, at))
      sum += slope * inputs.at(input).values[element];
    return sum;
  };
  mods.differentiate = [gain](double, const Place& at) { return gain.values[at.head]; };
}

inline void add_mask_mod(Spec& spec) {
  spec.mods.mask = R"(if (ids(batch, key) == 0) return (q_len + kv_len + head) % 2 == 0;
return (query / span + key / span) % 3 != 0;)";
  spec.mods.add_input("", {"ids", DType::int64, 2});
  spec.mods.add_input("", {"span", DType::int32, 0});
}

/// It is the same for all heads and sequences, so it is evaluated once for them.
inline void add_shared_mask_mod(Spec& spec) {
  spec.mods.mask = "return query / span == key / span || (key < position && key % 500 < 3);";
  spec.mods.add_input("", {"span", DType::int32, 0});
}

inline harness::HostMods host_mods(const Spec& spec, const harness::Sizes& sizes,
                                   std::uint32_t seed) {
  using harness::Array;
  using harness::Place;
  harness::HostMods mods{spec.mods.score, spec.mods.mask};
  mods.derivative = spec.mods.derivative;
  if (!spec.mods.statements().empty()) {
    define_learned_mod(mods, sizes, seed);
  } else if (!mods.score.empty()) {
    const Array table = mods.inputs["table"] = Array::normal(DType::fp16, {sizes.heads, 7}, seed);
    mods.inputs["cap"] = {DType::fp32, {}, {6}};
    mods.modify = [table](double score, const Place& at) {
      return 6 * std::tanh(score / 6) +
             table.values[at.head * 7 + std::abs(at.position - at.key) % 7] +
             static_cast<double>((at.query + at.batch) % 3) / 4;
    };
    mods.differentiate = [](double score, const Place&) {
      return std::pow(std::cosh(score / 6), -2);
    };
  }
  if (!mods.mask.empty() && !spec.mods.mask_names_head()) {
    const std::int64_t span = std::array{50, 128, 300}[seed % 3];
    mods.inputs["span"] = {DType::int32, {}, {static_cast<float>(span)}};
    mods.keeps = [span](const Place& at) {
      return at.query / span == at.key / span || (at.key < at.position && at.key % 500 < 3);
    };
  } else if (!mods.mask.empty()) {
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
