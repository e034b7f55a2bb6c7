// Packs a problem's shaped masks and mods as a call takes them.
#include "harness/device_problem.hpp"
#include "spec/call.hpp"

namespace attnjit::harness {
namespace {

void set_bit(float* bytes, std::int64_t bit, float value) {
  bytes[bit / 8] += value * static_cast<float>(1 << bit % 8);
}

}  // namespace

void DeviceProblem::add_tree(const ShapedMasks& shaped, const Array& tree) {
  // As bytes, since an Array cannot hold all 32 bits of a word.
  const std::int64_t words = (sizes_.q_len + 31) / 32;
  Array bytes = Array::filled(DType::uint8, {sizes_.batch, sizes_.q_len, 4 * words}, 0);
  for (std::int64_t row = 0; row < sizes_.batch * sizes_.q_len; ++row) {
    for (std::int64_t node = 0; node < sizes_.q_len; ++node)
      set_bit(&bytes.values[row * 4 * words], node,
              tree.broadcast(row / sizes_.q_len, 0, row % sizes_.q_len, node));
  }
  const Tensor stored = add_query_rows(bytes);
  Shape shape(stored.shape().begin(), stored.shape().end());
  shape.back() = words;
  args.mask.tree.words = {stored.data(), DType::int32, shape};
  if (shaped.tree_positions)
    args.mask.tree.positions = add_query_rows(*shaped.tree_positions, {}, -1);
}

void DeviceProblem::add_bits(const Problem& problem, const Array& bits, bool with_starts) {
  Array bytes{DType::uint8, {}, {}};
  std::vector<int> starts{0};
  for (std::int64_t batch = 0; batch < sizes_.batch; ++batch) {
    const SequenceMask sequence = problem.sequence(batch);
    const std::int64_t count = sequence.q_len * sequence.kv_len;
    bytes.values.resize(starts.back() + (count + 7) / 8);
    for (std::int64_t bit = 0; bit < count; ++bit)
      set_bit(&bytes.values[starts.back()], bit,
              bits.broadcast(batch, 0, bit / sequence.kv_len, bit % sequence.kv_len));
    starts.push_back(static_cast<int>(bytes.values.size()));
  }
  bytes.shape = {starts.back()};
  args.mask.bits.bytes = add(bytes);
  if (with_starts) args.mask.bits.starts = add(starts);
}

void DeviceProblem::add_packed(const Array& seen) {
  const std::int64_t words = (sizes_.kv_len + 31) / 32;
  const std::int64_t heads = seen.shape[1];
  const std::int64_t rows = seen.shape[0] * heads * sizes_.q_len;
  Array bytes = Array::filled(DType::uint8, {rows * words * 4}, 0);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t matrix = row / sizes_.q_len;
    for (std::int64_t key = 0; key < sizes_.kv_len; ++key)
      set_bit(&bytes.values[row * 4 * words], key,
              seen.broadcast(matrix / heads, matrix % heads, row % sizes_.q_len, key));
  }
  args.mask.packed = {add(bytes).data(), DType::int32,
                      Shape{seen.shape[0], heads, sizes_.q_len, words}};
}

void DeviceProblem::add_masks(const Problem& problem, const Storage& storage) {
  const ShapedMasks& shaped = problem.shaped;
  if (problem.ranges) args.mask.bidirectional_ranges = add(*problem.ranges, storage.bias);
  if (shaped.tree) add_tree(shaped, *shaped.tree);
  if (shaped.bits)
    add_bits(problem, *shaped.bits, Call::checked(args.to_c()).spec.layout != Layout::dense);
  if (shaped.booleans) args.mask.booleans = add(*shaped.booleans, storage.bias);
  if (shaped.packed) add_packed(*shaped.packed);
  if (shaped.cells)
    args.mask.blocks = {add(*shaped.cells, storage.bias), shaped.cell_queries, shaped.cell_keys};
}

void DeviceProblem::add_mods(const HostMods& mods) {
  args.mods = {mods.score, mods.mask};
  for (const auto& [name, array] : mods.inputs) {
    const char* own_name = input_names_.emplace_back(name).c_str();
    if (array.shape.empty()) {
      args.mods.inputs.push_back(
          {own_name, Tensor(nullptr, array.dtype, {}).to_c(), array.values[0]});
    } else {
      args.mods.inputs.push_back(mod_input(own_name, add(array)));
    }
  }
}

}  // namespace attnjit::harness
