// The part of a call that is compiled into its kernel.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include <attnjit/types.hpp>

#include "support/names.hpp"

namespace attnjit {

enum class MaskKind : std::uint8_t { none, causal };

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
inline constexpr auto mask_names = make_names<MaskKind>(
    {{"none", MaskKind::none}, {"causal", MaskKind::causal}, {"full", MaskKind::none}});
inline constexpr auto family_names =
    make_names<Family>({{"hopper", Family::hopper}, {"simt", Family::simt}});
inline constexpr auto compile_policy_names =
    make_names<CompilePolicy>({{"allow", CompilePolicy::allow}, {"forbid", CompilePolicy::forbid}});

constexpr int element_bytes(DType dtype) { return dtype == DType::fp32 ? 4 : 2; }

inline constexpr int max_head_dim = 65536;

struct Spec {
  DType dtype = DType::bf16;
  int head_dim = 0;
  int v_head_dim = 0;
  MaskKind mask = MaskKind::none;

  auto operator<=>(const Spec&) const = default;
};

int checked_head_dim(std::string_view field, std::int64_t value);

/// The entry of a deployment file that covers this spec.
std::string config_entry(const Spec& spec);

}  // namespace attnjit
