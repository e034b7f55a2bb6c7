#include "spec/scaled_rows.hpp"

#include "spec/checks.hpp"

namespace attnjit {
namespace {

using device::RowFormat;

std::string for_format(KvFormat format) {
  return fmt::format("for the kv_format {}", kv_format_names.of(format));
}

void require_aligned_rows(const View& view, int alignment, KvFormat format) {
  if (view.empty()) return;
  if (view.shape[column_axis] > 1 && view.strides[column_axis] != 1) {
    refuse(view.field("strides", column_axis), view.strides[column_axis],
           fmt::format("make it 1, {}", for_format(format)));
  }
  if (view.address() % alignment != 0) {
    refuse(fmt::format("{}.data", view.name), view.data,
           fmt::format("align it to {} bytes, {}", alignment, for_format(format)));
  }
  for (const Axis axis : {batch_axis, row_axis, head_axis}) {
    if (view.strides[axis] * element_bytes(view.dtype) % alignment == 0) continue;
    refuse(view.field("strides", axis), view.strides[axis],
           fmt::format("make it a multiple of {} bytes, {}", alignment, for_format(format)));
  }
}

/// TMA has no negative strides, and only other formats have kernels that can do without it.
void require_ascending_rows(const View& view, KvFormat format) {
  for (const Axis axis : {batch_axis, row_axis, head_axis}) {
    if (view.empty() || view.strides[axis] >= 0) continue;
    refuse(view.field("strides", axis), view.strides[axis],
           fmt::format("make it positive, {}", for_format(format)));
  }
}

/// Engines hold such tensors as bytes.
void take_as_codes(View& view) {
  if (view.dtype != DType::fp8_e4m3) require_dtype(view, DType::uint8, "or fp8_e4m3");
  view.dtype = DType::fp8_e4m3;
}

View checked_scales(KvFormat format, const View& rows, std::string_view name,
                    const attnjit_tensor& tensor, bool ragged) {
  const RowFormat row = RowFormat::of(format);
  const int bytes = row.scale_bytes(columns_of(format, rows));
  if (!is_given(tensor)) {
    refuse(name, "missing",
           fmt::format("pass {} for each head of each row of {}, {}",
                       row.group == 0 ? "an fp32" : fmt::format("{} bytes", bytes), rows.name,
                       for_format(format)));
  }
  View scales;
  if (row.group == 0) {
    scales = ragged ? View::checked(name, tensor, 2, "[total, kv_heads]").permuted({3, 0, 1, 2})
                    : View::checked(name, tensor, 3, "[pages or batch, rows, kv_heads]");
    require_dtype(scales, DType::fp32, "whatever the dtype of the codes");
  } else {
    scales = checked_rows(name, tensor, ragged);
    take_as_codes(scales);
    require_extent(scales, column_axis, bytes, "the bytes of a row's scales");
    require_aligned_rows(scales, bytes % 4 == 0 ? 4 : 1, format);
  }
  require_rows_of(scales, rows);
  return scales;
}

/// Narrows whole records to their rows, and returns their scales.
View split_records(KvFormat format, View& rows) {
  const RowFormat row = RowFormat::of(format);
  const int bytes = row.bytes(row.head_dim);
  View scales = rows;
  std::int64_t start = row.coded_columns;
  if (row.scales_end_page && rows.shape[row_axis] > 1) {
    require_extent(rows, head_axis, 1, "as the rows of a page lie back to back");
    if (!rows.empty() && rows.strides[row_axis] != row.record_bytes) {
      refuse(rows.field("strides", row_axis), rows.strides[row_axis],
             fmt::format("pass whole pages, in which it is {}", row.record_bytes));
    }
    rows.strides[row_axis] = bytes;
    scales.strides[row_axis] = row.record_bytes - bytes;
  }
  if (row.scales_end_page) start = std::int64_t{bytes} * rows.shape[row_axis];
  rows.shape[column_axis] = bytes;
  scales.shape[column_axis] = row.scale_bytes(row.head_dim);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a query's pointers may be null
  scales.data = reinterpret_cast<void*>(rows.address() + start);
  return scales;
}

View check_mla_rows(KvFormat format, View& rows, std::string_view name,
                    const attnjit_tensor& tensor, bool ragged) {
  const RowFormat row = RowFormat::of(format);
  const int bytes = row.bytes(row.head_dim);
  if (!is_given(tensor)) {
    if (rows.shape[column_axis] != row.record_bytes)
      require_extent(rows, column_axis, row.record_bytes, for_format(format));
    return split_records(format, rows);
  }
  if (bytes == row.record_bytes || rows.shape[column_axis] == row.record_bytes)
    refuse(name, "given", fmt::format("leave it out, since {} has its scales inside", rows.name));
  require_extent(rows, column_axis, bytes, "the bytes of a row without its scales");
  return checked_scales(format, rows, name, tensor, ragged);
}

}  // namespace

KvFormat checked_kv_format(const char* name) {
  return name == nullptr ? KvFormat::plain : kv_format_names.parse("kv_format", name);
}

int columns_of(KvFormat format, const View& rows) {
  const RowFormat row = RowFormat::of(format);
  if (row.is_mla()) return row.head_dim;
  const int bytes = rows.shape[column_axis];
  return row.code_bits == 4 ? 2 * std::min(bytes, max_head_dim) : bytes;
}

View check_stored_rows(KvFormat format, View& rows, std::string_view name,
                       const attnjit_tensor& scales, bool ragged) {
  if (format == KvFormat::plain) {
    if (is_given(scales)) refuse("kv_format", "missing", fmt::format("pass it with {}", name));
    return {};
  }
  if (has_own_codes(format)) take_as_codes(rows);
  if (!is_quantised(rows.dtype))
    require_dtype(rows, DType::fp8_e4m3, fmt::format("fp8_e5m2 or int8, {}", for_format(format)));
  const int columns = columns_of(format, rows);
  if (!suits_scales(columns)) {
    refuse(rows.field("shape", column_axis), rows.shape[column_axis],
           fmt::format("use a head dim that is a multiple of 16, up to {}, {}", max_scaled_head_dim,
                       for_format(format)));
  }
  const bool is_mla = RowFormat::of(format).is_mla();
  const View found = is_mla ? check_mla_rows(format, rows, name, scales, ragged)
                            : checked_scales(format, rows, name, scales, ragged);
  require_aligned_rows(rows, is_mla ? 16 : 4, format);
  if (is_mla) require_ascending_rows(rows, format);
  return found;
}

void check_mla_values(KvFormat format, const View& given_k, const View& k, View& v) {
  require_rows_of(v, k);
  if (v.data != k.data || v.strides != given_k.strides || v.dtype != given_k.dtype ||
      v.shape[column_axis] != mla_value_dim) {
    refuse(
        v.name, "a tensor of its own",
        fmt::format("pass the view {}[..., :{}], {}", k.name, mla_value_dim, for_format(format)));
  }
  const std::string_view name = v.name;
  v = k;
  v.name = name;
  v.shape[column_axis] = RowFormat::of(format).bytes(mla_value_dim);
}

std::pair<View, View> check_stored_cache(KvFormat format, View& k, View& v, NamedTensor k_scales,
                                         NamedTensor v_scales, bool ragged) {
  const View given_k = k;
  const View of_k = check_stored_rows(format, k, k_scales.name, k_scales.tensor, ragged);
  if (!RowFormat::of(format).is_mla())
    return {of_k, check_stored_rows(format, v, v_scales.name, v_scales.tensor, ragged)};
  if (is_given(v_scales.tensor))
    refuse(v_scales.name, "given", "leave it out, since v is the first columns of k");
  check_mla_values(format, given_k, k, v);
  return {of_k, of_k};
}

void check_scales(const attnjit_forward_args& args, bool ragged, Call& call) {
  Spec& spec = call.spec;
  const KvFormat format = spec.kv_format = checked_kv_format(args.kv_format);
  std::tie(call.k_scales, call.v_scales) = check_stored_cache(
      format, call.k, call.v, {"k_scales", args.k_scales}, {"v_scales", args.v_scales}, ragged);
  spec.v_head_dim = spec.row_format().is_mla() ? mla_value_dim : columns_of(format, call.v);
  check_kv_format(spec, {"kv_format", "the head dim of q", "the head dim of v"});
  if (spec.has_scaled_rows() && columns_of(format, call.k) != spec.head_dim) {
    require_extent(call.k, column_axis, spec.row_format().bytes(spec.head_dim),
                   "the bytes of a row with the head dim of q");
  }
}

}  // namespace attnjit
