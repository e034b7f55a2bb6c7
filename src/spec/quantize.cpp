// Checks the option `quantize`, with which a call attends on 8-bit copies of its 16-bit tensors.
#include "spec/quantize.hpp"

#include "core/maths.hpp"
#include "spec/checks.hpp"

namespace attnjit {
namespace {

constexpr std::string_view for_a_cache =
    "leave it out, and keep the cache itself in 8 bits, since each call would quantise all of it";

}  // namespace

DType checked_quantize(std::string_view field, std::string_view name) {
  const std::optional<DType> dtype = dtype_names.find(normalised(name));
  if (!dtype || !is_quantised(*dtype))
    refuse(field, in_quotes(name), R"(name a dtype of 8 bits, such as "fp8_e4m3" or "int8")");
  return *dtype;
}

void check_quantize(std::string_view field, const Spec& spec) {
  if (!spec.quantize) return;
  const auto refuse_if = [&](bool applies, std::string_view beside, std::string_view remedy) {
    if (applies) fail(ErrorCode::unsupported, field, fmt::format("given with {}", beside), remedy);
  };
  refuse_if(spec.layout == Layout::paged, "pages", for_a_cache);
  refuse_if(spec.key_indices, "key_indices", for_a_cache);
  refuse_if(element_bytes(spec.dtype) != 2 || spec.k_dtype() != spec.dtype,
            "tensors that do not have 16 bits", "pass q, k and v in fp16 or bf16, or leave it out");
  refuse_if(std::max(spec.head_dim, spec.v_head_dim) > max_quantized_head_dim,
            "a head dim above 256", "leave it out, since such heads gain nothing from 8 bits");
  refuse_if(spec.dropout || spec.backward, spec.dropout ? "dropout" : "a backward pass",
            "train without it");
}

void check_quantize(const attnjit_forward_args& args, Call& call) {
  if (args.quantize == nullptr) return;
  call.spec.quantize = checked_quantize("quantize", args.quantize);
  check_quantize("quantize", call.spec);
  const auto refuse_if = [](bool is_set, std::string_view field, std::string_view remedy) {
    if (is_set) fail(ErrorCode::unsupported, field, "given with quantize", remedy);
  };
  constexpr std::string_view not_both = "leave one of them out, since quantize takes no cache";
  refuse_if(is_given(args.k_new), "k_new", not_both);
  refuse_if(is_given(args.cache_batch_idx), "cache_batch_idx", not_both);
  refuse_if(call.batch_invariant, "batch_invariant",
            "leave it out, and num_splits=1 too, since a row's codes depend on the other rows");
  refuse_if(is_given(args.q_rope), "q_rope", "join it to q");
  constexpr std::string_view derived = "leave it out, since the call derives its descales";
  refuse_if(is_given(args.q_descale) || args.q_descale_value != 0, "q_descale", derived);
  refuse_if(is_given(args.k_descale) || args.k_descale_value != 0, "k_descale", derived);
  refuse_if(is_given(args.v_descale) || args.v_descale_value != 0, "v_descale", derived);
}

Spec spec_of_copies(const Spec& spec, bool quantises_v) {
  const DType codes = spec.quantize.value_or(spec.dtype);
  Spec copies = spec;
  copies.quantize.reset();
  copies.dtype = codes;
  copies.set_k_dtype(codes);
  const DType v_codes = is_fp8(codes) ? codes : DType::fp8_e4m3;
  copies.set_v_dtype(quantises_v ? v_codes : spec.dtype);
  copies.set_out_dtype(spec.out_dtype());
  // FP8 has the range for one descale to serve a whole head. int8 has not.
  copies.block_descales = codes == DType::int8;
  copies.fast_softmax = spec.fast_softmax && quantises_v;
  // The kernel that makes the copies writes whole pieces, on any family.
  copies.head_dim = device::round_up(spec.head_dim, 16);
  if (quantises_v) copies.v_head_dim = device::round_up(spec.v_head_dim, 16);
  return copies;
}

}  // namespace attnjit
