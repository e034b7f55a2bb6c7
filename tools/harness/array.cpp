#include "harness/array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

#include "spec/dtype.hpp"

namespace attnjit::harness {
namespace {

struct Format {
  int fraction_bits;
  int least_exponent;  ///< Of a normal number.
};

Format format_of(DType dtype) {
  if (dtype == DType::fp16) return {10, -14};
  return {dtype == DType::bf16 ? 7 : 23, -126};
}

/// Multiplying by this moves fp16's exponent range onto the bottom of fp32's, subnormals included.
constexpr float fp16_shift = 0x1p-112F;
constexpr std::uint16_t fp16_infinity = 0x7c00;

std::uint16_t to_fp16(float value) {
  const std::uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return sign | fp16_infinity | (std::isnan(value) ? 0x200 : 0);
  return sign | std::bit_cast<std::uint32_t>(std::abs(value) * fp16_shift) >> 13;
}

float from_fp16(std::uint16_t bits) {
  const std::uint32_t unsigned_bits = bits & 0x7fffU;
  float magnitude = std::bit_cast<float>(unsigned_bits << 13) / fp16_shift;
  if (unsigned_bits == fp16_infinity) magnitude = std::numeric_limits<float>::infinity();
  if (unsigned_bits > fp16_infinity) magnitude = std::numeric_limits<float>::quiet_NaN();
  return bits == unsigned_bits ? magnitude : -magnitude;
}

}  // namespace

double unit_in_last_place(DType dtype, double magnitude) {
  const Format format = format_of(dtype);
  return std::ldexp(1.0,
                    std::max(std::ilogb(magnitude), format.least_exponent) - format.fraction_bits);
}

float round_to(DType dtype, double value) {
  if (!std::isfinite(value)) return static_cast<float>(value);
  const double unit = unit_in_last_place(dtype, value);
  const double rounded = std::nearbyint(value / unit) * unit;
  const bool overflows = std::abs(rounded) >= std::ldexp(1.0, 2 - format_of(dtype).least_exponent);
  return static_cast<float>(overflows ? rounded * HUGE_VAL : rounded);
}

void store(DType dtype, float value, char* destination) {
  if (!is_float(dtype)) {
    const auto whole = static_cast<std::int64_t>(value);  // Its low bytes come first.
    std::memcpy(destination, &whole, element_bytes(dtype));
    return;
  }
  if (dtype == DType::fp32) {
    std::memcpy(destination, &value, sizeof value);
    return;
  }
  const std::uint16_t bits =
      dtype == DType::fp16 ? to_fp16(value) : std::bit_cast<std::uint32_t>(value) >> 16;
  std::memcpy(destination, &bits, sizeof bits);
}

float load(DType dtype, const char* source) {
  if (element_bytes(dtype) == 1) return static_cast<unsigned char>(*source);
  if (dtype == DType::int64) {
    std::int64_t whole = 0;
    std::memcpy(&whole, source, sizeof whole);
    return static_cast<float>(whole);
  }
  if (dtype == DType::fp32 || dtype == DType::int32) {
    float value = 0;
    std::memcpy(&value, source, sizeof value);
    return dtype == DType::fp32 ? value : static_cast<float>(std::bit_cast<std::int32_t>(value));
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, source, sizeof bits);
  return dtype == DType::fp16 ? from_fp16(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

Array Array::filled(DType dtype, const Shape& shape, float value) {
  return {dtype, shape, std::vector<float>(element_count(shape), round_to(dtype, value))};
}

Array Array::integers(const std::vector<int>& values) {
  return {DType::int32, {std::ssize(values)}, std::vector<float>(values.begin(), values.end())};
}

Array Array::coins(const Shape& shape, std::uint32_t seed, double chance) {
  Array array = filled(DType::boolean, shape, 0);
  std::mt19937 generator(seed);
  std::bernoulli_distribution draw(chance);
  for (float& value : array.values) value = draw(generator) ? 1 : 0;
  return array;
}

Array Array::normal(DType dtype, const Shape& shape, std::uint32_t seed, float deviation) {
  // Large arrays repeat with this period, which is prime so that no two rows of a head are alike.
  constexpr std::size_t period = 1048573;
  Array array = filled(dtype, shape, 0);
  std::mt19937 generator(seed);
  std::normal_distribution<float> draw(0, deviation);
  for (std::size_t i = 0; i < array.values.size(); ++i) {
    array.values[i] = i < period ? round_to(dtype, draw(generator)) : array.values[i - period];
  }
  return array;
}

}  // namespace attnjit::harness
