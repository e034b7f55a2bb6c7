// A problem's tensors on the GPU, in any of the layouts that attnjit takes.
#pragma once

#include <cmath>
#include <deque>

#include "harness/device_array.hpp"
#include "harness/reference.hpp"

namespace attnjit::harness {

struct Storage {
  Placement q, k, v, out, lse, bias;
  bool ragged_q = false;
  bool ragged_kv = false;  ///< With pages, this gives the lengths as cu_seqlens_k.
  int slack = 0;           ///< Unused rows after each ragged sequence.
  int page_size = 0;       ///< Pages are shuffled. Equal ones are shared, and unseen ones freed.
  bool compressed_table = false;
  float filler = NAN;  ///< What unused rows hold.
};

class DeviceProblem {
 public:
  explicit DeviceProblem(const Problem& problem, const Storage& storage = {});

  ForwardArgs args;

  void poison_outputs() const;

  /// In the problem's own form. Throws if a padding row was not cleared.
  Answer answer() const;

  /// The array behind one of the tensors of `args`.
  const DeviceArray& array(const Tensor& tensor) const;

 private:
  Tensor add(const Array& array, const Placement& placement = {});
  Tensor add(const std::vector<int>& values);
  void add_queries(const Problem& problem, const Storage& storage);
  void add_keys(const Problem& problem, const Storage& storage);
  void add_pages(const Problem& problem, const Storage& storage);

  std::deque<DeviceArray> arrays_;
  Sizes sizes_;
  std::vector<int> q_lens_;
  std::vector<int> q_starts_;  ///< Empty unless Q is ragged.
};

}  // namespace attnjit::harness
