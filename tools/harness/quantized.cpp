#include "harness/quantized.hpp"

#include <algorithm>
#include <limits>

#include "harness/dot_product.hpp"
#include "harness/outline.hpp"

namespace attnjit::harness {
namespace {

constexpr int int8_block_rows = 128;

/// The rows of one head that a sequence uses.
using Rows = std::vector<std::span<float>>;

Rows rows_of(Array& array, std::int64_t batch, std::int64_t head, std::int64_t length) {
  Rows rows;
  for (std::int64_t row = 0; row < length; ++row)
    rows.emplace_back(array.row(batch, row, head), array.shape[3]);
  return rows;
}

float peak_of(std::span<const std::span<float>> rows) {
  float peak = 0;
  for (const std::span<float> row : rows) {
    for (const float value : row) peak = std::max(peak, std::abs(value));
  }
  return peak;
}

/// Takes the mean of the rows from each, and writes it to `mean`.
void smooth(const Rows& rows, std::span<float> mean) {
  for (std::size_t column = 0; column < mean.size() && !rows.empty(); ++column) {
    double sum = 0;
    for (const std::span<float> row : rows) sum += row[column];
    mean[column] = static_cast<float>(sum / static_cast<double>(rows.size()));
    for (const std::span<float> row : rows) row[column] -= mean[column];
  }
}

/// Turns the rows into codes that reach `peak`, and returns their descale.
float encode(std::span<const std::span<float>> rows, DType dtype, float peak) {
  const float descale = std::max(peak / largest_of(dtype), std::numeric_limits<float>::min());
  for (const std::span<float> row : rows) {
    for (float& value : row) value = round_to(dtype, value * (1 / descale));
  }
  return descale;
}

/// Returns the descales. With `means`, of [batch, 1, heads, columns], the rows are smoothed first.
Array quantise_heads(const Problem& problem, Array& array, DType dtype, Array* means = nullptr) {
  const std::int64_t heads = array.shape[2];
  const bool has_blocks = dtype == DType::int8;
  const std::int64_t blocks = has_blocks ? array.shape[1] / int8_block_rows + 1 : 1;
  Array descales = Array::filled(DType::fp32, {array.shape[0], heads, blocks}, 1);
  for (std::int64_t batch = 0; batch < array.shape[0]; ++batch) {
    const SequenceMask sequence = problem.sequence(batch);
    const std::int64_t length = &array == &problem.q ? sequence.q_len : sequence.kv_len;
    for (std::int64_t head = 0; head < heads; ++head) {
      const Rows rows = rows_of(array, batch, head, length);
      float* descale = &descales.values[(batch * heads + head) * blocks];
      const float bound = peak_of(rows) * (means != nullptr ? 2.F : 1.F);
      if (means != nullptr) smooth(rows, std::span(means->row(batch, 0, head), array.shape[3]));
      if (!has_blocks) *descale = encode(rows, dtype, bound);
      for (std::int64_t first = 0; has_blocks && first < length; first += int8_block_rows) {
        const auto block =
            std::span(rows).subspan(first, std::min<std::int64_t>(int8_block_rows, length - first));
        *descale++ = encode(block, dtype, peak_of(block));
      }
    }
  }
  array.dtype = dtype;
  return descales;
}

bool notices_smoothing(const Problem& problem) {
  const ForwardArgs& options = problem.options;
  return options.softcap != 0 || problem.sinks || !problem.mods.score.empty() ||
         is_given(options.max_scores) || is_given(options.scores) ||
         is_given(options.probabilities);
}

}  // namespace

Verdict judge_quantized(const Problem& given, bool quantises_v, Answer answer,
                        std::int64_t max_rows) {
  const Sizes sizes = given.sizes();
  const DType dtype = dtype_names.parse("quantize", given.options.quantize);
  Problem copies = given;
  copies.out_dtype = given.out_dtype.value_or(given.q.dtype);
  copies.options.fast_softmax = given.options.fast_softmax && quantises_v;
  HostDescales& descales = copies.descales;
  Array means = Array::filled(DType::fp32, {sizes.batch, 1, sizes.kv_heads, sizes.head_dim}, 0);
  descales.q = quantise_heads(copies, copies.q, dtype);
  descales.k = quantise_heads(copies, copies.k, dtype, notices_smoothing(given) ? nullptr : &means);
  if (quantises_v)
    descales.v = quantise_heads(copies, copies.v, is_fp8(dtype) ? dtype : DType::fp8_e4m3);
  if (dtype == DType::int8) descales.q_block = descales.k_block = int8_block_rows;

  // The answer's LSE is that of the keys as they were given.
  for (std::int64_t index = 0; index < std::ssize(answer.lse.values); ++index) {
    const std::int64_t batch = index / sizes.q_len / sizes.heads;
    const std::int64_t head = index / sizes.q_len % sizes.heads;
    const auto product = dot_product<double>(
        given.q.row(batch, index % sizes.q_len, head),
        means.row(batch, 0, head / (sizes.heads / sizes.kv_heads)), sizes.head_dim);
    answer.lse.values[index] -= static_cast<float>(given.effective_scale() * product);
  }
  return judge(copies, answer, max_rows);
}

}  // namespace attnjit::harness
