// Matrix instructions, from their documented layouts.
#pragma once

#pragma GCC visibility push(default)
namespace emulated {

enum class Number : unsigned char {
  fp16,
  flushed_fp16,
  bf16,
  int8,
  e4m3,
  e5m2,
  e4m3_fnuz,
  e5m2_fnuz,
  tf32
};

float value_of(Number number, unsigned bits);

/// Of all its bit patterns. Not for TF32.
const float* values_of(Number number);

/// In a left operand, a row and a term. In a right one, a column and a term. In the sums, a row and
/// a column.
struct Place {
  int line;
  int along;
};

struct MatrixLayout {
  int count;  ///< Of a lane's elements.
  Place (*place)(int lane, int element);
};

struct Instruction {
  int lanes;
  int depth;
  MatrixLayout left, right, sums;
};

/// For all lanes of a warp. The sums are int for int8, else float. It traps if two lanes disagree
/// on an element.
void multiply(const Instruction& instruction, Number number, const void* left, const void* right,
              void* sums);

}  // namespace emulated
#pragma GCC visibility pop
