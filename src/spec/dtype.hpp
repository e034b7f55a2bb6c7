#pragma once

#include <attnjit/types.hpp>

#include "support/names.hpp"

namespace attnjit {

/// Those that attention is computed on.
inline constexpr auto dtype_names = make_names<DType>({{"fp16", DType::fp16},
                                                       {"bf16", DType::bf16},
                                                       {"fp32", DType::fp32},
                                                       {"fp8_e4m3", DType::fp8_e4m3},
                                                       {"fp8_e5m2", DType::fp8_e5m2},
                                                       {"int8", DType::int8},
                                                       {"fp8_e4m3_fnuz", DType::fp8_e4m3_fnuz},
                                                       {"fp8_e5m2_fnuz", DType::fp8_e5m2_fnuz},
                                                       {"float16", DType::fp16},
                                                       {"half", DType::fp16},
                                                       {"f16", DType::fp16},
                                                       {"bfloat16", DType::bf16},
                                                       {"float32", DType::fp32},
                                                       {"float", DType::fp32},
                                                       {"f32", DType::fp32},
                                                       {"fp8", DType::fp8_e4m3},
                                                       {"e4m3", DType::fp8_e4m3},
                                                       {"float8_e4m3fn", DType::fp8_e4m3},
                                                       {"e5m2", DType::fp8_e5m2},
                                                       {"float8_e5m2", DType::fp8_e5m2},
                                                       {"float8_e4m3fnuz", DType::fp8_e4m3_fnuz},
                                                       {"float8_e5m2fnuz", DType::fp8_e5m2_fnuz}});
inline constexpr auto integer_names = make_names<DType>({{"int32", DType::int32},
                                                         {"int64", DType::int64},
                                                         {"uint8", DType::uint8},
                                                         {"bool", DType::boolean},
                                                         {"int", DType::int32}});

constexpr bool is_fnuz(DType dtype) {
  return dtype == DType::fp8_e4m3_fnuz || dtype == DType::fp8_e5m2_fnuz;
}
constexpr bool is_fp8(DType dtype) {
  return dtype == DType::fp8_e4m3 || dtype == DType::fp8_e5m2 || is_fnuz(dtype);
}

/// Such an element stands for its value times a descale. A float stands for itself.
constexpr bool is_quantised(DType dtype) { return is_fp8(dtype) || dtype == DType::int8; }
constexpr bool is_float(DType dtype) {
  return dtype == DType::fp16 || dtype == DType::bf16 || dtype == DType::fp32;
}

inline std::string_view dtype_name(DType dtype) {
  return is_float(dtype) || is_quantised(dtype) ? dtype_names.of(dtype) : integer_names.of(dtype);
}

constexpr int element_bytes(DType dtype) {
  if (dtype == DType::fp16 || dtype == DType::bf16) return 2;
  if (dtype == DType::uint8 || dtype == DType::boolean || is_quantised(dtype)) return 1;
  return dtype == DType::int64 ? 8 : 4;
}

}  // namespace attnjit
