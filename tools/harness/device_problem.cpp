#include "harness/device_problem.hpp"

#include <algorithm>
#include <numeric>

#include "harness/outline.hpp"
#include "options/generated/returned.hpp"

namespace attnjit::harness {
namespace {

constexpr int trailing_rows = 3;  // After the last sequence of a ragged tensor.

std::vector<int> lengths_or_all(const std::vector<int>& lengths, const Array& array) {
  return lengths.empty() ? std::vector(array.shape[0], static_cast<int>(array.shape[1])) : lengths;
}

std::vector<int> running_starts(const std::vector<int>& lengths, int slack) {
  std::vector<int> starts{0};
  for (const int length : lengths) starts.push_back(starts.back() + length + slack);
  return starts;
}

/// The used rows of each sequence, at `starts` in a batch of one, or where they are.
Array used_rows(const Array& array, const std::vector<int>& lengths, const std::vector<int>& starts,
                float filler) {
  const Shape& shape = array.shape;
  Array result = Array::filled(
      array.dtype,
      starts.empty() ? shape : Shape{1, starts.back() + trailing_rows, shape[2], shape[3]}, filler);
  for (int batch = 0; batch < shape[0]; ++batch) {
    const std::int64_t first = starts.empty() ? batch * shape[1] : starts[batch];
    std::copy_n(array.row(batch, 0, 0), lengths[batch] * shape[2] * shape[3],
                result.values.begin() + first * shape[2] * shape[3]);
  }
  return result;
}

Array columns_of(const Array& array, std::int64_t begin, std::int64_t end) {
  const Shape& shape = array.shape;
  Array part{array.dtype, {shape[0], shape[1], shape[2], end - begin}, {}};
  for (auto row = array.values.begin(); row != array.values.end(); row += shape[3])
    part.values.insert(part.values.end(), row + begin, row + end);
  return part;
}

/// Multiplies 8-bit rows by their descale. A float has the digits to be quantised back exactly.
Array at_true_size(Array rows, const std::optional<Array>& descale, DType dtype) {
  const Shape& shape = rows.shape;
  rows.dtype = dtype;
  for (std::int64_t i = 0; i < std::ssize(rows.values); ++i) {
    const std::int64_t row = i / shape[3];
    const RowIndex at{row / shape[2] / shape[1], 0, row % shape[2]};
    rows.values[i] = round_to(dtype, double{rows.values[i]} * descale_at(descale, at, shape[2]));
  }
  return rows;
}

/// Sequence b goes to place b + shift, after its padding.
Array placed_in_cache(const Array& array, const std::vector<int>& pads, int shift, float filler) {
  Shape shape = array.shape;
  shape[0] += shift;
  if (!pads.empty()) shape[1] += std::ranges::max(pads);
  Array cache = Array::filled(array.dtype, shape, filler);
  for (int batch = 0; batch < array.shape[0]; ++batch)
    std::copy(array.row(batch, 0, 0), array.row(batch + 1, 0, 0),
              cache.row(batch + shift, pads.empty() ? 0 : pads[batch], 0));
  return cache;
}

}  // namespace

DeviceProblem::DeviceProblem(const Problem& problem, const Storage& storage)
    : args(problem.options),
      sizes_(problem.sizes()),
      format_(problem.format),
      q_lens_(lengths_or_all(problem.q_lens, problem.q)) {
  add_queries(problem, storage);
  args.lengths.max_q = static_cast<int>(sizes_.q_len);
  args.lengths.max_k = static_cast<int>(sizes_.kv_len);
  if (problem.lists) {
    add_lists(problem, *problem.lists, storage);
  } else if (problem.append.count > 0) {
    add_keys(hand_over_new_keys(problem, storage), storage);
  } else {
    add_keys(problem, storage);
  }
  if (!problem.offsets.empty()) args.mask.offsets = add(problem.offsets);
  if (!problem.prefixes.empty()) args.mask.prefixes = add(problem.prefixes);
  if (problem.bias) args.bias = add(*problem.bias, storage.bias);
  if (problem.slopes) args.alibi.slopes = add(*problem.slopes);
  if (problem.sinks) args.sinks = add(*problem.sinks);
  if (args.dropout.rate > 0) {
    const Array seed = Array::filled(DType::int64, {1}, static_cast<float>(problem.dropout_seed));
    args.dropout.seed = add(seed);
  }
  add_descales(problem.descales);
  add_masks(problem, storage);
  add_mods(problem.mods);
  for (const auto& [name, member] : returned_vectors) {
    Tensor& tensor = args.*member;
    if (!is_given(tensor)) continue;
    tensor = arrays_.emplace_back(tensor.dtype(), Shape{tensor.shape()[0]}).tensor();
    returned_.emplace(name, tensor);
  }
}

Tensor DeviceProblem::add(const Array& array, const Placement& placement) {
  return arrays_.emplace_back(array, placement).tensor();
}

Tensor DeviceProblem::add(const std::vector<int>& values) { return add(Array::integers(values)); }

Tensor DeviceProblem::add_query_rows(const Array& array, const Placement& placement, float filler) {
  if (q_starts_.empty()) return add(array, placement);
  Array four_axes = array;
  four_axes.shape.resize(4, 1);
  Array rows = used_rows(four_axes, q_lens_, q_starts_, filler);
  rows.shape.resize(array.shape.size());
  return without_batch_axis(add(rows, placement));
}

void DeviceProblem::add_descales(const HostDescales& descales) {
  const auto add_one = [&](std::optional<Array> descale, int block, float& value) {
    if (!descale) return Tensor();
    if (descales.as_numbers && block == 0 && descale->values.size() == 1 &&
        descale->values[0] > 0) {
      value = descale->values[0];
      return Tensor();
    }
    Shape& shape = descale->shape;
    if (block == 0) shape = shape[0] == 1 ? Shape{shape[1]} : Shape{shape[0], shape[1]};
    return add(*descale, {.padding = 1});
  };
  Descales& given = args.descales = {.q_block = descales.q_block, .k_block = descales.k_block};
  given.q = add_one(descales.q, descales.q_block, given.q_value);
  given.k = add_one(descales.k, descales.k_block, given.k_value);
  given.v = add_one(descales.v, 0, given.v_value);
  given.out = add_one(descales.out, 0, given.out_value);
}

/// Returns the problem with other numbers where the new keys go.
Problem DeviceProblem::hand_over_new_keys(Problem problem, const Storage& storage) {
  const auto take = [&](Array& cache, const std::optional<Array>& descale,
                        const Placement& placement) {
    Shape shape = cache.shape;
    shape[1] = problem.append.count;
    Array rows = Array::normal(cache.dtype, shape, 1);
    for (int batch = 0; batch < shape[0]; ++batch) {
      const std::int64_t count = problem.appended(batch);
      std::swap_ranges(rows.row(batch, 0, 0), rows.row(batch, count, 0),
                       cache.row(batch, problem.sequence(batch).kv_len - count, 0));
    }
    // The call divides all new rows that are floats by the descale.
    const bool quantised_by_call = is_float(problem.q.dtype) && problem.descales.k_block == 0;
    const DType dtype = quantised_by_call ? problem.q.dtype : cache.dtype;
    return add_query_rows(is_float(dtype) ? at_true_size(rows, descale, dtype) : rows, placement);
  };
  args.append.k = take(problem.k, problem.descales.k, storage.q);
  if (!storage.values_in_keys) args.append.v = take(problem.v, problem.descales.v, storage.out);
  if (problem.append.cos && problem.append.sin)
    args.append.rotary = {add(*problem.append.cos), add(*problem.append.sin),
                          problem.append.interleaved};
  return problem;
}

void DeviceProblem::add_cache(const Array& k, const Array& v, const Storage& storage) {
  if (format_.kind != KvFormat::plain) {
    add_scaled_cache(k, v, storage);
    return;
  }
  args.k = add(k, storage.k);
  args.v = storage.values_in_keys ? Tensor(args.k.data(), v.dtype, v.shape, args.k.strides())
                                  : add(v, storage.v);
}

void DeviceProblem::add_queries(const Problem& problem, const Storage& storage) {
  if (storage.ragged_q) q_starts_ = running_starts(q_lens_, storage.slack);
  Array q = used_rows(problem.q, q_lens_, q_starts_, storage.filler);
  if (storage.q_rope_dim > 0) {
    const std::int64_t others = sizes_.head_dim - storage.q_rope_dim;
    args.q_rope = add(columns_of(q, others, sizes_.head_dim), storage.out);
    if (storage.ragged_q) args.q_rope = without_batch_axis(args.q_rope);
    q = columns_of(q, 0, others);
  }
  args.q = add(q, storage.q);
  Sizes stored = sizes_;
  stored.batch = args.q.shape()[0];
  stored.q_len = args.q.shape()[1];
  args.out =
      arrays_.emplace_back(problem.out_dtype.value_or(problem.q.dtype), stored.out(), storage.out)
          .tensor();
  args.lse = arrays_.emplace_back(DType::fp32, stored.lse(), storage.lse).tensor();
  if (storage.ragged_q) {
    for (Tensor* tensor : {&args.q, &args.out, &args.lse}) *tensor = without_batch_axis(*tensor);
    args.lengths.cu_seqlens_q = add(q_starts_);
  }
  if (storage.ragged_q ? storage.slack > 0 : !problem.q_lens.empty())
    args.lengths.seqused_q = add(q_lens_);
}

void DeviceProblem::add_keys(const Problem& problem, const Storage& storage) {
  left_pads_ = problem.left_pads;
  const std::vector<int>& lengths = kv_lens_ = lengths_or_all(problem.kv_lens, problem.k);
  const std::vector<int>& starts = kv_starts_ =
      storage.ragged_kv ? running_starts(lengths, storage.slack) : std::vector<int>();
  if (storage.ragged_kv) args.lengths.cu_seqlens_k = add(starts);
  if (storage.ragged_kv
          ? storage.slack > 0
          : !problem.kv_lens.empty() || storage.page_size > 0 || !problem.left_pads.empty()) {
    std::vector<int> used = lengths;
    std::ranges::transform(problem.left_pads, lengths, used.begin(), std::plus());
    args.lengths.seqused_k = add(used);
  }
  if (storage.page_size > 0) {
    add_pages(problem, storage);
    return;
  }
  const int shift = storage.indexed_cache ? 1 : 0;
  const auto stored = [&](const Array& array) {
    return placed_in_cache(used_rows(array, lengths, starts, storage.filler), problem.left_pads,
                           shift, storage.filler);
  };
  add_cache(stored(problem.k), stored(problem.v), storage);
  if (!problem.left_pads.empty()) args.lengths.cache_leftpad = add(problem.left_pads);
  if (storage.indexed_cache) {
    std::vector<int> places(lengths.size());
    std::iota(places.begin(), places.end(), shift);
    args.lengths.cache_batch_idx = add(places);
  }
  if (storage.ragged_kv) drop_batch_of_cache();
}

void DeviceProblem::drop_batch_of_cache() {
  for (Tensor* tensor : {&args.k, &args.v, &args.scales.k, &args.scales.v}) {
    if (is_given(*tensor)) *tensor = without_batch_axis(*tensor);
  }
}

const DeviceArray& DeviceProblem::array(const Tensor& tensor) const {
  return *std::ranges::find(arrays_, tensor.data(),
                            [](const DeviceArray& array) { return array.tensor().data(); });
}

void DeviceProblem::poison_outputs() const {
  array(args.out).poison();
  array(args.lse).poison();
  for (const auto& [name, tensor] : returned_) array(tensor).poison();
}

Answer DeviceProblem::answer() const {
  Answer stored{array(args.out).download(), array(args.lse).download()};
  for (const auto& [name, tensor] : returned_) stored.returned[name] = array(tensor).download();
  if (q_starts_.empty()) return stored;

  // Swapping the used rows for cleared ones leaves nothing but cleared rows.
  Answer answer{Array::filled(stored.out.dtype, sizes_.out(), 0),
                Array::filled(DType::fp32, sizes_.lse(), -HUGE_VALF), stored.returned};
  for (int batch = 0; batch < sizes_.batch; ++batch) {
    std::swap_ranges(answer.out.row(batch, 0, 0), answer.out.row(batch, q_lens_[batch], 0),
                     stored.out.row(0, q_starts_[batch], 0));
    for (int head = 0; head < sizes_.heads; ++head) {
      const auto first = answer.lse.values.begin() + (batch * sizes_.heads + head) * sizes_.q_len;
      std::swap_ranges(first, first + q_lens_[batch],
                       stored.lse.values.begin() + head * stored.lse.shape[2] + q_starts_[batch]);
    }
  }
  if (std::ranges::count(stored.out.values, 0) != std::ssize(stored.out.values) ||
      std::ranges::count(stored.lse.values, -HUGE_VALF) != std::ssize(stored.lse.values)) {
    fail(ErrorCode::internal_error, "a padding row of a ragged batch", "not cleared",
         "report this as a bug");
  }
  return answer;
}

}  // namespace attnjit::harness
