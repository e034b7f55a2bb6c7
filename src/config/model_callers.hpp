// The calls that a program makes of a model's attention, where they are not just the model's own.
#pragma once

#include <set>
#include <vector>

#include "config/model.hpp"
#include "support/names.hpp"

namespace attnjit {

enum class Caller : std::uint8_t { transformers, vllm, sglang };

inline constexpr auto caller_names = make_names<Caller>(
    {{"transformers", Caller::transformers}, {"vllm", Caller::vllm}, {"sglang", Caller::sglang}});

/// The layouts that it uses, unless an entry says otherwise.
std::set<Layout> layouts_of(Caller caller, const Model& model);

/// The calls that it may make for a layer of the model. There may be none.
std::vector<Spec> calls_of(Caller caller, const Model& model, const Spec& layer);

/// The calls that it makes outside of the model's attention layers.
std::vector<Spec> other_calls_of(Caller caller, const Model& model);

}  // namespace attnjit
