#include "gpu/random_cases.hpp"

#include <fmt/ranges.h>

namespace attnjit::test {

using namespace harness;

namespace {

/// Keys that grow along the sequence make the running maximum drift.
void add_drift(Array& k, bool rising) {
  const std::int64_t width = k.shape[2] * k.shape[3];
  for (std::int64_t i = 0; i < std::ssize(k.values); ++i) {
    const double along =
        static_cast<double>(i / width % k.shape[1]) / static_cast<double>(k.shape[1]);
    k.values[i] = round_to(k.dtype, k.values[i] * (1 + 23 * (rising ? along : 1 - along)));
  }
}

}  // namespace

std::string RandomCase::describe() const {
  const Mask& mask = problem.mask;
  return fmt::format(
      "q {} k {} lengths {} {} causal {} top-left {} offset {} {} window {} {} chunk {} from {} "
      "sink tokens {} prefix {} {} "
      "scale {} cap {} ragged {} {} slack {} page {} compressed {}",
      problem.q.shape, problem.k.shape, problem.q_lens, problem.kv_lens, mask.is_causal,
      mask.alignment == Alignment::top_left, mask.offset, problem.offsets, mask.window_left,
      mask.window_right, mask.chunk, mask.key_start, mask.sink_tokens, mask.prefix,
      problem.prefixes, problem.scale.value_or(NAN), problem.softcap, storage.ragged_q,
      storage.ragged_kv, storage.slack, storage.page_size, storage.compressed_table);
}

RandomCase RandomCases::draw(const Spec& spec, int alignment) {
  const Sizes sizes = draw_sizes(spec);
  const Mask mask = draw_mask(spec.mask);
  RandomCase drawn{Problem::random(spec.dtype, sizes, mask, random_()), {}};
  if (one_in(3)) add_drift(drawn.problem.k, one_in(2));
  draw_lengths(spec.layout, drawn);
  draw_scores(spec, drawn.problem);
  Storage& storage = drawn.storage;
  for (Placement* placement : {&storage.q, &storage.k, &storage.v, &storage.out})
    *placement = draw_placement(alignment);
  storage.lse = draw_placement(1);
  storage.bias = draw_placement(1);
  return drawn;
}

Sizes RandomCases::draw_sizes(const Spec& spec) {
  const auto length = [&] {
    return pick({between(1, 20), between(1, 600), 64 * between(1, 7) + between(-1, 1)});
  };
  if (one_in(12))
    return {between(33, 70), between(1, 3), between(1, 90), 2, 1, spec.head_dim, spec.v_head_dim};
  if (one_in(12))
    return {between(1, 2), between(1, 5),  length(), pick({28, 71, 130}), 1,
            spec.head_dim, spec.v_head_dim};
  const int kv_heads = between(1, 2);
  const int heads = kv_heads * pick({1, 1, 2, 3, 4, 7});
  return {between(1, 3),
          one_in(4) ? between(1, 4) : length(),
          length() + (one_in(6) ? 2048 : 0),
          heads,
          kv_heads,
          spec.head_dim,
          spec.v_head_dim};
}

Mask RandomCases::draw_mask(MaskKind kind) {
  const auto span = [&] { return pick({between(1, 10), between(1, 400), 128}); };
  Mask mask{.is_causal = kind == MaskKind::causal || (kind != MaskKind::none && !one_in(3))};
  if (one_in(3)) {
    mask.alignment = Alignment::top_left;
    mask.offset = pick({0, between(-100, 400)});
  }
  if (kind < MaskKind::window) return mask;
  if (one_in(3)) {
    mask.chunk = span();
    mask.key_start = pick({0, between(0, 1000)});
  }
  if (kind == MaskKind::window ? mask.chunk == 0 || one_in(2) : !one_in(4))
    mask.window_left = span() - 1;
  if (one_in(2)) mask.window_right = span() - 1;
  if (kind == MaskKind::window) return mask;
  if (one_in(2)) mask.sink_tokens = span();
  if (mask.sink_tokens == 0 || one_in(3)) mask.prefix = span();
  return mask;
}

std::vector<int> RandomCases::draw_each(const Sizes& sizes, int low, int high) {
  std::vector<int> values(sizes.batch);
  for (int& value : values)
    value = one_in(8) ? low : pick({high, between(low, high), between(low, high)});
  return values;
}

void RandomCases::draw_lengths(Layout layout, RandomCase& drawn) {
  if (layout == Layout::dense) return;
  Problem& problem = drawn.problem;
  const Sizes sizes = problem.sizes();
  if (!one_in(3)) problem.q_lens = draw_each(sizes, 0, static_cast<int>(sizes.q_len));
  problem.kv_lens = draw_each(sizes, 0, static_cast<int>(sizes.kv_len));
  if (problem.mask.offset != 0 && one_in(2)) {
    problem.mask.offset = 0;
    problem.offsets = draw_each(sizes, -50, 300);
  }
  if (problem.mask.prefix != 0 && one_in(2)) {
    problem.mask.prefix = 0;
    problem.prefixes = draw_each(sizes, 0, 300);
  }
  Storage& storage = drawn.storage;
  storage.ragged_q = !one_in(3);
  storage.ragged_kv = one_in(2);
  storage.filler = pick({NAN, HUGE_VALF});
  if (layout == Layout::ragged) storage.slack = pick({0, 0, 5});
  if (layout == Layout::paged) {
    storage.page_size = pick({1, 12, 16, 16, 19, 64, 256, 384});
    storage.compressed_table = one_in(2);
  }
}

void RandomCases::draw_scores(const Spec& spec, Problem& problem) {
  const Sizes sizes = problem.sizes();
  // Large scales make the weights peaked.
  problem.scale = pick<std::optional<float>>({{}, {}, {}, 1.F, 8.F, -0.2F, 0.F});
  if (spec.softcap) problem.softcap = pick({1.5F, 30.F, 50.F});
  if (spec.sinks) problem.sinks = Array::normal(DType::fp32, {sizes.heads}, random_(), 4);
  if (spec.alibi && one_in(2)) {
    problem.alibi_first_head = between(0, 9);
    problem.alibi_heads = problem.alibi_first_head + static_cast<int>(sizes.heads) + between(0, 9);
  } else if (spec.alibi) {
    const Shape shape = pick({Shape{sizes.heads}, Shape{sizes.batch, sizes.heads}});
    problem.slopes = Array::normal(DType::fp32, shape, random_(), 0.1F);
  }
  if (spec.bias) {
    Shape shape{sizes.batch, sizes.heads, sizes.q_len, sizes.kv_len};
    for (std::int64_t& extent : shape) extent = one_in(3) ? 1 : extent;
    if (element_count(shape) > 1 << 20) shape[0] = shape[1] = 1;
    problem.bias = Array::normal(*spec.bias, shape, random_(), 3);
  }
}

Placement RandomCases::draw_placement(int alignment) {
  return {pick<std::array<int, 4>>({{0, 1, 2, 3}, {0, 2, 1, 3}, {1, 0, 2, 3}}),
          std::int64_t{alignment} * between(0, 2), std::int64_t{alignment} * between(0, 3),
          alignment == 1 ? pick({1, 1, 2, -1}) : 1};
}

}  // namespace attnjit::test
