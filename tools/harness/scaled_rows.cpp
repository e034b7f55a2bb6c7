#include "harness/scaled_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace attnjit::harness {
namespace {

constexpr std::array e2m1_values{0.F, 0.5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F};

int nearest_e2m1(float value) {
  int code = 0;
  for (; code < 7; ++code) {
    const float edge = (e2m1_values.at(code) + e2m1_values.at(code + 1)) / 2;
    if (std::abs(value) < edge || (std::abs(value) == edge && code % 2 == 0)) break;
  }
  return code + (std::signbit(value) ? 8 : 0);
}

void add_bytes(Array& bytes, DType dtype, float value) {
  std::array<char, 4> stored{};
  store(dtype, value, stored.data());
  for (int i = 0; i < element_bytes(dtype); ++i)
    bytes.values.push_back(static_cast<unsigned char>(stored.at(i)));
}

std::int64_t group_columns(KvFormat kind, std::int64_t columns) {
  if (kind == KvFormat::nvfp4) return 16;
  if (kind == KvFormat::mla_656) return 128;
  if (kind == KvFormat::mla_584) return 64;
  return kind == KvFormat::mla_528 ? 32 : columns;
}

/// Returns the scale, as it is stored.
float add_scale(std::span<const float> group, HostFormat format, Array& scales) {
  float peak = 0;
  for (const float value : group) peak = std::isnan(value) ? NAN : std::max(peak, std::abs(value));
  if (format.kind == KvFormat::nvfp4) {
    const float scale = round_to(DType::fp8_e4m3, peak / e2m1_values.back());
    add_bytes(scales, DType::fp8_e4m3, scale);
    return scale;
  }
  const float scale = std::max(peak / largest_of(format.codes), 0x1p-126F);
  if (format.has_fine_scales()) {
    add_bytes(scales, DType::fp32, scale);
    return scale;
  }
  const auto exponent = static_cast<float>(std::ceil(std::log2(double{scale})));
  scales.values.push_back(std::isfinite(scale) ? exponent + 127 : 255);
  return std::exp2(exponent);
}

void add_group(std::span<const float> group, HostFormat format, ScaledRows& rows) {
  const float scale = add_scale(group, format, rows.scales);
  for (std::size_t i = 0; i < group.size(); ++i) {
    float code = scale == 0 ? 0 : group[i] / scale;
    if (format.kind == KvFormat::nvfp4) {
      const int nibble = nearest_e2m1(code);
      code = std::copysign(e2m1_values.at(nibble % 8), code);
      if (i % 2 == 0) rows.data.values.push_back(0);
      rows.data.values.back() += static_cast<float>(nibble << i % 2 * 4);
    } else {
      code = round_to(format.codes, code);
      add_bytes(rows.data, format.codes, code);
    }
    rows.values.values.push_back(code * scale);
  }
}

}  // namespace

ScaledRows ScaledRows::of(const Array& floats, HostFormat format) {
  const Shape& shape = floats.shape;
  const bool ends_in_bf16 = format.kind == KvFormat::mla_656 || format.kind == KvFormat::mla_584;
  const std::int64_t coded = shape[3] - (ends_in_bf16 ? 64 : 0);
  const std::int64_t group = group_columns(format.kind, shape[3]);
  ScaledRows rows{{DType::fp32, shape, {}}, {DType::uint8, shape, {}}, {DType::uint8, shape, {}}};
  const auto add_row = [&](std::span<const float> row) {
    for (std::int64_t first = 0; first < coded; first += group)
      add_group(row.subspan(first, group), format, rows);
    for (const float value : row.subspan(coded)) {
      rows.values.values.push_back(round_to(DType::bf16, value));
      add_bytes(rows.data, DType::bf16, rows.values.values.back());
    }
    if (format.kind == KvFormat::mla_584) rows.scales.values.push_back(0);
  };
  // A row of zeros gives the sizes, even if there is no other.
  add_row(std::vector<float>(shape[3]));
  for (Array* array : {&rows.values, &rows.data, &rows.scales})
    array->shape[3] = std::ssize(std::exchange(array->values, {}));
  for (std::size_t first = 0; first < floats.values.size(); first += shape[3])
    add_row(std::span(floats.values).subspan(first, shape[3]));
  return rows;
}

}  // namespace attnjit::harness
