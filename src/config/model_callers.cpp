#include "config/model_callers.hpp"

#include <algorithm>

namespace attnjit {
namespace {

/// These follow src/python/attnjit/_torch/model_attention.py.
std::vector<Spec> calls_of_transformers(const Model& model, const Spec& layer) {
  if (model.is_latent(layer)) return {};  // transformers always expands it.
  std::vector<Spec> calls;
  const auto add = [&](Spec spec) {
    calls.push_back(spec);
    if (layer.layout != Layout::dense) return;
    // Packed documents are told apart by a mod where the call cannot become ragged.
    spec.mods.mask = "return document(batch, query) == document(batch, key);";
    spec.mods.inputs = {{"document", DType::int32, 2}};
    calls.push_back(spec);
  };
  // Padding is a boolean mask, and so is any pattern that has no description.
  for (const bool is_padded : {false, true}) {
    Spec spec = layer;
    spec.bool_mask = is_padded;
    add(spec);
  }
  // A model that computes with its mask hands it over as a bias.
  if (layer.layout == Layout::dense && layer.mask == MaskKind::none) {
    Spec spec = layer;
    spec.bias = layer.float_dtype();
    add(spec);
  }
  return calls;
}

/// These follow src/python/attnjit/integrations, whose backends call alike.
std::vector<Spec> calls_of_engine(const Model& model, const Spec& layer) {
  // With MLA the pages hold the latent, and what is expanded from it has none.
  const bool has_mla = std::ranges::any_of(model.dims, &HeadDims::latent);
  if (has_mla && !model.has_dims_of(layer, layer.layout == Layout::paged)) return {};
  if (layer.mask == MaskKind::prefix) return {};  // vLLM makes ranges of PaliGemma's images.
  std::vector<Spec> calls{layer};
  if (model.has_image_ranges && layer.layout == Layout::paged && layer.mask != MaskKind::none)
    calls.emplace_back(layer).bidirectional_ranges = true;
  return calls;
}

}  // namespace

std::set<Layout> layouts_of(Caller caller, const Model& model) {
  if (caller == Caller::transformers) return {Layout::dense, Layout::ragged};
  // SGLang caches an encoder's keys too.
  if (model.is_decoder() || caller == Caller::sglang) return {Layout::ragged, Layout::paged};
  return {Layout::ragged};
}

std::vector<Spec> calls_of(Caller caller, const Model& model, const Spec& layer) {
  switch (caller) {
    case Caller::transformers:
      return calls_of_transformers(model, layer);
    case Caller::vllm:
    case Caller::sglang:
      return calls_of_engine(model, layer);
  }
  return {};
}

/// The engines have kernels of their own for mixing residuals.
std::vector<Spec> other_calls_of(Caller caller, const Model& model) {
  if (caller != Caller::transformers || model.residual_dim == 0) return {};
  return {{DType::fp32, model.residual_dim, model.residual_dim}};
}

}  // namespace attnjit
