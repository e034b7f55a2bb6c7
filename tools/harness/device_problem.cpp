#include "harness/device_problem.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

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

Tensor without_batch_axis(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.shape().subspan(1), tensor.strides().subspan(1)};
}

bool is_seen(const SequenceMask& sequence, std::int64_t first_key, std::int64_t keys) {
  for (std::int64_t query = sequence.q_len - 1; query >= 0; --query) {
    for (std::int64_t key = first_key; key < first_key + keys; ++key) {
      if (sequence.sees(query, key)) return true;
    }
  }
  return false;
}

}  // namespace

DeviceProblem::DeviceProblem(const Problem& problem, const Storage& storage)
    : args{.mask = problem.mask,
           .scale = problem.scale,
           .softcap = problem.softcap,
           .alibi = {.heads = problem.alibi_heads, .first_head = problem.alibi_first_head}},
      sizes_(problem.sizes()),
      q_lens_(lengths_or_all(problem.q_lens, problem.q)) {
  add_queries(problem, storage);
  add_keys(problem, storage);
  args.lengths.max_q = static_cast<int>(sizes_.q_len);
  args.lengths.max_k = static_cast<int>(sizes_.kv_len);
  if (!problem.offsets.empty()) args.mask.offsets = add(problem.offsets);
  if (!problem.prefixes.empty()) args.mask.prefixes = add(problem.prefixes);
  if (problem.bias) args.bias = add(*problem.bias, storage.bias);
  if (problem.slopes) args.alibi.slopes = add(*problem.slopes);
  if (problem.sinks) args.sinks = add(*problem.sinks);
}

Tensor DeviceProblem::add(const Array& array, const Placement& placement) {
  return arrays_.emplace_back(array, placement).tensor();
}

Tensor DeviceProblem::add(const std::vector<int>& values) { return add(Array::integers(values)); }

void DeviceProblem::add_queries(const Problem& problem, const Storage& storage) {
  if (storage.ragged_q) q_starts_ = running_starts(q_lens_, storage.slack);
  args.q = add(used_rows(problem.q, q_lens_, q_starts_, storage.filler), storage.q);
  Sizes stored = sizes_;
  stored.batch = args.q.shape()[0];
  stored.q_len = args.q.shape()[1];
  args.out = arrays_.emplace_back(problem.q.dtype, stored.out(), storage.out).tensor();
  args.lse = arrays_.emplace_back(DType::fp32, stored.lse(), storage.lse).tensor();
  if (storage.ragged_q) {
    for (Tensor* tensor : {&args.q, &args.out, &args.lse}) *tensor = without_batch_axis(*tensor);
    args.lengths.cu_seqlens_q = add(q_starts_);
  }
  if (storage.ragged_q ? storage.slack > 0 : !problem.q_lens.empty())
    args.lengths.seqused_q = add(q_lens_);
}

void DeviceProblem::add_keys(const Problem& problem, const Storage& storage) {
  const std::vector<int> lengths = lengths_or_all(problem.kv_lens, problem.k);
  const std::vector<int> starts =
      storage.ragged_kv ? running_starts(lengths, storage.slack) : std::vector<int>();
  if (storage.ragged_kv) args.lengths.cu_seqlens_k = add(starts);
  if (storage.ragged_kv ? storage.slack > 0 : !problem.kv_lens.empty() || storage.page_size > 0)
    args.lengths.seqused_k = add(lengths);
  if (storage.page_size > 0) {
    add_pages(problem, storage);
    return;
  }
  args.k = add(used_rows(problem.k, lengths, starts, storage.filler), storage.k);
  args.v = add(used_rows(problem.v, lengths, starts, storage.filler), storage.v);
  if (storage.ragged_kv) {
    for (Tensor* tensor : {&args.k, &args.v}) *tensor = without_batch_axis(*tensor);
  }
}

void DeviceProblem::add_pages(const Problem& problem, const Storage& storage) {
  const std::int64_t size = storage.page_size;
  const std::int64_t width = (sizes_.kv_len + size - 1) / size;
  std::vector<int> free_pages(sizes_.batch * width + 2);
  std::iota(free_pages.begin(), free_pages.end(), 0);
  std::ranges::shuffle(free_pages, std::mt19937(storage.page_size));
  const Sizes pool{std::ssize(free_pages), 0, size, 0, sizes_.kv_heads, sizes_.head_dim,
                   sizes_.v_head_dim};
  Array k = Array::filled(problem.k.dtype, pool.k(), storage.filler);
  Array v = Array::filled(problem.v.dtype, pool.v(), storage.filler);

  std::map<std::vector<float>, int> page_of_contents;
  const auto store_page = [&](std::int64_t batch, std::int64_t first, std::int64_t keys) {
    const std::span own_k(problem.k.row(batch, first, 0), problem.k.row(batch, first + keys, 0));
    const std::span own_v(problem.v.row(batch, first, 0), problem.v.row(batch, first + keys, 0));
    std::vector<float> contents(own_k.begin(), own_k.end());
    contents.insert(contents.end(), own_v.begin(), own_v.end());
    const int page =
        page_of_contents.emplace(std::move(contents), free_pages[page_of_contents.size()])
            .first->second;
    std::ranges::copy(own_k, k.row(page, 0, 0));
    std::ranges::copy(own_v, v.row(page, 0, 0));
    return page;
  };

  std::vector<int> table;
  std::vector<int> starts{0};
  std::vector<int> last_lengths;
  for (std::int64_t batch = 0; batch < sizes_.batch; ++batch) {
    const SequenceMask sequence = problem.sequence(batch);
    for (std::int64_t first = 0;
         first < (storage.compressed_table ? sequence.kv_len : width * size); first += size) {
      const std::int64_t keys = std::min(size, sequence.kv_len - first);
      table.push_back(is_seen(sequence, first, keys) ? store_page(batch, first, keys) : -1);
    }
    starts.push_back(static_cast<int>(table.size()));
    last_lengths.push_back(static_cast<int>((sequence.kv_len + size - 1) % size + 1));
  }

  args.k = add(k, storage.k);
  args.v = add(v, storage.v);
  Array entries = Array::integers(table);
  if (!storage.compressed_table) entries.shape = {sizes_.batch, width};
  args.pages.table = add(entries, {.padding = 1});
  if (!storage.compressed_table) return;
  args.pages.starts = add(starts);
  if (storage.ragged_kv) return;
  args.pages.last_lengths = add(last_lengths);
  args.lengths.seqused_k = {};
}

const DeviceArray& DeviceProblem::array(const Tensor& tensor) const {
  return *std::ranges::find(arrays_, tensor.data(),
                            [](const DeviceArray& array) { return array.tensor().data(); });
}

void DeviceProblem::poison_outputs() const {
  array(args.out).poison();
  array(args.lse).poison();
}

Answer DeviceProblem::answer() const {
  Answer stored{array(args.out).download(), array(args.lse).download()};
  if (q_starts_.empty()) return stored;

  // Swapping the used rows for cleared ones leaves nothing but cleared rows.
  Answer answer{Array::filled(stored.out.dtype, sizes_.out(), 0),
                Array::filled(DType::fp32, sizes_.lse(), -HUGE_VALF)};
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
