#include "config/shape_entry.hpp"

#include <algorithm>

namespace attnjit {
namespace {

constexpr int usual_page_size = 16;

bool has_window(const Spec& spec) { return spec.mask >= MaskKind::window; }
bool has_pages(const Spec& spec) { return spec.layout == Layout::paged; }

Workload read_shape(const JsonNode& shape, std::span<const Spec> specs) {
  shape.expect_keys({"batch", "q_len", "kv_len", "heads", "kv_heads", "window", "page_size"});
  const auto count_or = [&](std::string_view key, int usual) {
    const auto node = shape.find(key);
    return node ? node->count() : usual;
  };
  const int q_len = shape.require("q_len", "2048").count();
  const int heads = shape.require("heads", "32").count();
  const int kv_heads = count_or("kv_heads", heads);
  if (heads % kv_heads != 0)
    shape.require("kv_heads", "").reject(fmt::format("use a number that divides {}", heads));

  if (std::ranges::count(specs, MaskKind::window, &Spec::mask) > 0) shape.require("window", "4096");
  if (const auto window = shape.find("window"); window && std::ranges::none_of(specs, has_window))
    window->reject(R"(leave it out, or give the entry "mask": "window")");
  if (const auto size = shape.find("page_size"); size && std::ranges::none_of(specs, has_pages))
    size->reject(R"(leave it out, or give the entry "layout": "paged")");
  const int kv_len = count_or("kv_len", q_len);
  return {.batch = count_or("batch", 1),
          .q_len = q_len,
          .kv_len = kv_len,
          .heads = heads,
          .kv_heads = kv_heads,
          .window = std::min(count_or("window", kv_len), kv_len),
          .page_size = count_or("page_size", usual_page_size)};
}

}  // namespace

void read_shapes(const JsonNode& shapes, std::span<const Spec> specs, Workloads& workloads) {
  for (const JsonNode& node : shapes.items()) {
    const Workload shape = read_shape(node, specs);
    for (const Spec& spec : specs) {
      Workload own = shape;
      if (!has_window(spec)) own.window = 0;
      if (!has_pages(spec)) own.page_size = 0;
      if (std::vector<Workload>& list = workloads[spec.forward()];
          add_if_new(list, own) && list.size() > Workload::most_for_a_spec)
        shapes.reject(fmt::format("keep to {} for a combination", Workload::most_for_a_spec));
    }
  }
}

}  // namespace attnjit
