#include "codegen/mods.hpp"

#include <algorithm>

namespace attnjit {
namespace {

std::string parameter_type(const ModInputType& input) {
  if (input.rank == 0) return input.dtype == DType::fp32 ? "float" : "int";
  constexpr auto integers = make_names<DType>({{"int", DType::int32},
                                               {"long long", DType::int64},
                                               {"unsigned char", DType::uint8},
                                               {"bool", DType::boolean}});
  const std::string element = is_float(input.dtype)
                                  ? fmt::format("attnjit::device::{}", dtype_name(input.dtype))
                                  : std::string(integers.of(input.dtype));
  return fmt::format("attnjit::mod::Tensor<{}, {}>", element, input.rank);
}

std::string argument(const ModInputType& input, std::size_t index) {
  if (input.rank > 0) return fmt::format("{}(inputs[{}])", parameter_type(input), index);
  return fmt::format("inputs[{}].{}", index, input.dtype == DType::fp32 ? "real" : "whole");
}

/// Marks each `score /` and `score /=`, as mod::Dividend explains.
std::string with_quick_division(std::string body) {
  constexpr std::string_view score = "score";
  for (std::size_t at = 0; (at = find_name(body, score, at)) != std::string::npos;) {
    at += score.size();
    const std::string_view next =
        std::string_view(body).substr(std::min(body.find_first_not_of(" \t\r\n", at), body.size()));
    if (next.starts_with('/') && !next.starts_with("//") && !next.starts_with("/*"))
      body.insert(at, " * attnjit::mod::Dividend{}");
  }
  return body;
}

/// Gives each `name.derivative(` the kernel's note and its own number, as ModGradient needs.
std::string with_numbered_statements(std::string body,
                                     const std::vector<DerivativeStatement>& statements) {
  for (std::size_t number = statements.size(); number-- > 0;)
    body.insert(statements[number].arguments, fmt::format("_note, {}, ", number));
  return body;
}

std::string table_of(const std::vector<DerivativeStatement>& statements) {
  std::string inputs;
  for (const DerivativeStatement& statement : statements)
    inputs += fmt::format("{}{}", inputs.empty() ? "" : ", ", statement.input);
  return fmt::format(R"(
  static constexpr int statements = {};
  static constexpr int input_of[]{{{}}};
)",
                     statements.size(), inputs);
}

struct ModForm {
  std::string_view name, result, wrapper, first_parameter, first_argument;
};

/// The user's function, with a parameter for each name that it may use, and the kernels' way in.
void add_mod(std::string& source, const ModForm& form, const std::string& body,
             const ModSpec& mods) {
  std::string parameters;
  std::string arguments;
  for (std::size_t i = 0; i < mods.inputs.size(); ++i) {
    parameters +=
        fmt::format(",\n      {} {}", parameter_type(mods.inputs[i]), mods.inputs[i].name);
    arguments += fmt::format(",\n        {}", argument(mods.inputs[i], i));
  }
  source += fmt::format(R"(
  ATTNJIT_INLINE static {1} {0}(
      {2}int batch, int head, int query, int key, int position, int q_len, int kv_len{3}) {{
#line 1 "{0}"
{4}
  }}
)",
                        form.name, form.result, form.first_parameter, parameters, body);
  const std::ptrdiff_t next_line = std::ranges::count(source, '\n') + 2;
  source += fmt::format(R"(#line {0} "kernel.cu"

  ATTNJIT_INLINE static {2} {3}(
      {4}const attnjit::device::ModRow& row, int key, const attnjit::device::ModInput* inputs) {{
    return {1}(
        {5}row.batch, row.head, row.query, key, row.position, row.q_len, row.kv_len{6});
  }}
)",
                        next_line, form.name, form.result, form.wrapper, form.first_parameter,
                        form.first_argument, arguments);
}

}  // namespace

void add_mod_source(std::string& source, const Traits& traits) {
  const ModSpec& mods = traits.spec.mods;
  if (mods.empty()) return;
  source.insert(0, "#include \"arch/mod_prelude.hpp\"\n");
  if (!traits.target.is_amd())
    source +=
        "\n// A path with no return, and a return with no value.\n#pragma nv_diag_error 940, 117\n";
  const auto add_struct = [&](std::string_view name, bool exact, const ModForm& form,
                              const std::string& body, std::string_view members = {}) {
    if (body.empty()) return;
    source += fmt::format("\nstruct {} : attnjit::mod::Maths<{}> {{{}", name, exact, members);
    add_mod(source, form, body, mods);
    source += "};\n";
  };
  const auto add_of_score = [&](std::string_view name, std::string_view file,
                                const std::string& body) {
    add_struct(name, traits.exact_maths, {file, "float", "modify", "float score, ", "score, "},
               with_quick_division(body));
  };
  add_of_score("UserScoreMod", "score_mod", mods.score);
  if (const auto statements = mods.statements(); statements.empty()) {
    add_of_score("UserScoreDerivative", "score_mod_derivative", mods.derivative);
  } else {
    add_struct(
        "UserScoreDerivative", traits.exact_maths,
        {"score_mod_derivative", "float", "modify", "auto _note, float score, ", "_note, score, "},
        with_quick_division(with_numbered_statements(mods.derivative, statements)),
        table_of(statements));
  }
  // A mask must come out the same in every kernel, so only a score_mod gets the quick tanh.
  add_struct("UserMaskMod", true, {"mask_mod", "bool", "keeps", "", ""}, mods.mask);
}

}  // namespace attnjit
