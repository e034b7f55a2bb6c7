#include "config/model_entry.hpp"

#include <functional>

#include "config/attention_entry.hpp"

namespace attnjit {
namespace {

template <class Read>
auto read_set(const std::optional<JsonNode>& values, Read read) {
  std::set<std::invoke_result_t<Read, const JsonNode&>> set;
  if (!values) return set;
  for (const JsonNode& node : values->choices()) set.insert(std::invoke(read, node));
  return set;
}

JsonNode only_choice(const JsonNode& values) {
  if (values.choices().size() > 1) values.reject("give one value");
  return values.choices().front();
}

bool any_is_true(const std::optional<JsonNode>& values) {
  return read_set(values, &JsonNode::boolean).contains(true);
}

ModelOverrides read_overrides(const JsonNode& entry) {
  const auto count = [&](std::string_view key) {
    const auto node = entry.find(key);
    return node ? std::optional(only_choice(*node).count()) : std::nullopt;
  };
  const auto dims = [&](std::string_view key) {
    const auto node = entry.find(key);
    if (node && node->choices().size() > max_head_dims)
      node->reject(fmt::format("keep to {} head dims", max_head_dims));
    return read_set(
        node, [](const JsonNode& dim) { return checked_head_dim(dim.field(), dim.integer()); });
  };
  const auto flags = [&](std::string_view key) {
    return read_set(entry.find(key), &JsonNode::boolean);
  };
  return {
      count("heads"),
      count("kv_heads"),
      dims("head_dim"),
      dims("v_head_dim"),
      read_set(entry.find("mask"), [](const JsonNode& node) { return node.one_of(mask_names); }),
      {flags("softcap"), flags("alibi"), flags("sinks"), flags("bias")}};
}

/// Replaces each spec with a copy for each of the values.
template <class Value, class Set>
void vary(std::vector<Spec>& specs, const std::set<Value>& values, Set set) {
  std::vector<Spec> all;
  for (const Spec& spec : specs) {
    for (const Value& value : values) set(all.emplace_back(spec), value);
  }
  specs = std::move(all);
}

template <class Value>
void vary_member(std::vector<Spec>& specs, Value Spec::* member, const std::set<Value>& values) {
  vary(specs, values, [&](Spec& spec, Value value) { spec.*member = value; });
}

/// The specs of the calls that have gradients, and maybe dropout.
std::vector<Spec> for_training(const std::vector<Spec>& specs, const Model& model) {
  std::vector<Spec> trained;
  for (const Spec& spec : specs) {
    const bool is_served =
        spec.layout == Layout::paged || model.is_latent(spec) || spec.tree_mask || spec.key_indices;
    if (!is_served && is_float(spec.k_dtype())) trained.emplace_back(spec).backward = true;
  }
  vary_member(trained, &Spec::dropout, {false, model.dropout});
  return trained;
}

}  // namespace

ModelEntry::ModelEntry(const JsonNode& entry) {
  entry.expect_keys({"config",          "dtype",     "kv_dtype", "layout",     "page_size",
                     "tensor_parallel", "tree_mask", "lse",      "caller",     "training",
                     "heads",           "kv_heads",  "head_dim", "v_head_dim", "mask",
                     "softcap",         "alibi",     "sinks",    "bias",       "kv_format"});
  overrides = read_overrides(entry);
  dtypes_ =
      read_set(entry.find("dtype"), [](const JsonNode& node) { return node.one_of(dtype_names); });
  layouts_ = read_set(entry.find("layout"),
                      [](const JsonNode& node) { return node.one_of(layout_names); });
  if (const auto values = entry.find("kv_dtype"))
    kv_dtypes_ = {read_set(values, read_other_dtype), values->field()};
  if (const auto values = entry.find("kv_format")) {
    kv_formats_ = {
        read_set(values, [](const JsonNode& node) { return node.one_of(kv_format_names); }),
        values->field()};
  }
  if (const auto sizes = entry.find("page_size")) {
    has_pages_ = !read_set(sizes, &JsonNode::count).empty();
    if (!layouts_.empty() && !layouts_.contains(Layout::paged))
      sizes->reject("add paged to the layouts, or leave the page size out");
  }
  if (const auto ranks = entry.find("tensor_parallel"))
    ranks_ = {read_set(ranks, &JsonNode::count), ranks->field()};
  tree_mask_ = any_is_true(entry.find("tree_mask"));
  lse_ = any_is_true(entry.find("lse"));
  training_ = any_is_true(entry.find("training"));
  if (const auto caller = entry.find("caller")) caller_ = only_choice(*caller).one_of(caller_names);
}

std::set<DType> ModelEntry::float_kv_dtypes() const {
  std::set<DType> floats;
  for (const std::optional<DType>& dtype : kv_dtypes_.values) {
    if (dtype && is_float(*dtype)) floats.insert(*dtype);
  }
  return floats;
}

std::set<DType> ModelEntry::dtypes(const Model& model) const {
  const std::set<DType> of_kv = float_kv_dtypes();
  std::set<DType> dtypes = dtypes_;
  if (dtypes.empty() && model.dtype) dtypes = {*model.dtype};
  if (dtypes.empty()) dtypes = of_kv;
  if (dtypes.empty()) dtypes = {DType::fp16, DType::bf16, DType::fp32};
  if (!of_kv.empty() && of_kv != dtypes)
    refuse(kv_dtypes_.field, "not the model's dtype", "give the same for both, or an 8-bit one");
  return dtypes;
}

std::vector<Spec> ModelEntry::with_kv_dtypes(const std::vector<Spec>& specs) const {
  std::set<Spec> all;
  for (const std::optional<DType>& dtype : kv_dtypes_.values) {
    for (Spec spec : specs) {
      // Engines attend to a new prompt's own keys before they are quantised into the cache.
      if (spec.layout != Layout::paged) all.insert(spec);
      if (const DType k = dtype.value_or(spec.dtype); is_quantised(k)) spec.set_k_dtype(k);
      check_dtypes(spec,
                   {.k = kv_dtypes_.field, .v = {}, .out = {}, .bias = {}, .block_descales = {}});
      all.insert(spec);
    }
  }
  return {all.begin(), all.end()};
}

/// A model with MLA caches only its latent.
std::vector<Spec> ModelEntry::with_kv_formats(const std::vector<Spec>& specs,
                                              const Model& model) const {
  if (kv_formats_.values.empty()) return specs;
  const bool has_mla = std::ranges::any_of(model.dims, &HeadDims::latent);
  std::set<Spec> all;
  for (const KvFormat format : kv_formats_.values) {
    for (Spec spec : specs) {
      const bool is_cached = !has_mla || model.is_latent(spec);
      if (!is_cached || (spec.layout != Layout::paged && !spec.unusual_k)) all.insert(spec);
      if (!is_cached) continue;
      const DType codes = spec.k_dtype();
      spec.kv_format = format;
      spec.set_k_dtype(is_quantised(codes) && !has_own_codes(format) ? codes
                                                                     : spec.usual_k_dtype());
      check_kv_format(spec,
                      {kv_formats_.field, "the model's head dim", "the model's head dim of v"});
      all.insert(spec);
    }
  }
  return {all.begin(), all.end()};
}

std::set<Layout> ModelEntry::layouts(const Model& model) const {
  if (!layouts_.empty()) return layouts_;
  auto layouts = caller_ ? layouts_of(*caller_, model) : std::set{Layout::dense, Layout::ragged};
  if (has_pages_ || (model.is_decoder() && !caller_)) layouts.insert(Layout::paged);
  return layouts;
}

void ModelEntry::check_ranks(const Model& model) const {
  for (const int ranks : ranks_.values) {
    // With more ranks than KV heads, each has a copy of one.
    const bool shares_kv = model.kv_heads % ranks == 0 || ranks % model.kv_heads == 0;
    if (model.heads % ranks == 0 && shares_kv) continue;
    refuse(ranks_.field, ranks,
           fmt::format("use a number that evenly divides the {} heads on {} KV heads of {}",
                       model.heads, model.kv_heads, config.string()));
  }
}

std::vector<Spec> ModelEntry::plain_specs(const Model& model) const {
  std::vector<Spec> specs(1);
  vary_member(specs, &Spec::dtype, dtypes(model));
  vary(specs, model.dims, [](Spec& spec, const HeadDims& each) {
    spec.head_dim = each.qk;
    spec.v_head_dim = each.v;
  });
  vary_member(specs, &Spec::mask, model.masks);
  vary_member(specs, &Spec::layout, layouts(model));
  vary_member(specs, &Spec::softcap, model.features.softcap);
  vary_member(specs, &Spec::alibi, model.features.alibi);
  vary_member(specs, &Spec::sinks, model.features.sinks);
  vary(specs, model.features.bias, [](Spec& spec, bool biased) {
    if (biased) spec.bias = spec.float_dtype();
  });
  return specs;
}

/// An engine attends to MLA's compressed cache itself, and transformers expands it.
std::vector<Spec> ModelEntry::sparse_specs(const Model& model) const {
  if (!model.sparse) return {};
  const bool has_mla = std::ranges::any_of(model.dims, &HeadDims::latent);
  std::vector<Spec> specs;
  for (const HeadDims& dims : model.dims) {
    if (has_mla && caller_ && dims.latent == (caller_ == Caller::transformers)) continue;
    Spec& spec = specs.emplace_back(Spec{.head_dim = dims.qk, .v_head_dim = dims.v});
    spec.key_indices = true;
    spec.key_blocks = model.sparse->key_blocks;
  }
  vary_member(specs, &Spec::dtype, dtypes(model));
  vary_member(specs, &Spec::softcap, model.features.softcap);
  vary_member(specs, &Spec::sinks, model.features.sinks);
  vary_member(specs, &Spec::extra_key_indices, {false, model.sparse->second_cache});
  return specs;
}

std::vector<Spec> ModelEntry::specs(const Model& model) const {
  check_ranks(model);
  std::vector<Spec> specs;
  for (const Spec& spec : plain_specs(model))
    std::ranges::copy(caller_ ? calls_of(*caller_, model, spec) : std::vector{spec},
                      std::back_inserter(specs));
  if (tree_mask_) vary_member(specs, &Spec::tree_mask, {false, true});
  std::ranges::copy(sparse_specs(model), std::back_inserter(specs));
  // Sinks go to exactly one of the calls that are merged.
  if (lse_ && model.features.sinks.contains(true)) vary_member(specs, &Spec::sinks, {false, true});
  specs = with_kv_formats(with_kv_dtypes(specs), model);
  if (caller_) std::ranges::copy(other_calls_of(*caller_, model), std::back_inserter(specs));
  if (training_) std::ranges::copy(for_training(specs, model), std::back_inserter(specs));
  return specs;
}

std::string ModelEntry::describe(const Model& model) const {
  std::string text = fmt::format("{}: {}, {} heads on {}", config.string(), model.type, model.heads,
                                 model.kv_heads);
  for (const int ranks : ranks_.values) {
    text += fmt::format(" ({} on {} in each of {} ranks)", model.heads / ranks,
                        std::max(model.kv_heads / ranks, 1), ranks);
  }
  if (dtypes_.empty() && float_kv_dtypes().empty() && !model.dtype)
    text += ". It names no dtype of attention, so all are covered; give one for fewer kernels";
  if (dtypes_.empty() && model.dtype == DType::fp32)
    text +=
        ". Its dtype is fp32, which is slow; give the one that it is served in, if that differs";
  if (model.is_decoder() && !layouts(model).contains(Layout::ragged))
    text += ". Calls with lengths but no pages are ragged, and are not covered";
  for (const std::string& note : model.notes) text += ". " + note;
  return text;
}

}  // namespace attnjit
