// Turns the flags into a call's arguments, with no memory behind its tensors. This is the CLI's one
// description of a call: `explain` resolves it, and `run` fills it with data.
#include <fmt/ranges.h>

#include "cli/mod_inputs.hpp"
#include "cli/options.hpp"
#include "spec/quantize.hpp"

namespace attnjit::cli {
namespace {

using harness::Sizes;

constexpr auto alignment_names = make_names<Alignment>({{"bottom-right", Alignment::bottom_right},
                                                        {"top-left", Alignment::top_left},
                                                        {"bottom_right", Alignment::bottom_right},
                                                        {"top_left", Alignment::top_left}});

Tensor outline(DType dtype, const harness::Shape& shape) { return {nullptr, dtype, shape}; }

std::int64_t blocks_in(std::int64_t length, std::int64_t block) {
  return (length + block - 1) / block;
}

/// Only the dtypes of the result are set.
Spec dtypes_of(const CallOptions& call, DType fallback) {
  Spec spec{.dtype = call.dtype ? dtype_names.parse("--dtype", *call.dtype) : fallback,
            .kv_format = call.kv_format()};
  if (call.kv_dtype) spec.set_k_dtype(dtype_names.parse("--kv-dtype", *call.kv_dtype));
  if (call.v_dtype) spec.set_v_dtype(dtype_names.parse("--v-dtype", *call.v_dtype));
  if (call.out_dtype) spec.set_out_dtype(dtype_names.parse("--out-dtype", *call.out_dtype));
  if (const std::string& name = call.plain.forward.quantize; !name.empty())
    spec.quantize = checked_quantize("--quantize", name);
  spec.block_descales = !call.descale_blocks.empty();
  check_dtypes(spec, {"--kv-dtype", "--v-dtype", "--out-dtype", "--bias", "--descale-blocks"});
  if (call.v_in_k && spec.unusual_v)
    refuse("--v-dtype", "given", "leave it out, for V to lie in K");
  return spec;
}

void add_interval_mask(const CallOptions& call, ForwardArgs& args) {
  Mask& mask = args.mask;
  const MaskKind kind = mask_names.parse("--mask", call.mask_name);
  if (kind > MaskKind::causal) {
    refuse("--mask", call.mask_name,
           "use none or causal, and add --window, --chunk, --prefix or --sink-tokens");
  }
  mask.is_causal = kind == MaskKind::causal;
  if (!call.window.empty()) {
    mask.window_left = call.window[0];
    mask.window_right = call.window[1];
  }
  if (call.ranges.size() % 2 != 0)
    refuse("--bidirectional-ranges", fmt::format("{} numbers", call.ranges.size()),
           "pass two for each range");
  if (!call.ranges.empty())
    mask.bidirectional_ranges = outline(DType::int32, {1, std::ssize(call.ranges) / 2, 2});
  mask.alignment = alignment_names.parse("--align", call.alignment);
  const bool has_positions =
      mask.is_causal || !call.window.empty() || mask.chunk > 0 || call.alibi || call.has_mods();
  if (mask.alignment != Alignment::bottom_right && !has_positions)
    refuse("--align", call.alignment, "add --mask causal, which it aligns");
}

void check_lengths(std::string_view flag, const std::vector<int>& lengths, std::int64_t batch,
                   int least, std::int64_t most) {
  const auto fits = [&](int length) { return length >= least && length <= most; };
  if (lengths.empty() || (std::ssize(lengths) == batch && std::ranges::all_of(lengths, fits)))
    return;
  refuse(flag, fmt::format("{}", fmt::join(lengths, " ")),
         fmt::format("pass {} lengths, each from {} to {}", batch, least, most));
}

/// A ragged batch is described as a padded one with lengths, which takes the same kernels.
void add_layout(const CallOptions& call, const Sizes& size, ForwardArgs& args) {
  const harness::Storage stored = call.storage();
  check_lengths("--q-lens", call.q_lens, size.batch, 0, size.q_len);
  check_lengths("--kv-lens", call.kv_lens, size.batch, call.append, size.kv_len);
  if (call.append > 0 && call.append != size.q_len && (stored.ragged_q || !call.q_lens.empty())) {
    refuse("--append", call.append,
           "make it --q-len, since each query of such a batch brings one key");
  }
  if (stored.ragged_kv || !call.q_lens.empty() || !call.kv_lens.empty())
    args.lengths.seqused_k = outline(DType::int32, {size.batch});
  if (stored.page_size > 0) {
    Sizes pool = size;
    pool.kv_len = stored.page_size;
    args.k = outline(args.k.dtype(), pool.k());
    args.v = outline(args.v.dtype(), pool.v());
    args.pages.table = outline(DType::int32, {size.batch, blocks_in(size.kv_len, pool.kv_len)});
    args.lengths.max_k = static_cast<int>(size.kv_len);
  }
  if (stored.values_in_keys && size.v_head_dim > size.head_dim)
    refuse("--v-head-dim", size.v_head_dim, "keep it within --head-dim, for V to lie in K");
  // Null pointers alone would not tell V from K.
  alignas(16) static constexpr char elsewhere = 0;
  args.v = stored.values_in_keys ? Tensor(nullptr, args.v.dtype(), args.v.shape(), args.k.strides())
                                 : Tensor(&elsewhere, args.v.dtype(), args.v.shape());
}

/// Makes K and V the bytes of a cache that has scales, and adds those.
void add_scales(const CallOptions& call, Spec spec, const Sizes& size, ForwardArgs& args) {
  if (!spec.has_scaled_rows()) return;
  spec.head_dim = static_cast<int>(size.head_dim);
  spec.v_head_dim = static_cast<int>(size.v_head_dim);
  check_kv_format(spec, {"--kv-format", "--head-dim", "--v-head-dim"});
  const device::RowFormat format = spec.row_format();
  const auto resized = [&](const Tensor& rows, int columns, const Tensor* strided_as = nullptr) {
    harness::Shape shape(rows.shape().begin(), rows.shape().end());
    shape.back() = columns;
    return Tensor(rows.data(), rows.dtype(), shape,
                  strided_as != nullptr ? strided_as->strides() : Tensor::Extents());
  };
  const auto scales = [&](const Tensor& rows, int columns, const Tensor* strided_as = nullptr) {
    if (format.group == 0) return Tensor(rows.data(), DType::fp32, rows.shape().first(3));
    return resized(rows, format.scale_bytes(columns), strided_as);
  };
  const bool shared = call.storage().values_in_keys;
  args.k = resized(args.k, format.is_mla() ? format.record_bytes : spec.k_row_bytes());
  args.v = resized(args.v, format.is_mla() ? mla_value_dim : spec.v_row_bytes(),
                   shared ? &args.k : nullptr);
  if (format.is_mla()) return;
  args.scales.k = scales(args.k, spec.head_dim);
  args.scales.v = scales(args.v, spec.v_head_dim, shared ? &args.scales.k : nullptr);
}

void split_queries(const CallOptions& call, Sizes size, ForwardArgs& args) {
  if (call.q_rope_dim == 0) return;
  if (call.q_rope_dim >= size.head_dim)
    refuse("--q-rope-dim", call.q_rope_dim, "keep it below --head-dim, which counts its columns");
  size.head_dim -= call.q_rope_dim;
  args.q = outline(args.q.dtype(), size.q());
  size.head_dim = call.q_rope_dim;
  args.q_rope = outline(args.q.dtype(), size.q());
}

void add_descales(const CallOptions& call, const Sizes& size, ForwardArgs& args) {
  const auto descale = [&](const Tensor& scaled, std::int64_t rows = 0, int block = 0) {
    if (!is_quantised(scaled.dtype()) && !call.float_descales) return Tensor();
    if (block == 0) return outline(DType::fp32, {1});
    return outline(DType::fp32, {1, 1, std::max<std::int64_t>(blocks_in(rows, block), 1)});
  };
  Descales& descales = args.descales;
  if (!call.descale_blocks.empty()) {
    if (is_quantised(args.q.dtype())) descales.q_block = call.descale_blocks[0];
    descales.k_block = call.descale_blocks[1];
  }
  descales.q = descale(args.q, size.q_len, descales.q_block);
  descales.k = descale(args.k, size.kv_len, descales.k_block);
  descales.v = descale(args.v);
  descales.out = descale(args.out);
}

void add_shaped_masks(const CallOptions& call, const Sizes& size, ForwardArgs& args) {
  Mask& mask = args.mask;
  if (call.tree_mask)
    mask.tree.words = outline(DType::int32, {1, size.q_len, blocks_in(size.q_len, 32)});
  if (call.bit_mask) {
    mask.bits.bytes = outline(DType::uint8, {blocks_in(size.q_len * size.kv_len, 8) * size.batch});
    if (harness::is_given(args.lengths.seqused_k) || harness::is_given(args.pages.table))
      mask.bits.starts = outline(DType::int32, {size.batch + 1});
  }
  if (call.packed_mask)
    mask.packed = outline(DType::int32, {1, 1, size.q_len, blocks_in(size.kv_len, 32)});
  if (call.bool_mask) mask.booleans = outline(DType::boolean, {1, 1, size.q_len, size.kv_len});
  if (!call.block_mask.empty()) {
    BlockMask& blocks = mask.blocks = {.queries = call.block_mask[0], .keys = call.block_mask[1]};
    blocks.cells = outline(DType::boolean, {1, 1, blocks_in(size.q_len, blocks.queries),
                                            blocks_in(size.kv_len, blocks.keys)});
  }
}

void add_new_keys(const CallOptions& call, const Sizes& size, ForwardArgs& args) {
  if (call.append > size.kv_len)
    refuse("--append", call.append, "pass no more than --kv-len, which counts the new keys");
  if (call.rotary_dim % 2 != 0) refuse("--rotary-dim", call.rotary_dim, "pass an even number");
  if (call.append == 0) return;
  // New rows are floats where the call can quantise them.
  const bool quantises = is_float(args.q.dtype()) && args.descales.k_block == 0;
  Sizes added = size;
  added.kv_len = call.append;
  args.append.k = outline((quantises ? args.q : args.k).dtype(), added.k());
  if (!call.storage().values_in_keys)
    args.append.v = outline((quantises ? args.q : args.v).dtype(), added.v());
  if (call.rotary_dim == 0) return;
  Rotary& rotary = args.append.rotary;
  rotary.cos = rotary.sin = outline(DType::fp32, {size.kv_len + size.q_len, call.rotary_dim / 2});
}

}  // namespace

ForwardArgs CallOptions::shapes(DType fallback, const Sizes& size) const {
  const Spec types = dtypes_of(*this, fallback);
  if (size.kv_heads < 1 || size.heads % size.kv_heads != 0) {
    refuse("--kv-heads", size.kv_heads,
           fmt::format("use a number that divides the {} of --heads", size.heads));
  }
  ForwardArgs args = plain.outline(size);
  args.q = outline(types.dtype, size.q());
  args.k = outline(types.k_dtype(), size.k());
  args.v = outline(types.v_dtype(), size.v());
  args.out = outline(types.out_dtype(), size.out());
  if (alibi) args.alibi.heads = static_cast<int>(size.heads);
  if (bias) args.bias = outline(types.float_dtype(), {1, 1, size.q_len, size.kv_len});
  if (args.dropout.rate != 0) args.dropout.seed = outline(DType::int64, {1});
  split_queries(*this, size, args);
  add_interval_mask(*this, args);
  add_layout(*this, size, args);
  add_scales(*this, types, size, args);
  add_descales(*this, size, args);
  add_shaped_masks(*this, size, args);
  mod_values_ = read_mod_inputs(mod_inputs);
  for (const auto& [name, array] : mod_values_) {
    args.mods.inputs.push_back({name.c_str(), outline(array.dtype, array.shape).to_c(),
                                array.shape.empty() ? array.values[0] : 0});
  }
  add_new_keys(*this, size, args);
  lists.add_to(args, size, storage());
  return args;
}

}  // namespace attnjit::cli
