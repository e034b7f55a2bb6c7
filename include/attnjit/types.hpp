// What a call is made of: tensors, a mask and options.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>

#include <attnjit/attnjit.h>
#include <attnjit/error.hpp>

// The number rises whenever a struct grows, so that code built against two releases can be linked.
namespace attnjit::inline v1 {

enum class DType : std::uint8_t { fp16 = ATTNJIT_FP16, bf16 = ATTNJIT_BF16, fp32 = ATTNJIT_FP32 };

/// A main loop: `hopper` runs on the tensor cores of sm_90a, `simt` on anything.
enum class Family : std::uint8_t { hopper = ATTNJIT_FAMILY_HOPPER, simt = ATTNJIT_FAMILY_SIMT };

enum class CompilePolicy : std::uint8_t {
  allow = ATTNJIT_COMPILE_ALLOW,
  forbid = ATTNJIT_COMPILE_FORBID,
};

/// Whether the last query stands at the last key, or the first query at the first key.
enum class Alignment : std::uint8_t {
  bottom_right = ATTNJIT_ALIGN_BOTTOM_RIGHT,
  top_left = ATTNJIT_ALIGN_TOP_LEFT,
};

/// A borrowed view of device memory. The default one means "not given".
class Tensor {
 public:
  using Extents = std::span<const std::int64_t>;

  Tensor() = default;

  /// Strides count elements; without them the tensor is contiguous. Inputs are never written.
  Tensor(const void* data, DType dtype, Extents shape, Extents strides = {}) {
    if (shape.size() > ATTNJIT_MAX_RANK) {
      throw Error(ErrorCode::invalid_argument, "the tensor's rank", std::to_string(shape.size()),
                  "pass at most " + std::to_string(ATTNJIT_MAX_RANK) + " dimensions");
    }
    if (!strides.empty() && strides.size() != shape.size()) {
      throw Error(ErrorCode::invalid_argument, "the number of strides",
                  std::to_string(strides.size()), "pass one for each dimension, or none");
    }
    view_.data = const_cast<void*>(data);
    view_.dtype = static_cast<std::int32_t>(dtype);
    view_.rank = static_cast<std::int32_t>(shape.size());
    std::uint64_t dense = 1;  // Unsigned, because the call itself reports sizes that overflow.
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      view_.shape[axis] = shape[axis];
      view_.strides[axis] = strides.empty() ? static_cast<std::int64_t>(dense) : strides[axis];
      dense *= static_cast<std::uint64_t>(shape[axis]);
    }
  }

  Tensor(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
         std::initializer_list<std::int64_t> strides = {})
      : Tensor(data, dtype, Extents(shape), Extents(strides)) {}

  void* data() const { return view_.data; }
  DType dtype() const { return static_cast<DType>(view_.dtype); }
  Extents shape() const { return {view_.shape, static_cast<std::size_t>(view_.rank)}; }
  Extents strides() const { return {view_.strides, static_cast<std::size_t>(view_.rank)}; }
  const attnjit_tensor& to_c() const { return view_; }

 private:
  attnjit_tensor view_{};
};

/// Which keys each query sees. The default one hides nothing.
class Mask {
 public:
  static constexpr Mask none() { return {}; }

  /// A query sees the keys up to its own position.
  static constexpr Mask causal(Alignment alignment = Alignment::bottom_right) {
    Mask mask;
    mask.causal_ = true;
    mask.alignment_ = alignment;
    return mask;
  }

  constexpr bool is_causal() const { return causal_; }
  constexpr Alignment alignment() const { return alignment_; }

 private:
  bool causal_ = false;
  Alignment alignment_ = Alignment::bottom_right;
};

struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Every field has an initialiser, so that leaving one out draws no compiler warning.
// NOLINTBEGIN(readability-redundant-member-init)
struct ForwardArgs {
  Tensor q{};    ///< [batch, q_len, heads, head_dim]
  Tensor k{};    ///< [batch, kv_len, kv_heads, head_dim]
  Tensor v{};    ///< [batch, kv_len, kv_heads, v_head_dim]
  Tensor out{};  ///< [batch, q_len, heads, v_head_dim]
  Tensor lse{};  ///< Optional: fp32 [batch, heads, q_len], natural log.
  Mask mask{};
  std::optional<float> scale{};  ///< By default 1 / sqrt(head_dim).
  Workspace workspace{};         ///< Optional: of the size that Runtime::query gives.
  int sm_margin = 0;             ///< Multiprocessors to leave free.
  bool refuse_simt = false;      ///< Fail rather than take the slow family.

  attnjit_forward_args to_c() const {
    attnjit_forward_args args{};
    args.size = sizeof args;
    args.q = q.to_c();
    args.k = k.to_c();
    args.v = v.to_c();
    args.out = out.to_c();
    args.lse = lse.to_c();
    args.workspace = workspace.data;
    args.workspace_bytes = workspace.bytes;
    args.has_scale = scale ? 1 : 0;
    args.scale = scale.value_or(0);
    args.causal = mask.is_causal() ? 1 : 0;
    args.mask_alignment = static_cast<std::int32_t>(mask.alignment());
    args.sm_margin = sm_margin;
    args.refuse_simt = refuse_simt ? 1 : 0;
    return args;
  }
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace attnjit::inline v1
