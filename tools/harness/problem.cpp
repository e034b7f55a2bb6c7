#include "harness/problem.hpp"

#include <algorithm>
#include <cmath>
#include <complex>

#include "spec/mod_spec.hpp"

namespace attnjit::harness {

namespace {

double alibi_slope(const Problem& problem, RowIndex at) {
  if (const auto& slopes = problem.slopes)
    return slopes->values[(at.batch * problem.q.shape[2] + at.head) % slopes->values.size()];
  const Alibi& alibi = problem.options.alibi;
  if (alibi.heads == 0) return 0;
  const double n = std::exp2(std::floor(std::log2(alibi.heads)));
  const auto h = static_cast<double>(alibi.first_head + at.head);
  return h < n ? std::exp2(-8 * (h + 1) / n) : std::exp2(-4 * (2 * (h - n) + 1) / n);
}

/// Philox2x32-10, whose counter and result are two words in one.
std::uint64_t draw(std::uint64_t first, std::uint64_t second, std::uint64_t key) {
  constexpr std::uint64_t word = 0xffffffff;
  for (std::uint64_t round = 0; round < 10; ++round) {
    const std::uint64_t product = first * 0xd256d193;
    first = (product >> 32 ^ (key + round * 0x9e3779b9) ^ second) & word;
    second = product & word;
  }
  return second << 32 | first;
}

}  // namespace

std::int64_t SequenceMask::query_position(std::int64_t query) const {
  return tree_positions != nullptr ? std::llround(tree_positions[query]) : query + offset;
}

std::int64_t SequenceMask::key_position(std::int64_t key) const {
  const std::int64_t node = key - (kv_len - q_len);
  return tree_positions != nullptr && node >= 0 ? query_position(node) : key;
}

bool SequenceMask::sees(std::int64_t query, std::int64_t key) const {
  if (query >= q_len || key >= kv_len) return false;
  if (key < prefix) return true;
  const bool is_too_far =
      mask.ranges_in_window && mask.window_left >= 0 && key < query + offset - mask.window_left;
  for (std::size_t i = 0; i < ranges.size() && !is_too_far; i += 2) {
    const auto holds = [&](std::int64_t at) {
      return std::llround(ranges[i]) <= at && at < std::llround(ranges[i + 1]);
    };
    if (holds(query + offset) && holds(key)) return true;
  }
  if (mask.is_causal && key > query + offset) return false;
  const std::int64_t p = query_position(query);
  const std::int64_t j = key_position(key);
  const auto chunk_of = [&](std::int64_t at) {
    return std::floor(static_cast<double>(at + mask.key_start) / mask.chunk);
  };
  if (mask.window_right >= 0 && j > p + mask.window_right) return false;
  if (mask.window_left >= 0 && j < p - mask.window_left && j >= mask.sink_tokens) return false;
  return mask.chunk == 0 || chunk_of(j) == chunk_of(p);
}

void HostAppend::draw_tables(DType dtype, std::int64_t positions, std::int64_t pairs,
                             std::uint32_t seed) {
  Array& cosines = cos.emplace(Array::normal(dtype, {positions, pairs}, seed, 9));
  Array& sines = sin.emplace(cosines);
  for (float& angle : cosines.values) angle = std::round(8 * std::cos(angle)) / 8;
  for (float& angle : sines.values) angle = std::round(8 * std::sin(angle)) / 8;
}

float descale_at(const std::optional<Array>& descale, RowIndex at, std::int64_t heads, int block) {
  if (!descale) return 1;
  const Shape& shape = descale->shape;
  const std::int64_t head = at.batch % shape[0] * shape[1] + at.head / (heads / shape[1]);
  return descale->values.at(head * shape[2] + (block > 0 ? at.query / block : 0));
}

Problem Problem::random(DType dtype, const Sizes& sizes, const Mask& mask, std::uint32_t seed) {
  return {Array::normal(dtype, sizes.q(), 3 * seed),
          Array::normal(dtype, sizes.k(), 3 * seed + 1),
          Array::normal(dtype, sizes.v(), 3 * seed + 2),
          {.mask = mask}};
}

Sizes Problem::sizes() const {
  return {q.shape[0], q.shape[1], k.shape[1], q.shape[2], k.shape[2], q.shape[3], v.shape[3]};
}

SequenceMask Problem::sequence(std::int64_t batch) const {
  const auto own = [&](const std::vector<int>& each, std::int64_t all) {
    return each.empty() ? all : each[batch];
  };
  const Mask& mask = options.mask;
  const std::int64_t q_len = own(q_lens, q.shape[1]);
  const std::int64_t kv_len = own(kv_lens, k.shape[1]);
  const std::int64_t offset =
      mask.alignment == Alignment::top_left ? own(offsets, mask.offset) : kv_len - q_len;
  const auto& positions = shaped.tree_positions;
  SequenceMask sequence{q_len, kv_len, offset, own(prefixes, mask.prefix), mask};
  if (positions) sequence.tree_positions = &positions->values[batch * q.shape[1]];
  if (ranges) {
    const std::int64_t ends = 2 * ranges->shape[1];
    sequence.ranges = std::span(ranges->values).subspan(batch % ranges->shape[0] * ends, ends);
  }
  return sequence;
}

Place Problem::place(RowIndex at, std::int64_t key) const {
  const SequenceMask own = sequence(at.batch);
  return {at.batch, at.head, at.query, key, own.query_position(at.query), own.q_len, own.kv_len};
}

std::int64_t Problem::appended(std::int64_t batch) const {
  return append.count > 0 && !q_lens.empty() ? q_lens[batch] : append.count;
}

bool Problem::keeps(RowIndex at, std::int64_t key) const {
  const auto hides = [&](const std::optional<Array>& array, std::int64_t row, std::int64_t column) {
    return array && array->broadcast(at.batch, at.head, row, column) == 0;
  };
  if (hides(shaped.bits, at.query, key) || hides(shaped.booleans, at.query, key)) return false;
  if (hides(shaped.packed, at.query, key)) return false;
  if (shaped.cells && hides(shaped.cells, at.query / shaped.cell_queries, key / shaped.cell_keys))
    return false;
  if (shaped.tree) {
    const SequenceMask own = sequence(at.batch);
    const std::int64_t node = key - (own.kv_len - own.q_len);
    if (node >= 0 && hides(shaped.tree, at.query, node)) return false;
  }
  return !mods.keeps || mods.keeps(place(at, key));
}

std::vector<std::int64_t> Problem::seen_keys(RowIndex at) const {
  if (lists) return lists->named(at.query, at.head / (q.shape[2] / k.shape[2]));
  const SequenceMask own = sequence(at.batch);
  std::vector<std::int64_t> keys;
  for (std::int64_t key = 0; key < own.kv_len; ++key) {
    if (own.sees(at.query, key) && keeps(at, key)) keys.push_back(key);
  }
  return keys;
}

double Problem::dropout_factor(RowIndex at, std::int64_t key) const {
  const double rate = options.dropout.rate;
  if (rate == 0) return 1;
  const std::uint64_t of_sequence = draw(dropout_seed, 0, at.batch);
  const std::uint64_t of_head = draw(of_sequence & 0xffffffff, of_sequence >> 32, at.head);
  const std::uint64_t four = draw(at.query / 2, key / 2, of_head);
  const auto own = static_cast<std::uint16_t>(four >> (at.query % 2 * 32 + key % 2 * 16));
  return own < std::round(rate * 65536) ? 0 : 1 / (1 - rate);
}

std::set<std::string> HostMods::learned() const {
  ModSpec spec{.derivative = derivative};
  for (const auto& input : inputs) spec.inputs.push_back({input.first});
  std::set<std::string> names;
  for (const DerivativeStatement& statement : spec.statements())
    names.insert(spec.inputs[statement.input].name);
  return names;
}

Score Problem::score(RowIndex at, std::int64_t key, double product) const {
  Score score{product, 1, 1};
  if (const float softcap = options.softcap; softcap > 0) {
    score.value = softcap * std::tanh(product / softcap);
    score.by_product = std::pow(std::cosh(product / softcap), -2);
  }
  if (bias) score.value += bias->broadcast(at.batch, at.head, at.query, key);
  if (slopes || options.alibi.heads > 0) {
    const SequenceMask own = sequence(at.batch);
    const std::int64_t apart = std::abs(own.query_position(at.query) - own.key_position(key));
    score.value -= alibi_slope(*this, at) * static_cast<double>(apart);
  }
  score.before_mod = score.value;
  if (mods.differentiate) score.by_bias = mods.differentiate(score.value, place(at, key));
  if (mods.modify) score.value = mods.modify(score.value, place(at, key));
  score.by_product *= score.by_bias;
  return score;
}

void Problem::share_values() {
  shares_values = true;
  const std::int64_t rows = element_count(k.shape) / k.shape[3];
  for (std::int64_t row = 0; row < rows; ++row)
    std::copy_n(&k.values[row * k.shape[3]], v.shape[3], &v.values[row * v.shape[3]]);
}

void Problem::quantise(const Spec& spec) {
  // A power of two, so that new keys survive being rotated at their true size.
  const auto fitting = [&](const Array& array, DType dtype) -> std::optional<Array> {
    if (is_float(dtype) && !spec.float_descales) return std::nullopt;
    if (is_float(dtype)) return Array::filled(DType::fp32, {1, 1, 1}, 0.5F);
    float amax = 0x1p-20F;
    for (const float value : array.values) amax = std::max(amax, std::abs(value));
    return Array::filled(DType::fp32, {1, 1, 1},
                         std::exp2(std::ceil(std::log2(amax / largest_of(dtype)))));
  };
  const auto round = [&](Array& array, DType dtype) {
    std::optional<Array> descale = fitting(array, dtype);
    if (std::exchange(array.dtype, dtype) == dtype && !descale) return descale;
    for (float& value : array.values) value = round_to(dtype, value / descale_at(descale, {}, 1));
    return descale;
  };
  out_dtype = spec.out_dtype();
  descales.out = fitting(v, spec.out_dtype());
  descales.q = round(q, spec.dtype);
  if (!spec.has_scaled_rows()) {
    descales.k = round(k, spec.k_dtype());
    descales.v = round(v, spec.v_dtype());
    return;
  }
  format = {spec.kv_format, spec.k_dtype()};
  // NVFP4's scales have little range, which a descale makes the most of.
  if (spec.kv_format == KvFormat::nvfp4)
    descales.k = descales.v = Array::filled(DType::fp32, {1, 1, 1}, 0x1p-6F);
  for (Array* array : {&k, &v}) {
    array->dtype = DType::fp32;  // New keys are quantised straight from their rotation.
    for (float& value : array->values)
      value = round_to(spec.dtype, value) / descale_at(descales.k, {}, 1);
  }
}

Problem Problem::as_stored() const {
  Problem result = *this;
  result.k = ScaledRows::of(k, format).values;
  if (shares_values) {
    result.share_values();
  } else {
    result.v = ScaledRows::of(v, format).values;
  }
  return result;
}

Problem Problem::rotated() const {
  Problem result = *this;
  result.append = {};
  for (std::int64_t batch = 0; append.cos && batch < q.shape[0]; ++batch) {
    const SequenceMask own = sequence(batch);
    const std::int64_t first_new = own.kv_len - appended(batch);
    const auto turn = [&](Array& array, std::int64_t row, std::int64_t token) {
      const std::int64_t key =
          shaped.tree_positions ? own.query_position(token) : first_new + token;
      const std::int64_t position = key + (left_pads.empty() ? 0 : left_pads[batch]);
      for (std::int64_t head = 0; head < array.shape[2]; ++head)
        rotate(array.row(batch, row, head), array.dtype, append, position);
    };
    for (std::int64_t token = 0; token < own.q_len; ++token) turn(result.q, token, token);
    for (std::int64_t token = 0; token < appended(batch); ++token)
      turn(result.k, first_new + token, token);
  }
  return result;
}

void rotate(float* row, DType dtype, const HostAppend& rotary, std::int64_t position) {
  if (!rotary.cos || !rotary.sin) return;
  const std::int64_t pairs = rotary.cos->shape[1];
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    float& x = row[rotary.interleaved ? 2 * pair : pair];
    float& y = row[rotary.interleaved ? 2 * pair + 1 : pairs + pair];
    const std::complex<double> angle(rotary.cos->values.at(position * pairs + pair),
                                     rotary.sin->values.at(position * pairs + pair));
    const std::complex<double> turned = std::complex<double>(x, y) * angle;
    x = round_to(dtype, turned.real());
    y = round_to(dtype, turned.imag());
  }
}

}  // namespace attnjit::harness
