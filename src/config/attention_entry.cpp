#include "config/attention_entry.hpp"

#include <functional>
#include <set>

#include "config/shape_entry.hpp"
#include "spec/quantize.hpp"

namespace attnjit {
namespace {

constexpr std::size_t max_specs = 10'000;
constexpr double max_specs_with_repeats = 100'000;
constexpr double max_mod_bytes = 64 << 20;

/// A key whose values make combinations.
struct EntryKey {
  std::string_view name;
  std::function<void(Spec&, const JsonNode&)> set;
};

void set_bias(Spec& spec, const JsonNode& node) {
  const std::string text = node.is_text() ? normalised(node.text()) : "";
  if (text == "none") return;
  spec.bias = text == "same" ? spec.float_dtype() : dtype_names.find(text);
  if (spec.bias != DType::fp32 && spec.bias != spec.dtype && (is_float(spec.dtype) || !spec.bias))
    node.reject(R"(use "same" for the entry's dtype, "fp32" or "none")");
}

void set_quantize(Spec& spec, const JsonNode& node) {
  const std::string& text = node.text();
  if (normalised(text) != "none") spec.quantize = checked_quantize(node.field(), text);
}

EntryKey dtype_key(std::string_view name, void (Spec::*set)(DType)) {
  return {name, [=](Spec& spec, const JsonNode& node) {
            if (const auto dtype = read_other_dtype(node)) (spec.*set)(*dtype);
          }};
}

/// In the order in which they apply.
std::vector<EntryKey> combining_keys() {
  using Node = const JsonNode&;
  const auto dim = [](Node node) { return checked_head_dim(node.field(), node.integer()); };
  const auto source = [](Node node) { return checked_mod_source(node.field(), node.text()); };
  std::vector<EntryKey> keys{
      {"dtype", [](Spec& spec, Node node) { spec.dtype = node.one_of(dtype_names); }},
      {"kv_format", [](Spec& spec, Node node) { spec.kv_format = node.one_of(kv_format_names); }},
      dtype_key("kv_dtype", &Spec::set_k_dtype),
      dtype_key("v_dtype", &Spec::set_v_dtype),
      dtype_key("out_dtype", &Spec::set_out_dtype),
      {"head_dim", [=](Spec& spec, Node node) { spec.head_dim = spec.v_head_dim = dim(node); }},
      {"v_head_dim", [=](Spec& spec, Node node) { spec.v_head_dim = dim(node); }},
      {"mask", [](Spec& spec, Node node) { spec.mask = node.one_of(mask_names); }},
      {"layout", [](Spec& spec, Node node) { spec.layout = node.one_of(layout_names); }}};
  for (const SpecFlag& flag : spec_flags)
    keys.push_back({flag.name, [&](Spec& spec, Node node) { spec.*flag.member = node.boolean(); }});
  keys.push_back({"bias", set_bias});
  keys.push_back({"quantize", set_quantize});
  keys.push_back({"score_mod", [=](Spec& spec, Node node) { spec.mods.score = source(node); }});
  keys.push_back({"score_mod_derivative",
                  [=](Spec& spec, Node node) { spec.mods.derivative = source(node); }});
  keys.push_back({"mask_mod", [=](Spec& spec, Node node) { spec.mods.mask = source(node); }});
  return keys;
}

/// field(key) names a key of the entry.
void check_key_indices(const Spec& spec, const auto& field) {
  if (!spec.key_indices) {
    if (spec.key_blocks || spec.extra_key_indices)
      refuse(field(spec.key_blocks ? "key_blocks" : "extra_key_indices"), true,
             R"(give the entry "key_indices": true)");
    return;
  }
  const auto refuse_if = [&](bool is_given, std::string_view key) {
    if (is_given) refuse_beside_key_indices(field(key));
  };
  refuse_if(spec.mask != MaskKind::none, "mask");
  refuse_if(spec.layout != Layout::dense, "layout");
  refuse_if(spec.bias.has_value(), "bias");
  refuse_if(!spec.mods.score.empty(), "score_mod");
  refuse_if(!spec.mods.mask.empty(), "mask_mod");
  for (const SpecFlag& flag : spec_flags)
    refuse_if(spec.*flag.member && !flag.suits_key_indices, flag.name);
}

class AttentionReader {
 public:
  AttentionReader() {
    for (const EntryKey& key : keys_) names_.push_back(key.name);
    names_.insert(names_.end(), {"mod_inputs", "shapes"});
  }

  void add(const JsonNode& entry) {
    entry.expect_keys(names_);
    entry.require("dtype", R"("bf16")");
    entry.require("head_dim", "128");
    check_size(entry);
    std::vector<Spec> specs(1);
    for (const EntryKey& key : keys_) {
      if (const auto values = entry.find(key.name)) specs = multiplied(specs, key, *values);
    }
    if (const auto inputs = entry.find("mod_inputs")) add_inputs(specs, *inputs);
    const auto field = [&](std::string_view key) {
      return entry.find(key).value_or(entry).field();
    };
    const std::array fields{field("kv_dtype"),  field("v_dtype"),        field("out_dtype"),
                            field("bias"),      field("block_descales"), field("dropout"),
                            field("backward"),  field("kv_format"),      field("head_dim"),
                            field("v_head_dim")};
    const std::string derivative = entry.find("score_mod_derivative")
                                       ? field("score_mod_derivative")
                                       : "the score_mod_derivative of " + entry.field();
    const std::string quantize = field("quantize");
    for (Spec& spec : specs) {
      check_quantize(quantize, spec);
      check_kv_format(spec, {fields[7], fields[8], fields[9]});
      check_dtypes(spec, {fields[0], fields[1], fields[2], fields[3], fields[4]});
      check_training(spec, {fields[5], fields[6], derivative});
      check_key_indices(spec, field);
      spec.drop_needless_flags();
      specs_.insert(spec);
    }
    if (const auto shapes = entry.find("shapes")) add_shapes(*shapes, specs);
    if (specs_.size() > max_specs) refuse_size(entry, "one entry too many");
  }

  AttentionEntries entries() const { return {{specs_.begin(), specs_.end()}, workloads_}; }

 private:
  void add_shapes(const JsonNode& shapes, const std::vector<Spec>& specs) {
    constexpr std::size_t max_shapes = 10'000;
    shape_count_ += shapes.items().size() * specs.size();
    if (shape_count_ > max_shapes)
      shapes.reject(fmt::format("keep all shapes, times their combinations, to {}", max_shapes));
    read_shapes(shapes, specs, workloads_);
  }

  [[noreturn]] static void refuse_size(const JsonNode& entry, std::string_view value) {
    refuse(entry.field(), value, fmt::format("keep to {} combinations in all", max_specs));
  }

  void check_size(const JsonNode& entry) {
    double combinations = 1;
    for (const EntryKey& key : keys_) {
      if (const auto values = entry.find(key.name))
        combinations *= static_cast<double>(values->choices().size());
    }
    if (combinations > max_specs)
      refuse_size(entry, fmt::format("{:.0f} combinations", combinations));
    specs_with_repeats_ += combinations;
    if (specs_with_repeats_ > max_specs_with_repeats) refuse_size(entry, "one repeat too many");

    for (const std::string_view key :
         {"score_mod", "score_mod_derivative", "mask_mod", "mod_inputs"}) {
      const auto texts = entry.find(key);
      if (!texts) continue;
      const std::vector<JsonNode> items = texts->items();
      const double copies =
          combinations / static_cast<double>(key == "mod_inputs" ? 1 : items.size());
      for (const JsonNode& item : items)
        mod_bytes_ += copies * static_cast<double>(item.text().size());
      if (mod_bytes_ > max_mod_bytes) texts->reject("keep the mods of all combinations to 64 MiB");
    }
  }

  static std::vector<Spec> multiplied(const std::vector<Spec>& specs, const EntryKey& key,
                                      const JsonNode& values) {
    std::vector<Spec> product;
    for (const JsonNode& value : values.choices()) {
      for (const Spec& spec : specs) key.set(product.emplace_back(spec), value);
    }
    return product;
  }

  static void add_inputs(std::vector<Spec>& specs, const JsonNode& inputs) {
    for (const JsonNode& node : inputs.items()) {
      const std::string field = node.field();
      const ModInputType input = ModInputType::parse(field, node.text());
      for (Spec& spec : specs) spec.mods.add_input(field, input);
    }
  }

  std::vector<EntryKey> keys_ = combining_keys();
  std::vector<std::string_view> names_;
  std::set<Spec> specs_;
  Workloads workloads_;
  std::size_t shape_count_ = 0;
  double specs_with_repeats_ = 0;
  double mod_bytes_ = 0;
};

}  // namespace

std::optional<DType> read_other_dtype(const JsonNode& node) {
  const std::string name = node.is_text() ? normalised(node.text()) : "";
  if (name == "same" || name == "auto") return std::nullopt;
  return node.one_of(dtype_names);
}

AttentionEntries read_attention(const JsonNode& entries) {
  AttentionReader reader;
  for (const JsonNode& entry : entries.items()) reader.add(entry);
  return reader.entries();
}

}  // namespace attnjit
