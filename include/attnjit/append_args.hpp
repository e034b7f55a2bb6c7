// The arguments of Runtime::append_kv.
#pragma once

#include <attnjit/forward_args.hpp>

// NOLINTBEGIN(readability-redundant-member-init)
namespace attnjit::inline v3 {

/// In place of [tokens], a tensor may have the two axes [batch, length].
struct AppendArgs {
  Tensor k{};        ///< [tokens, kv_heads, head_dim]
  Tensor v{};        ///< Optional, with `v_cache`.
  Tensor k_cache{};  ///< [pages, page, kv_heads, head_dim]
  Tensor v_cache{};
  /// [tokens]: page * page size + row. A negative one is skipped, and so are rows beyond these.
  Tensor slots{};
  Rotary rotary{};
  Tensor rotary_positions{};  ///< [tokens]
  Tensor q{};                 ///< Optional; rotated in place.
  Tensor fault{};      ///< int32 [1]; set to non-zero if a slot or a position is out of range.
  Tensor k_descale{};  ///< fp32 [1] or [kv_heads]; floats are divided by it.
  Tensor v_descale{};
  float k_descale_value = 0;  ///< Positive numbers, each in place of its descale's tensor.
  float v_descale_value = 0;
  Scales scales{};  ///< They are derived from the rows, and written with them.

  /// It borrows from `scales`.
  attnjit_append_args to_c() const {
    return {.size = sizeof(attnjit_append_args),
            .k = k.to_c(),
            .v = v.to_c(),
            .k_cache = k_cache.to_c(),
            .v_cache = v_cache.to_c(),
            .slots = slots.to_c(),
            .rotary_interleaved = rotary.interleaved ? 1 : 0,
            .rotary_cos = rotary.cos.to_c(),
            .rotary_sin = rotary.sin.to_c(),
            .rotary_positions = rotary_positions.to_c(),
            .q = q.to_c(),
            .fault = fault.to_c(),
            .k_descale = k_descale.to_c(),
            .v_descale = v_descale.to_c(),
            .k_descale_value = k_descale_value,
            .v_descale_value = v_descale_value,
            .kv_format = scales.format.empty() ? nullptr : scales.format.c_str(),
            .k_scales = scales.k.to_c(),
            .v_scales = scales.v.to_c()};
  }
};

}  // namespace attnjit::inline v3
// NOLINTEND(readability-redundant-member-init)
