#include "harness/outline.hpp"

namespace attnjit::harness {
namespace {

Shape shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

std::optional<Array> normal_like(const Tensor& tensor, std::uint32_t seed) {
  if (!is_given(tensor)) return std::nullopt;
  return Array::normal(tensor.dtype(), shape_of(tensor), seed);
}

ShapedMasks random_masks(const Mask& mask, const Sizes& sizes, std::uint32_t seed) {
  ShapedMasks shaped{.cell_queries = mask.blocks.queries, .cell_keys = mask.blocks.keys};
  if (is_given(mask.tree.words)) shaped.tree = Array::coins({1, 1, sizes.q_len, sizes.q_len}, seed);
  if (is_given(mask.bits.bytes))
    shaped.bits = Array::coins({1, 1, sizes.q_len, sizes.kv_len}, seed + 1);
  if (is_given(mask.booleans)) shaped.booleans = Array::coins(shape_of(mask.booleans), seed + 2);
  if (is_given(mask.packed))
    shaped.packed = Array::coins({1, 1, sizes.q_len, sizes.kv_len}, seed + 4);
  if (is_given(mask.blocks.cells))
    shaped.cells = Array::coins(shape_of(mask.blocks.cells), seed + 3);
  return shaped;
}

/// Each block gets the descale that fits the whole tensor.
void repeat_for_blocks(const Descales& outline, HostDescales& descales) {
  const auto repeat = [](std::optional<Array>& descale, const Tensor& blocks) {
    descale = Array::filled(DType::fp32, shape_of(blocks), descale.value().values[0]);
  };
  descales.q_block = outline.q_block;
  descales.k_block = outline.k_block;
  if (outline.q_block > 0) repeat(descales.q, outline.q);
  if (outline.k_block > 0) repeat(descales.k, outline.k);
}

HostAppend random_append(const NewKeys& outline, std::uint32_t seed) {
  if (!is_given(outline.k)) return {};
  HostAppend append{.count = static_cast<int>(outline.k.shape()[1]),
                    .interleaved = outline.rotary.interleaved};
  if (const Tensor& cos = outline.rotary.cos; is_given(cos))
    append.draw_tables(cos.dtype(), cos.shape()[0], cos.shape()[1], seed);
  return append;
}

}  // namespace

void fill_outline(ForwardArgs outline, std::uint32_t seed, Problem& problem) {
  problem.bias = normal_like(outline.bias, seed);
  problem.sinks = normal_like(outline.sinks, seed);
  problem.shaped = random_masks(outline.mask, problem.sizes(), seed);
  repeat_for_blocks(outline.descales, problem.descales);
  problem.append = random_append(outline.append, seed);
  problem.mods.score = outline.mods.score;
  problem.mods.mask = outline.mods.mask;
  problem.dropout_seed = static_cast<int>(seed % (1 << 24));
  // A DeviceProblem puts a real tensor in the place of each outline, except in these parts, whose
  // tensors depend on how it stores the sequences.
  outline.lengths = {};
  outline.pages = {};
  outline.mask.bits = {};
  outline.mods = {};
  problem.options = std::move(outline);
}

}  // namespace attnjit::harness
