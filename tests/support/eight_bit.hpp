// The ways in which a call can use 8 bits.
#pragma once

#include <array>

#include "spec/spec.hpp"

namespace attnjit::test {

struct Mode {
  DType q, k, v, out;
  bool block_descales = false;

  Spec on(Spec spec) const {
    spec.dtype = q;
    spec.set_k_dtype(k);
    spec.set_v_dtype(v);
    spec.set_out_dtype(out);
    spec.block_descales = block_descales;
    if (spec.bias && spec.bias != DType::fp32) spec.bias = spec.float_dtype();
    return spec;
  }
};

inline constexpr DType e4m3 = DType::fp8_e4m3;
inline constexpr DType e5m2 = DType::fp8_e5m2;

inline constexpr std::array<Mode, 13> modes{{
    {e4m3, e4m3, e4m3, DType::bf16},
    {DType::bf16, e4m3, e4m3, DType::bf16},
    {DType::int8, DType::int8, DType::int8, DType::fp16},
    {DType::int8, DType::int8, DType::bf16, DType::bf16, true},
    {e5m2, e5m2, e5m2, DType::fp16},
    {DType::fp16, DType::int8, DType::int8, DType::fp16},
    {DType::int8, DType::int8, e4m3, DType::fp16, true},
    {e4m3, e4m3, e4m3, e4m3},
    {DType::fp16, e5m2, e5m2, e5m2},
    {DType::int8, DType::int8, DType::int8, DType::int8},
    {DType::bf16, DType::int8, DType::int8, DType::bf16, true},
    {e4m3, e4m3, DType::fp16, DType::fp16},
    {DType::bf16, DType::bf16, DType::bf16, e4m3},
}};

inline Spec in_format(KvFormat format, Spec spec, DType codes = e4m3) {
  spec.kv_format = format;
  spec.set_k_dtype(codes);
  return spec;
}

/// The nearest that a target's matrix units take.
inline DType nearest_on(Target target, DType dtype) {
  if (dtype == DType::bf16 && target.sm / 10 == 7) return DType::fp16;
  if (!is_fp8(dtype)) return dtype;
  if (!target.has_fp8()) return DType::int8;
  if (!target.has_fnuz()) return dtype;
  return dtype == e4m3 ? DType::fp8_e4m3_fnuz : DType::fp8_e5m2_fnuz;
}

inline Spec nearest_on(Target target, const Spec& spec) {
  const auto near = [&](DType dtype) {
    return has_own_codes(spec.kv_format) && dtype == e4m3 ? dtype : nearest_on(target, dtype);
  };
  return Mode{near(spec.dtype), near(spec.k_dtype()), near(spec.v_dtype()), near(spec.out_dtype()),
              spec.block_descales}
      .on(spec);
}

}  // namespace attnjit::test
