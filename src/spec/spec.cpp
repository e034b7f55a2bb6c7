#include "spec/spec.hpp"

#include <nlohmann/json.hpp>

namespace attnjit {

Spec without_returned_outputs(Spec spec) {
  for (const SpecFlag& flag : spec_flags) {
    if (flag.is_returned_output) spec.*flag.member = false;
  }
  return spec;
}

void check_dtypes(const Spec& spec, const DtypeFields& fields) {
  const auto require = [](bool holds, std::string_view field, DType given, DType wanted,
                          std::string_view meaning) {
    if (!holds)
      refuse(field, dtype_name(given), fmt::format("make it {}, {}", dtype_name(wanted), meaning));
  };
  const auto is_narrow = [](DType dtype) {
    return is_quantised(dtype) || dtype == DType::fp16 || dtype == DType::bf16;
  };
  const DType q = spec.dtype;
  const DType k = spec.k_dtype();
  const DType v = spec.v_dtype();
  const DType out = spec.out_dtype();
  const DType bias = spec.bias.value_or(DType::fp32);
  if (spec.kv_format == KvFormat::token_scales) {
    require(is_quantised(k), fields.k, k, DType::fp8_e4m3, "fp8_e5m2 or int8, to have scales");
  } else if (has_own_codes(spec.kv_format) && spec.unusual_k) {
    refuse(fields.k, dtype_name(k), "leave it out, since the kv_format has codes of its own");
  }
  if (is_float(q)) {
    constexpr std::string_view or_quantised = "the dtype of q, or fp8_e4m3, fp8_e5m2 or int8";
    require(k == q || is_quantised(k), fields.k, k, q, or_quantised);
    require(v == k, fields.v, v, k, "the dtype of k");
    require(out == q || out == DType::fp32 || is_quantised(out), fields.out, out, q,
            "the dtype of q, or fp32, fp8_e4m3, fp8_e5m2 or int8");
    require(bias == q || bias == DType::fp32, fields.bias, bias, q, "the dtype of q, or fp32");
  } else {
    constexpr std::string_view or_narrow = "fp16, fp8_e4m3, fp8_e5m2 or int8, since q has 8 bits";
    require(k == q, fields.k, k, q, "the dtype of q");
    require(is_narrow(v), fields.v, v, DType::bf16, or_narrow);
    require(is_float(out) || is_quantised(out), fields.out, out, DType::bf16,
            "fp16, fp32, fp8_e4m3, fp8_e5m2 or int8");
    require(is_float(bias), fields.bias, bias, DType::bf16, "fp16 or fp32");
  }
  if (spec.fast_softmax && !spec.quantize && (is_float(q) || !is_fp8(v)))
    refuse("fast_softmax", "set", "use it with quantize, or with an 8-bit q and an FP8 v");
  if (spec.block_descales && !is_quantised(k) && !fields.block_descales.empty())
    refuse(fields.block_descales, "given", "pass it only with an 8-bit k");
}

void check_kv_format(const Spec& spec, const FormatFields& fields) {
  if (!spec.has_scaled_rows()) return;
  const std::string_view name = kv_format_names.of(spec.kv_format);
  if (!is_float(spec.dtype)) refuse(fields.format, name, "use it with a q of fp16, bf16 or fp32");
  if (spec.block_descales) refuse(fields.format, name, "use either it or descales for blocks");
  const auto check_dim = [&](std::string_view field, int dim, int in_mla) {
    if (spec.row_format().is_mla() && dim != in_mla)
      refuse(field, dim, fmt::format("make it {}, for the kv_format {}", in_mla, name));
    if (!suits_scales(dim)) {
      refuse(field, dim,
             fmt::format("use a multiple of 16 up to {}, for the kv_format {}", max_scaled_head_dim,
                         name));
    }
  };
  check_dim(fields.head_dim, spec.head_dim, spec.row_format().head_dim);
  check_dim(fields.v_head_dim, spec.v_head_dim, mla_value_dim);
}

void check_training(const Spec& spec, const TrainingFields& fields) {
  const auto require_floats = [&](std::string_view field) {
    if (is_float(spec.k_dtype()) && is_float(spec.out_dtype())) return;
    fail(ErrorCode::unsupported, field, "given with 8-bit tensors", "train in fp16, bf16 or fp32");
  };
  if (spec.dropout) require_floats(fields.dropout);
  if (spec.backward) require_floats(fields.backward);
  if (spec.backward && spec.out_dtype() != spec.dtype)
    fail(ErrorCode::unsupported, fields.backward, "given with an fp32 output",
         "train with an output in the dtype of q");
  if (spec.backward && spec.float_descales)
    fail(ErrorCode::unsupported, fields.backward, "given with descales", "train without them");
  if (spec.backward && (spec.layout == Layout::paged || spec.dump)) {
    fail(ErrorCode::unsupported, fields.backward,
         spec.dump ? "given with scores or probabilities" : "given with pages",
         "leave them out, since they have no gradient");
  }
  const bool wanted = spec.backward && !spec.mods.score.empty();
  if (wanted && spec.mods.derivative.empty()) {
    refuse(fields.derivative, "missing",
           "pass C++ that returns the derivative of the score_mod by its score");
  }
  if (!wanted && !spec.mods.derivative.empty())
    refuse(fields.derivative, "given", "pass it only for the backward pass of a score_mod");
}

void refuse_beside_key_indices(std::string_view field) {
  fail(ErrorCode::unsupported, field, "given with key_indices",
       "leave it out, since sparse attention has no sequences, positions or gradients, and its "
       "lists alone say which keys count");
}

void require_on_target(std::string_view field, DType dtype, Target target) {
  if (!is_fp8(dtype) || (target.has_fp8() && is_fnuz(dtype) == target.has_fnuz())) return;
  const std::string remedy =
      target.has_fp8()
          ? fmt::format("use fp8_e4m3{0} or fp8_e5m2{0}, the kinds of FP8 that {1} has",
                        target.has_fnuz() ? "_fnuz" : "", target.name())
          : fmt::format(
                "use int8 or a wider dtype, since {} has no FP8; {} do", target.name(),
                target.is_amd() ? "gfx942, gfx950, gfx1200 and gfx1201" : "targets from sm_89 on");
  fail(ErrorCode::unsupported, field, dtype_name(dtype), remedy);
}

void require_on_target(const Spec& spec, Target target) {
  require_on_target("the dtype of q", spec.dtype, target);
  require_on_target("the dtype of out", spec.out_dtype(), target);
  if (spec.quantize) require_on_target("quantize", *spec.quantize, target);
  if (has_own_codes(spec.kv_format)) return;
  require_on_target("the dtype of k", spec.k_dtype(), target);
  require_on_target("the dtype of v", spec.v_dtype(), target);
}

int checked_head_dim(std::string_view field, std::int64_t value) {
  if (value < 1 || value > max_head_dim) {
    refuse(field, value, fmt::format("use a head dim from 1 to {}", max_head_dim));
  }
  return static_cast<int>(value);
}

Json config_json(const Spec& spec) {
  Json entry{{"dtype", dtype_names.of(spec.dtype)}, {"head_dim", spec.head_dim}};
  if (spec.v_head_dim != spec.head_dim) entry["v_head_dim"] = spec.v_head_dim;
  entry["mask"] = mask_names.of(spec.mask);
  if (spec.layout != Layout::dense) entry["layout"] = layout_names.of(spec.layout);
  for (const SpecFlag& flag : spec_flags) {
    if (spec.*flag.member) entry[flag.name] = true;
  }
  const auto add_dtype = [&](std::string_view key, std::optional<DType> dtype) {
    if (dtype) entry[key] = dtype_names.of(*dtype);
  };
  if (spec.has_scaled_rows()) entry["kv_format"] = kv_format_names.of(spec.kv_format);
  add_dtype("kv_dtype", spec.unusual_k);
  add_dtype("v_dtype", spec.unusual_v);
  add_dtype("out_dtype", spec.unusual_out);
  add_dtype("quantize", spec.quantize);
  add_dtype("bias", spec.bias);
  entry.update(spec.mods.json());
  return entry;
}

std::string config_entry(const Spec& spec) { return one_line(config_json(spec)); }

}  // namespace attnjit
