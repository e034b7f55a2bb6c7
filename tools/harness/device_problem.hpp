// A problem's tensors on the GPU, in any of the layouts that attnjit takes.
#pragma once

#include <cmath>
#include <deque>

#include <attnjit/backward_args.hpp>

#include "harness/device_array.hpp"
#include "harness/gradients.hpp"

namespace attnjit::harness {

struct Storage {
  Placement q, k, v, out, lse, bias;
  bool ragged_q = false;
  bool ragged_kv = false;   ///< With pages, this gives the lengths as cu_seqlens_k.
  int slack = 0;            ///< Unused rows after each ragged sequence.
  int page_size = 0;        ///< Pages are shuffled. Equal ones are shared, and unseen ones freed.
  int extra_page_size = 0;  ///< Of the second cache of key lists. With 0 a cache is flat rows.
  bool compressed_table = false;
  bool values_in_keys = false;  ///< V is a view of K. The problem must share its values.
  bool indexed_cache = false;   ///< Sequences of a dense cache are found by cache_batch_idx.
  int q_rope_dim = 0;  ///< These last columns of Q go in `q_rope`, which lies as the output does.
  float filler = NAN;  ///< What unused rows hold.
  // Of the placements, a cache with scales takes only the order of K's leading axes.
  bool scales_follow_rows = false;  ///< Token scales and NVFP4's share a buffer with their rows.
  bool mla_scales_apart = false;    ///< MLA's have a tensor of their own, where they may.
};

inline Tensor without_batch_axis(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape().subspan(1), tensor.strides().subspan(1)};
}

class DeviceProblem {
 public:
  explicit DeviceProblem(const Problem& problem, const Storage& storage = {});

  // `args` points into it.
  DeviceProblem(const DeviceProblem&) = delete;
  DeviceProblem(DeviceProblem&&) noexcept = default;

  ForwardArgs args;
  BackwardArgs backward;  ///< It has no tensors until add_gradients().

  void poison_outputs() const;

  /// The outputs, padded as the problem is. Throws if a padding row was not cleared.
  Answer answer() const;

  // In device_gradients.cpp. Each gradient lies as its tensor does, and starts as NaN.
  void add_gradients(const Problem& problem, const Upstream& upstream, const Storage& storage = {});
  void poison_gradients() const;

  /// The gradients, padded as the problem is. Throws if a padding row was not cleared.
  Gradients gradients() const;

  /// The array behind one of the tensors of `args`.
  const DeviceArray& array(const Tensor& tensor) const;

 private:
  Tensor add(const Array& array, const Placement& placement = {});
  Tensor add(const std::vector<int>& values);
  void add_queries(const Problem& problem, const Storage& storage);
  void add_keys(const Problem& problem, const Storage& storage);
  void add_descales(const HostDescales& descales);

  void add_cache(const Array& k, const Array& v, const Storage& storage);
  void drop_batch_of_cache();
  Problem hand_over_new_keys(Problem problem, const Storage& storage);

  /// Uploads an array of [batch, row, ...], as ragged as Q is.
  Tensor add_query_rows(const Array& array, const Placement& placement = {}, float filler = 0);

  // In device_gradients.cpp.
  Tensor add_like_lse(const Array& array, float filler);

  // In device_pages.cpp.
  void add_pages(const Problem& problem, const Storage& storage);

  // In device_scales.cpp.
  struct ScaledCache {
    Tensor rows, scales;
  };
  ScaledCache add_scaled(const Array& floats, const Storage& storage);
  void add_scaled_cache(const Array& k, const Array& v, const Storage& storage);

  // In device_lists.cpp.
  void add_lists(const Problem& problem, const HostLists& lists, const Storage& storage);

  // In device_masks.cpp.
  void add_tree(const ShapedMasks& shaped, const Array& tree);
  void add_packed(const Array& seen);
  void add_bits(const Problem& problem, const Array& bits, bool with_starts);
  void add_masks(const Problem& problem, const Storage& storage);
  void add_mods(const HostMods& mods);

  std::deque<DeviceArray> arrays_;
  std::deque<std::string> input_names_;
  std::map<std::string, Tensor> returned_;  ///< The optional outputs that the problem asks for.
  Sizes sizes_;
  HostFormat format_;
  std::vector<int> q_lens_;
  std::vector<int> q_starts_;  ///< Empty unless Q is ragged.
  std::vector<int> kv_lens_;
  std::vector<int> kv_starts_;  ///< Empty unless K and V are ragged.
  std::vector<int> left_pads_;
};

}  // namespace attnjit::harness
