// Checks the descales, which 8-bit tensors need and others may have.
#include "abi/descale.hpp"
#include "spec/checks.hpp"

namespace attnjit {
namespace {

/// Takes the descale's block axis, if it has one.
void check_blocks(std::string_view field, int rows, int multiple, int most, DescaleView& descale,
                  int rank, const Call& call) {
  if (rank != 3) {
    if (rows != 0) refuse(field, rows, "pass it only with a descale of [batch, heads, blocks]");
    return;
  }
  if (rows < multiple || rows % multiple != 0 || rows > View::max_extent) {
    refuse(field, rows,
           fmt::format("pass the rows in each block of {}{}", descale.name,
                       multiple > 1 ? fmt::format(", a multiple of {}", multiple) : ""));
  }
  const int blocks = std::max((most + (rows - 1)) / rows, 1);
  const int given = descale.shape[row_axis];
  if (given < blocks || (call.spec.layout == Layout::dense && given > blocks))
    require_extent(descale, row_axis, blocks, "the blocks that cover the longest sequence");
  descale.block_rows = rows;
}

View checked_descale(std::string_view name, const attnjit_tensor& tensor, const View& scaled,
                     std::optional<int> batch, int kv_heads) {
  const bool may_have_blocks =
      batch && is_quantised(scaled.dtype) && (scaled.name == "q" || scaled.name == "k");
  const int most_axes = (batch ? 2 : 1) + (may_have_blocks ? 1 : 0);
  const std::string_view shapes =
      std::array{"[1] or [heads]", "[1], [heads] or [batch, heads]",
                 "[1], [heads], [batch, heads] or [batch, heads, blocks]"}[most_axes - 1];
  if (!is_given(tensor)) {
    refuse(name, "missing",
           fmt::format("pass what the {} elements of {} are multiplied by: a number, or fp32 {}",
                       dtype_name(scaled.dtype), scaled.name, shapes));
  }
  const int rank = std::clamp(tensor.rank, 0, most_axes);
  const View view = View::checked(name, tensor, rank, shapes)
                        .permuted(rank < 2 ? std::array{1, 2, 0, 3} : std::array{0, 2, 1, 3});
  require_dtype(view, DType::fp32, "whatever it scales");
  require_broadcast(view, batch_axis, batch.value_or(1), "the batch size, or 1");
  const int heads = scaled.shape[head_axis];
  if (view.shape[head_axis] != kv_heads) {
    require_broadcast(view, head_axis, heads,
                      heads == kv_heads ? "the number of heads, or 1"
                                        : "the number of heads, or that of KV heads, or 1");
  }
  return view;
}

}  // namespace

void check_descale(DescaleView& descale, std::string_view name, const attnjit_tensor& tensor,
                   const View& scaled, std::optional<int> batch, int kv_heads) {
  if (descale.value != 0) {
    if (is_given(tensor))
      refuse(fmt::format("{}_value", name), descale.value,
             fmt::format("pass either it or {}", name));
  } else if (is_quantised(scaled.dtype) || is_given(tensor)) {
    descale = {checked_descale(name, tensor, scaled, batch, kv_heads)};
  }
}

void check_descales(const attnjit_forward_args& args, Call& call) {
  Descaling& descales = call.descales;
  bool beside_floats = false;
  const auto check = [&](DescaleView& descale, std::string_view name, const attnjit_tensor& tensor,
                         const View& scaled) {
    check_descale(descale, name, tensor, scaled, call.batch.size, call.kv_heads());
    beside_floats |= descale.may_differ_from_one() && is_float(scaled.dtype);
  };
  check(descales.q, "q_descale", args.q_descale, call.q);
  // Rows that have scales need no descale.
  if (!call.k_scales.given() || is_given(args.k_descale))
    check(descales.k, "k_descale", args.k_descale, call.k);
  if (!call.v_scales.given() || is_given(args.v_descale))
    check(descales.v, "v_descale", args.v_descale, call.v);
  if (call.k_scales.given() && args.k_descale.rank == 3)
    refuse("k_descale.rank", 3, "pass one with no blocks, since k has scales");
  check(descales.out, "out_descale", args.out_descale, call.out);
  call.spec.float_descales = beside_floats;
  check_blocks("q_descale_block", args.q_descale_block, 1, call.batch.max_q, descales.q,
               args.q_descale.rank, call);
  check_blocks("k_descale_block", args.k_descale_block, device::descale_keys, call.batch.max_k,
               descales.k, args.k_descale.rank, call);
}

}  // namespace attnjit
