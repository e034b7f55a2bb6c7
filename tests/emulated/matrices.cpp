#include "emulated/device/matrices.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "emulated/device/emulated.hpp"

namespace emulated {
namespace {

struct Encoding {
  int exponent_bits;
  int fraction_bits;
  int bias;
};

float decode(Number number, unsigned bits) {
  using enum Number;
  if (number == int8) return static_cast<signed char>(bits);
  if (number == bf16) return std::bit_cast<float>(bits << 16);
  const bool fnuz = number >= e4m3_fnuz;
  Encoding encoding{5, 10, 15};
  if (number == e4m3 || number == e4m3_fnuz) encoding = {4, 3, fnuz ? 8 : 7};
  if (number == e5m2 || number == e5m2_fnuz) encoding = {5, 2, fnuz ? 16 : 15};
  const unsigned unit = 1U << encoding.fraction_bits;
  const unsigned sign_bit = unit << encoding.exponent_bits;
  const unsigned magnitude = bits % sign_bit;
  const auto exponent = static_cast<int>(magnitude / unit);
  const float sign = bits >= sign_bit ? -1 : 1;
  if (fnuz ? bits == sign_bit : magnitude == sign_bit - 1) return NAN;
  if (!fnuz && exponent == 31) return magnitude % unit == 0 ? sign * HUGE_VALF : NAN;
  if (exponent == 0 && number == flushed_fp16) return 0;
  return sign * std::ldexp(static_cast<float>(magnitude % unit + (exponent > 0 ? unit : 0)),
                           std::max(exponent, 1) - encoding.bias - encoding.fraction_bits);
}

int bytes_of(Number number) { return number < Number::int8 ? 2 : 1; }

struct Operands {
  const void* left;
  const void* right;
  void* sums;
  bool done;
};

using Matrix = std::array<std::array<float, 32>, 32>;

Matrix assemble(const MatrixLayout& layout, Number number, std::span<Operands* const> lanes,
                const void* Operands::* operand) {
  const float* values = number == Number::tf32 ? nullptr : values_of(number);
  const auto value_at = [&](const void* own, int i) {
    if (values == nullptr)
      return std::bit_cast<float>(static_cast<const std::uint32_t*>(own)[i] & ~0U << 13);
    return values[bytes_of(number) == 2 ? static_cast<const std::uint16_t*>(own)[i]
                                        : static_cast<const std::uint8_t*>(own)[i]];
  };
  Matrix matrix;
  std::array<std::uint32_t, 32> seen{};
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    const void* own = lanes[lane]->*operand;
    for (int i = 0; i < layout.count; ++i) {
      const float value = value_at(own, i);
      const auto [line, term] = layout.place(lane, i);
      float& element = matrix[line][term];
      if ((seen[line] >> term & 1) != 0 && std::bit_cast<int>(element) != std::bit_cast<int>(value))
        __builtin_trap();
      seen[line] |= 1U << term;
      element = value;
    }
  }
  return matrix;
}

/// Adds eight products as tensor cores do, which shows in fp32. Each term is cut off one bit below
/// the last place of the largest, and the sum is rounded towards 0.
float add_truncating(float sum, const float* left, const float* right) {
  std::array<double, 9> terms{sum};
  for (int i = 0; i < 8; ++i) terms[i + 1] = double{left[i]} * right[i];
  double largest = 0;
  for (const double term : terms) largest = std::max(largest, std::abs(term));
  const double unit =
      largest == 0 || std::isinf(largest) ? 1 : std::ldexp(1, std::ilogb(largest) - 24);
  double total = 0;
  for (const double term : terms) total += std::trunc(term / unit) * unit;
  const auto nearest = static_cast<float>(total);
  const bool is_beyond = std::isfinite(nearest) && std::abs(nearest) > std::abs(total);
  return is_beyond ? std::nextafter(nearest, 0.F) : nearest;
}

}  // namespace

const float* values_of(Number number) {
  static std::array<std::vector<float>, 8> all;
  std::vector<float>& values = all.at(static_cast<std::size_t>(number));
  for (auto bits = static_cast<unsigned>(values.size()); bits >> 8 * bytes_of(number) == 0; ++bits)
    values.push_back(decode(number, bits));
  return values.data();
}

float value_of(Number number, unsigned bits) { return values_of(number)[bits]; }

/// The first lane to go on does it for all.
void multiply(const Instruction& instruction, Number number, const void* left, const void* right,
              void* sums) {
  Operands own{left, right, sums, false};
  const Word* addresses = gather(reinterpret_cast<Word>(&own));
  if (own.done) return;
  std::array<Operands*, 64> all{};
  std::memcpy(static_cast<void*>(all.data()), addresses, instruction.lanes * sizeof(Word));
  const std::span lanes(all.data(), instruction.lanes);
  const Matrix a = assemble(instruction.left, number, lanes, &Operands::left);
  const Matrix b = assemble(instruction.right, number, lanes, &Operands::right);
  for (int lane = 0; lane < instruction.lanes; ++lane) {
    lanes[lane]->done = true;
    for (int i = 0; i < instruction.sums.count; ++i) {
      const auto [row, column] = instruction.sums.place(lane, i);
      if (number == Number::tf32) {
        float& own_sum = static_cast<float*>(lanes[lane]->sums)[i];
        own_sum = add_truncating(own_sum, a[row].data(), b[column].data());
        continue;
      }
      float sum = 0;
      for (int term = 0; term < instruction.depth; ++term) sum += a[row][term] * b[column][term];
      if (number == Number::int8) {
        static_cast<int*>(lanes[lane]->sums)[i] += static_cast<int>(sum);
      } else {
        static_cast<float*>(lanes[lane]->sums)[i] += sum;
      }
    }
  }
}

}  // namespace emulated
