// The tensors of a problem's backward call.
#include <algorithm>

#include "harness/device_problem.hpp"

namespace attnjit::harness {
namespace {

/// Takes each sequence's rows out of a stored gradient. What is left is padding.
Array gathered(Array stored, const Shape& shape, const std::vector<int>& lengths,
               const std::vector<int>& starts, const std::vector<int>& pads) {
  Array own = Array::filled(stored.dtype, shape, 0);
  for (int batch = 0; batch < shape[0]; ++batch) {
    float* first = starts.empty() ? stored.row(batch, pads.empty() ? 0 : pads[batch], 0)
                                  : stored.row(0, starts[batch], 0);
    std::swap_ranges(own.row(batch, 0, 0), own.row(batch, lengths[batch], 0), first);
  }
  if (std::ranges::count(stored.values, 0) != std::ssize(stored.values)) {
    fail(ErrorCode::internal_error, "a padding row of a gradient", "not cleared",
         "report this as a bug");
  }
  return own;
}

/// Sums an array of [batch, heads, queries, keys] over the axes that are 1 in `shape`.
Array summed_to(Tensor::Extents shape, const Array& array) {
  Array sums = Array::filled(array.dtype, {shape.begin(), shape.end()}, 0);
  for (std::int64_t i = 0; i < std::ssize(array.values); ++i) {
    const std::int64_t row = i / array.shape[3];
    const std::int64_t head = row / array.shape[2];
    sums.values[sums.broadcast_index(head / array.shape[1], head % array.shape[1],
                                     row % array.shape[2], i % array.shape[3])] += array.values[i];
  }
  return sums;
}

Tensor memory_of(const attnjit_mod_input& input) { return {input.tensor.data, DType::fp32, {}}; }

}  // namespace

void DeviceProblem::add_gradients(const Problem& problem, const Upstream& upstream,
                                  const Storage& storage) {
  const auto add_like = [&](const Tensor& tensor, const Placement& placement) {
    Shape shape(tensor.shape().begin(), tensor.shape().end());
    const bool ragged = shape.size() == 3;
    if (ragged) shape.insert(shape.begin(), 1);
    const Tensor added = arrays_.emplace_back(tensor.dtype(), shape, placement).tensor();
    return ragged ? without_batch_axis(added) : added;
  };
  Array d_out = upstream.d_out;
  for (int batch = 0; batch < sizes_.batch; ++batch)
    std::fill(d_out.row(batch, q_lens_[batch], 0), d_out.row(batch + 1, 0, 0), storage.filler);
  backward.d_out = add_query_rows(d_out, storage.q, storage.filler);
  backward.d_q = add_like(args.q, storage.out);
  backward.d_k = add_like(args.k, storage.v);
  backward.d_v = add_like(args.v, storage.k);
  backward.score_mod_derivative = problem.mods.derivative;
  if (upstream.d_lse) backward.d_lse = add_like_lse(*upstream.d_lse, storage.filler);
  if (problem.bias) {
    // A deterministic call does not sum over the bias's axes of 1, so gradients() does.
    const Shape every_score{sizes_.batch, sizes_.heads, sizes_.q_len, sizes_.kv_len};
    const Shape& shape = backward.deterministic ? every_score : problem.bias->shape;
    backward.d_bias = arrays_.emplace_back(DType::fp32, shape, storage.bias).tensor();
  }
  if (problem.sinks)
    backward.d_sinks = arrays_.emplace_back(DType::fp32, problem.sinks->shape).tensor();
  for (const std::string& name : problem.mods.learned()) {
    const Shape& shape = problem.mods.inputs.at(name).shape;
    backward.d_mod_inputs.push_back(mod_input(input_names_.emplace_back(name).c_str(),
                                              arrays_.emplace_back(DType::fp32, shape).tensor()));
  }
}

Tensor DeviceProblem::add_like_lse(const Array& array, float filler) {
  if (q_starts_.empty()) return add(array);
  const std::int64_t total = args.lse.shape()[1];
  Array stored = Array::filled(DType::fp32, {sizes_.heads, total}, filler);
  for (std::int64_t batch = 0; batch < sizes_.batch; ++batch) {
    for (std::int64_t head = 0; head < sizes_.heads; ++head) {
      std::copy_n(array.values.begin() + (batch * sizes_.heads + head) * sizes_.q_len,
                  q_lens_[batch], stored.values.begin() + head * total + q_starts_[batch]);
    }
  }
  return add(stored);
}

void DeviceProblem::poison_gradients() const {
  for (const Tensor& tensor :
       {backward.d_q, backward.d_k, backward.d_v, backward.d_bias, backward.d_sinks}) {
    if (tensor.data() != nullptr) array(tensor).poison();
  }
  for (const attnjit_mod_input& gradient : backward.d_mod_inputs)
    array(memory_of(gradient)).poison();
}

Gradients DeviceProblem::gradients() const {
  const auto if_given = [&](const Tensor& tensor) {
    return tensor.data() == nullptr ? std::nullopt : std::optional(array(tensor).download());
  };
  std::optional<Array> d_bias = if_given(backward.d_bias);
  if (d_bias && backward.deterministic) d_bias = summed_to(args.bias.shape(), *d_bias);
  std::map<std::string, Array> d_mod_inputs;
  for (const attnjit_mod_input& gradient : backward.d_mod_inputs)
    d_mod_inputs[gradient.name] = array(memory_of(gradient)).download();
  return {gathered(array(backward.d_q).download(), sizes_.q(), q_lens_, q_starts_, {}),
          gathered(array(backward.d_k).download(), sizes_.k(), kv_lens_, kv_starts_, left_pads_),
          gathered(array(backward.d_v).download(), sizes_.v(), kv_lens_, kv_starts_, left_pads_),
          d_bias,
          if_given(backward.d_sinks),
          gathered(array(args.out).download(), sizes_.out(), q_lens_, q_starts_, {}),
          d_mod_inputs};
}

}  // namespace attnjit::harness
