#include "config/model_callers.hpp"

namespace attnjit {

std::vector<Spec> calls_of_transformers(const Spec& layer) {
  std::vector<Spec> calls;
  // Padding is a boolean mask, and so is any pattern that has no description.
  for (const bool is_padded : {false, true}) {
    Spec spec = layer;
    spec.bool_mask = is_padded;
    calls.push_back(spec);
    if (layer.layout != Layout::dense) continue;
    // Packed documents are told apart by a mod where the call cannot become ragged.
    spec.mods.mask = "return document(batch, query) == document(batch, key);";
    spec.mods.inputs = {{"document", DType::int32, 2}};
    calls.push_back(spec);
  }
  // A model that computes with its mask hands it over as a bias.
  if (layer.layout == Layout::dense && layer.mask == MaskKind::none) {
    calls.push_back(layer);
    calls.back().bias = layer.float_dtype();
  }
  return calls;
}

}  // namespace attnjit
