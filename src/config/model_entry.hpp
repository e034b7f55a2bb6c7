// A "models" entry of a deployment file: a config.json, and how the model is served.
#pragma once

#include <set>

#include "config/json_node.hpp"
#include "config/model.hpp"
#include "config/model_callers.hpp"

namespace attnjit {

class ModelEntry {
 public:
  std::filesystem::path config;  ///< The file, or its folder.
  ModelOverrides overrides;

  /// Reads every key but "config".
  explicit ModelEntry(const JsonNode& entry);

  /// All that prefill, decode and training may call. Refuses what does not suit the model.
  std::vector<Spec> specs(const Model& model) const;

  /// What was understood of the model, and what its user should know.
  std::string describe(const Model& model) const;

 private:
  template <class Value>
  struct Given {
    std::set<Value> values;
    std::string field;
  };

  std::set<DType> float_kv_dtypes() const;
  std::set<DType> dtypes(const Model& model) const;
  std::vector<Spec> plain_specs(const Model& model) const;
  std::vector<Spec> sparse_specs(const Model& model) const;
  std::vector<Spec> with_kv_dtypes(const std::vector<Spec>& specs) const;
  std::vector<Spec> with_kv_formats(const std::vector<Spec>& specs, const Model& model) const;
  std::set<Layout> layouts(const Model& model) const;
  void check_ranks(const Model& model) const;

  std::set<DType> dtypes_;
  std::set<Layout> layouts_;
  Given<std::optional<DType>> kv_dtypes_{{std::nullopt}, {}};  ///< Unset for that of Q.
  Given<KvFormat> kv_formats_;
  Given<int> ranks_;
  std::optional<Caller> caller_;
  bool training_ = false;
  bool has_pages_ = false;
  bool tree_mask_ = false;
  bool lse_ = false;
};

}  // namespace attnjit
