#pragma once

#include <attnjit/types.hpp>

#include "support/names.hpp"

namespace attnjit {

/// Those that attention is computed on.
inline constexpr auto dtype_names = make_names<DType>({{"fp16", DType::fp16},
                                                       {"bf16", DType::bf16},
                                                       {"fp32", DType::fp32},
                                                       {"float16", DType::fp16},
                                                       {"half", DType::fp16},
                                                       {"f16", DType::fp16},
                                                       {"bfloat16", DType::bf16},
                                                       {"float32", DType::fp32},
                                                       {"float", DType::fp32},
                                                       {"f32", DType::fp32}});
inline constexpr auto integer_names = make_names<DType>({{"int32", DType::int32},
                                                         {"int64", DType::int64},
                                                         {"uint8", DType::uint8},
                                                         {"bool", DType::boolean},
                                                         {"int", DType::int32}});

inline bool is_float(DType dtype) { return dtype_names.has_code(static_cast<int>(dtype)); }

inline std::string_view dtype_name(DType dtype) {
  return is_float(dtype) ? dtype_names.of(dtype) : integer_names.of(dtype);
}

constexpr int element_bytes(DType dtype) {
  if (dtype == DType::fp16 || dtype == DType::bf16) return 2;
  if (dtype == DType::uint8 || dtype == DType::boolean) return 1;
  return dtype == DType::int64 ? 8 : 4;
}

}  // namespace attnjit
