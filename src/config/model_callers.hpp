// The calls that a program makes of a model's attention, beyond those that the model implies.
#pragma once

#include <vector>

#include "spec/spec.hpp"
#include "support/names.hpp"

namespace attnjit {

enum class Caller : std::uint8_t { transformers };

inline constexpr auto caller_names = make_names<Caller>({{"transformers", Caller::transformers}});

/// The calls that attnjit's attention for transformers may make for a layer. They follow
/// src/python/attnjit/_torch/model_attention.py.
std::vector<Spec> calls_of_transformers(const Spec& layer);

}  // namespace attnjit
