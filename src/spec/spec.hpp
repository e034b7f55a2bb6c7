// The part of a call that is compiled into its kernel.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "abi/row_format.hpp"
#include "spec/dtype.hpp"
#include "spec/mod_spec.hpp"
#include "spec/target.hpp"

namespace attnjit {

/// From `causal` on, each kind can also express the one before it. `window` covers chunks too, and
/// `prefix` covers sink tokens.
enum class MaskKind : std::uint8_t { none, causal, window, prefix };

/// Whether the lengths are on the host, on the device, or on the device with K and V in pages.
enum class Layout : std::uint8_t { dense, ragged, paged };

using device::KvFormat;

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
inline constexpr auto kv_format_names =
    make_names<KvFormat>({{"plain", KvFormat::plain},
                          {"token_scales", KvFormat::token_scales},
                          {"nvfp4", KvFormat::nvfp4},
                          {"mla_656", KvFormat::mla_656},
                          {"mla_584", KvFormat::mla_584},
                          {"mla_528", KvFormat::mla_528}});
inline constexpr auto family_names = make_names<Family>(
    {{"hopper", Family::hopper}, {"warp", Family::warp}, {"simt", Family::simt}});
inline constexpr auto compile_policy_names =
    make_names<CompilePolicy>({{"allow", CompilePolicy::allow}, {"forbid", CompilePolicy::forbid}});

inline constexpr int max_head_dim = 65536;
inline constexpr int max_scaled_head_dim = 4096;  ///< A CTA quantises a row at once.
inline constexpr int mla_value_dim = 512;

/// Such codes are the same on every target, which converts them in integers if it must.
constexpr bool has_own_codes(KvFormat format) { return format > KvFormat::token_scales; }

constexpr bool suits_scales(int head_dim) {
  return head_dim > 0 && head_dim <= max_scaled_head_dim && head_dim % device::RowFormat::run == 0;
}

// NOLINTBEGIN(readability-redundant-member-init)
struct Spec {
  DType dtype = DType::bf16;  ///< The dtype of Q.
  int head_dim = 0;
  int v_head_dim = 0;
  MaskKind mask = MaskKind::none;
  Layout layout = Layout::dense;
  // A bool for each feature that is on or off, such as `softcap`. They come from the option table.
#include "options/generated/spec_members.inc"
  std::optional<DType> bias{};
  ModSpec mods{};
  /// The dtypes of K, V and the output. Each is unset where it has its default, so that equal specs
  /// compare equal.
  std::optional<DType> unusual_k{}, unusual_v{}, unusual_out{};
  KvFormat kv_format = KvFormat::plain;
  /// The call attends on copies of Q and K in this dtype. Its main kernels have those copies' spec.
  std::optional<DType> quantize{};

  /// Whether K loses its mean before it is quantised. These features would notice that all of a
  /// query's scores have moved.
  bool smooths_k() const { return !(softcap || sinks || max_scores || dump) && mods.score.empty(); }

  bool has_scaled_rows() const { return kv_format != KvFormat::plain; }
  device::RowFormat row_format() const { return device::RowFormat::of(kv_format); }

  /// Formats that have codes of their own count as e4m3, whose place they take in the kernels.
  DType usual_k_dtype() const { return has_scaled_rows() ? DType::fp8_e4m3 : dtype; }
  DType k_dtype() const { return unusual_k.value_or(usual_k_dtype()); }
  DType v_dtype() const { return unusual_v.value_or(k_dtype()); }
  DType out_dtype() const { return unusual_out.value_or(float_dtype()); }

  /// What a row takes where it is stored, without scales that lie apart.
  int k_row_bytes() const { return row_format().bytes(head_dim) * element_bytes(k_dtype()); }
  int v_row_bytes() const { return row_format().bytes(v_head_dim) * element_bytes(v_dtype()); }

  /// The float that goes with 8-bit tensors: the dtype of Q, else that of V, else bf16.
  DType float_dtype() const {
    if (is_float(dtype)) return dtype;
    return is_float(v_dtype()) ? v_dtype() : DType::bf16;
  }

  /// Each default follows from the dtypes before it, so set Q's and the format first, then these in
  /// order.
  void set_k_dtype(DType k) { unusual_k = k == usual_k_dtype() ? std::nullopt : std::optional(k); }
  void set_v_dtype(DType v) { unusual_v = v == k_dtype() ? std::nullopt : std::optional(v); }
  void set_out_dtype(DType out) {
    unusual_out = out == float_dtype() ? std::nullopt : std::optional(out);
  }

  /// Whether S is multiplied by the descales of Q and K.
  bool has_descales() const { return is_quantised(k_dtype()) || float_descales; }

  bool has_element_mask() const {
    return bit_mask || bool_mask || packed_mask || !mods.mask.empty();
  }
  bool is_sparse() const { return block_mask || has_element_mask(); }

  /// Such flags would only duplicate kernels. Those for element masks can read a block mask in any
  /// case, and where no interval mask hides a key, a range has none to add.
  void drop_needless_flags() {
    if (has_element_mask()) block_mask = false;
    if (mask == MaskKind::none) bidirectional_ranges = false;
  }

  /// This spec, without what only the backward kernels need.
  Spec forward() const {
    Spec plain = *this;
    plain.backward = false;
    plain.mods.derivative.clear();
    return plain;
  }

  auto operator<=>(const Spec&) const = default;
};
// NOLINTEND(readability-redundant-member-init)

/// A feature that is on or off, under its name in deployment files.
struct SpecFlag {
  std::string_view name;
  bool Spec::* member;
  bool is_returned_output = false;  ///< It adds an output that only the forward kernels write.
  bool suits_key_indices = false;
};

inline constexpr auto spec_flags = std::to_array<SpecFlag>({
#include "options/generated/spec_flags.inc"
});

/// The spec of a call's backward kernels, which are the same whatever the forward call returned.
Spec without_returned_outputs(Spec spec);

/// The caller's names for the parts of a spec whose dtypes must suit each other, for errors.
struct DtypeFields {
  std::string_view k, v, out, bias;
  std::string_view block_descales;  ///< Empty for a call, whose descales are checked one by one.
};

void check_dtypes(const Spec& spec, const DtypeFields& fields);

/// The caller's names for the parts of a spec that must suit a cache with scales.
struct FormatFields {
  std::string_view format, head_dim, v_head_dim;
};

void check_kv_format(const Spec& spec, const FormatFields& fields);

/// The caller's names for the parts of a spec that training needs, or cannot have.
struct TrainingFields {
  std::string_view dropout, backward, derivative;
};

void check_training(const Spec& spec, const TrainingFields& fields);

/// Throws `unsupported`, for a feature that needs sequences or the positions of keys.
[[noreturn]] void refuse_beside_key_indices(std::string_view field);

/// Throws `unsupported` if the target has no instructions for the dtype.
void require_on_target(std::string_view field, DType dtype, Target target);
void require_on_target(const Spec& spec, Target target);

int checked_head_dim(std::string_view field, std::int64_t value);

/// The entry of a deployment file that covers this spec.
Json config_json(const Spec& spec);
std::string config_entry(const Spec& spec);  ///< That entry, on one line.

}  // namespace attnjit
