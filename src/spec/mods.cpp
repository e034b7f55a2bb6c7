// Checks a call's score_mod and mask_mod, and what they read.
#include "abi/mods.hpp"

#include <cmath>
#include <limits>

#include "spec/checks.hpp"

namespace attnjit {
namespace {

constexpr std::array<std::string_view, device::max_mod_inputs> input_fields{
    "mod_inputs[0]", "mod_inputs[1]", "mod_inputs[2]", "mod_inputs[3]",
    "mod_inputs[4]", "mod_inputs[5]", "mod_inputs[6]", "mod_inputs[7]"};

void check_number(std::string_view field, const attnjit_mod_input& input) {
  using Whole = std::numeric_limits<int>;
  const double number = input.number;
  if (input.tensor.data != nullptr)
    refuse(fmt::format("{}.rank", field), 0, "give a tensor at least one axis");
  if (input.tensor.dtype == ATTNJIT_INT32 &&
      (number != std::trunc(number) || number < Whole::min() || number > Whole::max()))
    refuse(field, number, "pass a whole number that fits int32, or make it fp32");
  if (std::isfinite(number) && std::abs(number) > std::numeric_limits<float>::max())
    refuse(field, number, "pass a number that fits fp32");
}

void add_input(std::string_view field, const attnjit_mod_input& input, Call& call) {
  if (input.name == nullptr) refuse(fmt::format("{}.name", field), "null", "name the input");
  const int rank = std::clamp(input.tensor.rank, 0, device::max_mod_rank);
  const View view = View::checked(field, input.tensor, rank, "at most four axes");
  if (rank == 0) {
    check_number(field, input);
  } else if (input.number != 0) {
    refuse(field, "both a tensor and a number", "pass one or the other");
  } else if (view.empty() && !call.out.empty()) {
    refuse(fmt::format("{}.shape", field), "empty", "pass at least one element");
  }
  const std::size_t index = call.spec.mods.add_input(field, {input.name, view.dtype, rank});
  call.mod_values.insert(call.mod_values.begin() + static_cast<std::ptrdiff_t>(index),
                         {rank == 0 ? View{} : view, input.number});
}

}  // namespace

void check_mods(const attnjit_forward_args& args, Call& call) {
  ModSpec& mods = call.spec.mods;
  if (args.score_mod != nullptr) mods.score = checked_mod_source("score_mod", args.score_mod);
  if (args.mask_mod != nullptr) mods.mask = checked_mod_source("mask_mod", args.mask_mod);
  if (args.mod_input_count > input_fields.size())
    refuse("mod_input_count", args.mod_input_count,
           fmt::format("pass at most {} inputs", input_fields.size()));
  if (args.mod_input_count > 0 && args.mod_inputs == nullptr)
    refuse("mod_inputs", "null", "pass as many as mod_input_count says");
  for (std::size_t i = 0; i < args.mod_input_count; ++i)
    add_input(input_fields[i], args.mod_inputs[i], call);
}

}  // namespace attnjit
