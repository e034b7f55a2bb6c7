// Checks the gradients that a backward call wants of its score_mod's inputs.
#include <limits>
#include <utility>

#include "abi/mods.hpp"
#include "spec/backward_call.hpp"
#include "spec/checks.hpp"

namespace attnjit {
namespace {

constexpr std::array<std::string_view, device::max_mod_inputs> gradient_fields{
    "d_mod_inputs[0]", "d_mod_inputs[1]", "d_mod_inputs[2]", "d_mod_inputs[3]",
    "d_mod_inputs[4]", "d_mod_inputs[5]", "d_mod_inputs[6]", "d_mod_inputs[7]"};

std::size_t differentiated_input(std::string_view field, const char* name, const ModSpec& mods) {
  if (name == nullptr) refuse(fmt::format("{}.name", field), "null", "name the input");
  const auto input = std::ranges::find(mods.inputs, std::string_view(name), &ModInputType::name);
  if (input == mods.inputs.end() || input->rank == 0 || !is_float(input->dtype))
    refuse(field, "named " + in_quotes(name), "name a float tensor among mod_inputs");
  const std::size_t index = input - mods.inputs.begin();
  if (std::ranges::count(mods.statements(), index, &DerivativeStatement::input) == 0) {
    refuse("score_mod_derivative", "without a derivative by " + in_quotes(name),
           fmt::format(R"(add "{}.derivative(...) += ...;" for each read of it)", name));
  }
  return index;
}

View checked_input_gradient(std::string_view field, const attnjit_mod_input& gradient,
                            const View& input, int rank) {
  const View view = View::checked(field, gradient.tensor, rank, "the axes of its input");
  if (gradient.number != 0) refuse(fmt::format("{}.number", field), gradient.number, "leave it 0");
  require_dtype(view, DType::fp32, "whatever the dtype of its input");
  for (int axis = 0; axis < rank; ++axis)
    require_extent(view, axis, input.shape[axis], "as in its input");
  if (view.empty()) return view;
  std::int64_t elements = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != elements)
      refuse(view.field("strides", axis), view.strides[axis], "pass a contiguous tensor");
    elements *= view.shape[axis];
  }
  if (std::cmp_greater(elements, std::numeric_limits<std::uint32_t>::max()))
    refuse(fmt::format("{}.shape", field), fmt::format("{} elements", elements),
           "pass fewer than 2^32");
  return view;
}

}  // namespace

void check_mod_gradients(const attnjit_backward_args& args, BackwardCall& call) {
  if (args.d_mod_input_count == 0) return;
  const ModSpec& mods = call.forward.spec.mods;
  if (args.d_mod_input_count > mods.inputs.size())
    refuse("d_mod_input_count", args.d_mod_input_count, "pass at most one for each of mod_inputs");
  if (args.d_mod_inputs == nullptr)
    refuse("d_mod_inputs", "null", "pass as many as d_mod_input_count says");
  call.d_mod_inputs.resize(mods.inputs.size());
  for (std::size_t i = 0; i < args.d_mod_input_count; ++i) {
    const attnjit_mod_input& gradient = args.d_mod_inputs[i];
    const std::string_view field = gradient_fields.at(i);
    const std::size_t index = differentiated_input(field, gradient.name, mods);
    if (call.d_mod_inputs[index].given())
      refuse(field, "named " + in_quotes(gradient.name), "name each input once");
    call.d_mod_inputs[index] = checked_input_gradient(
        field, gradient, call.forward.mod_values[index].tensor, mods.inputs[index].rank);
  }
  if (call.deterministic) {
    fail(ErrorCode::unsupported, "deterministic", "set with a gradient of a mod's input",
         "that is summed in no fixed order; leave one of them out, or use a bias");
  }
}

}  // namespace attnjit
