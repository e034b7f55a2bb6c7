// The part of a call that is compiled into its kernel.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include <attnjit/types.hpp>

#include "support/names.hpp"

namespace attnjit {

/// Each kind from `causal` on has all that the one before it has. `window` has chunks too, and
/// `prefix` sink tokens.
enum class MaskKind : std::uint8_t { none, causal, window, prefix };

/// Whether the lengths are on the host, on the device, or on the device with K and V in pages.
enum class Layout : std::uint8_t { dense, ragged, paged };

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
inline constexpr auto mask_names = make_names<MaskKind>({{"none", MaskKind::none},
                                                         {"causal", MaskKind::causal},
                                                         {"window", MaskKind::window},
                                                         {"prefix", MaskKind::prefix},
                                                         {"full", MaskKind::none},
                                                         {"chunk", MaskKind::window},
                                                         {"sink_tokens", MaskKind::prefix}});
inline constexpr auto layout_names = make_names<Layout>({{"dense", Layout::dense},
                                                         {"ragged", Layout::ragged},
                                                         {"paged", Layout::paged},
                                                         {"varlen", Layout::ragged}});
inline constexpr auto family_names =
    make_names<Family>({{"hopper", Family::hopper}, {"simt", Family::simt}});
inline constexpr auto compile_policy_names =
    make_names<CompilePolicy>({{"allow", CompilePolicy::allow}, {"forbid", CompilePolicy::forbid}});

/// dtype_names has only those that attention is computed on.
inline std::string_view dtype_name(DType dtype) {
  return dtype == DType::int32 ? "int32" : dtype_names.of(dtype);
}

constexpr int element_bytes(DType dtype) {
  return dtype == DType::fp16 || dtype == DType::bf16 ? 2 : 4;
}

inline constexpr int max_head_dim = 65536;

struct Spec {
  DType dtype = DType::bf16;
  int head_dim = 0;
  int v_head_dim = 0;
  MaskKind mask = MaskKind::none;
  Layout layout = Layout::dense;
  bool softcap = false;
  bool alibi = false;
  bool sinks = false;
  std::optional<DType> bias{};  // NOLINT(readability-redundant-member-init)

  auto operator<=>(const Spec&) const = default;
};

int checked_head_dim(std::string_view field, std::int64_t value);

/// The entry of a deployment file that covers this spec.
std::string config_entry(const Spec& spec);

}  // namespace attnjit
