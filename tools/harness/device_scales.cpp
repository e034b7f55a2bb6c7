// Lays a cache that has scales out as the engines do.
#include "harness/device_problem.hpp"

namespace attnjit::harness {
namespace {

/// Puts the bytes of `inserted` into each row of `rows`, before its byte `at`. With `count`, that
/// many rows count as one.
Array joined(const Array& rows, const Array& inserted, std::int64_t at, std::int64_t count = 1) {
  Array all{DType::uint8, rows.shape, {}};
  all.shape[3] += inserted.shape[3];
  auto other = inserted.values.begin();
  for (auto row = rows.values.begin(); row != rows.values.end(); row += count * rows.shape[3]) {
    all.values.insert(all.values.end(), row, row + count * at);
    all.values.insert(all.values.end(), other, other + count * inserted.shape[3]);
    all.values.insert(all.values.end(), row + count * at, row + count * rows.shape[3]);
    other += count * inserted.shape[3];
  }
  return all;
}

/// Some bytes of each row of a tensor of bytes. As fp32 they are one number, with no axis.
Tensor byte_columns(const Tensor& bytes, DType dtype, std::int64_t first, std::int64_t count) {
  Shape shape(bytes.shape().begin(), bytes.shape().end());
  Shape strides(bytes.strides().begin(), bytes.strides().end());
  shape[3] = count;
  if (dtype == DType::fp32) {
    shape.resize(3);
    strides.resize(3);
    for (std::int64_t& stride : strides) stride /= 4;
  }
  return {static_cast<char*>(bytes.data()) + first, dtype, shape, strides};
}

}  // namespace

DeviceProblem::ScaledCache DeviceProblem::add_scaled(const Array& floats, const Storage& storage) {
  const auto [values, data, scales] = ScaledRows::of(floats, format_);
  const KvFormat kind = format_.kind;
  const std::int64_t bytes = data.shape[3];
  const bool by_token = kind == KvFormat::token_scales;
  const bool is_mla = !by_token && kind != KvFormat::nvfp4;
  if (kind == KvFormat::mla_584 && !storage.mla_scales_apart) {
    // Each page is padded to whole rows.
    Array pages = joined(data, scales, bytes, data.shape[1]);
    const Shape shape = pages.shape;
    const std::int64_t page_bytes = shape[1] * shape[2] * shape[3];
    pages.shape = {shape[0], 1, 1, page_bytes};
    const Tensor pool = add(pages, {.padding = bytes - page_bytes % bytes});
    const Shape strides{pool.strides()[0], shape[3], 0, 1};
    return {{pool.data(), DType::uint8, shape, strides}, {}};
  }
  if (kind == KvFormat::mla_656 || (is_mla && !storage.mla_scales_apart))
    return {add(joined(data, scales, 512)), {}};
  const auto views = [&](const Tensor& of_data, const Tensor& of_scales, std::int64_t first) {
    return ScaledCache{
        byte_columns(of_data, by_token ? format_.codes : DType::uint8, 0, bytes),
        byte_columns(of_scales, by_token ? DType::fp32 : DType::uint8, first, scales.shape[3])};
  };
  Placement placement;
  if (storage.k.order[3] == 3) placement.order = storage.k.order;
  if (is_mla || !storage.scales_follow_rows)
    return views(add(data, placement), add(scales, placement), 0);
  placement.padding = -scales.shape[3] & 3;
  const Tensor records = add(joined(data, scales, bytes), placement);
  return views(records, records, bytes);
}

void DeviceProblem::add_scaled_cache(const Array& k, const Array& v, const Storage& storage) {
  const ScaledCache keys = add_scaled(k, storage);
  args.k = keys.rows;
  args.scales = {std::string(kv_format_names.of(format_.kind)), keys.scales};
  if (!storage.values_in_keys) {
    const ScaledCache values = add_scaled(v, storage);
    args.v = values.rows;
    args.scales.v = values.scales;
    return;
  }
  const bool is_fp4 = format_.kind == KvFormat::nvfp4;
  args.v = byte_columns(args.k, args.k.dtype(), 0, v.shape[3] / (is_fp4 ? 2 : 1));
  if (format_.kind == KvFormat::token_scales) args.scales.v = keys.scales;
  if (is_fp4) args.scales.v = byte_columns(keys.scales, DType::uint8, 0, v.shape[3] / 16);
}

}  // namespace attnjit::harness
