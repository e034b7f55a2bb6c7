#include "gpu/random_cases.hpp"

#include <fmt/ranges.h>

#include "support/mods.hpp"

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
  const Mask& mask = problem.options.mask;
  return fmt::format(
      "q {} k {} lengths {} {} causal {} top-left {} offset {} {} window {} {} chunk {} from {} "
      "sink tokens {} prefix {} {} "
      "scale {} cap {} ragged {} {} slack {} page {} compressed {} pads {} indexed {} "
      "invariant {} latent {} append {} rotary {} positions {} cells {} {} {} ranges {} {} scales "
      "moved {}",
      problem.q.shape, problem.k.shape, problem.q_lens, problem.kv_lens, mask.is_causal,
      mask.alignment == Alignment::top_left, mask.offset, problem.offsets, mask.window_left,
      mask.window_right, mask.chunk, mask.key_start, mask.sink_tokens, mask.prefix,
      problem.prefixes, problem.options.scale.value_or(NAN), problem.options.softcap,
      storage.ragged_q, storage.ragged_kv, storage.slack, storage.page_size,
      storage.compressed_table, problem.left_pads, storage.indexed_cache,
      problem.options.batch_invariant, storage.values_in_keys, problem.append.count,
      problem.append.cos.has_value(), problem.shaped.tree_positions.has_value(),
      problem.shaped.cells.has_value(), problem.shaped.cell_queries, problem.shaped.cell_keys,
      problem.ranges.value_or(Array{}).values, mask.ranges_in_window, storage.scales_follow_rows);
}

RandomCase RandomCases::draw(const Spec& spec, int alignment) {
  Sizes sizes = draw_sizes(spec);
  // No sample of rows gives the gradients of the keys, so the reference must do all.
  while (spec.backward && element_count(sizes.lse()) * sizes.kv_len > most_scores_)
    sizes = draw_sizes(spec);
  const Mask mask = draw_mask(spec.mask);
  if (spec.row_format().is_mla()) sizes.kv_heads = 1;
  RandomCase drawn{Problem::random(spec.float_dtype(), sizes, mask, random_()), {}};
  if (one_in(3)) add_drift(drawn.problem.k, one_in(2));
  if (spec.has_scaled_rows()) vary_sizes(drawn.problem);
  drawn.problem.quantise(spec);
  draw_lengths(spec.layout, drawn);
  draw_scores(spec, drawn.problem);
  draw_cache(spec, drawn);
  if (spec.bidirectional_ranges) draw_ranges(drawn.problem);
  draw_descales(spec, drawn.problem);
  draw_shaped_masks(spec, drawn.problem);
  drawn.problem.mods = host_mods(spec, sizes, random_());
  Storage& storage = drawn.storage;
  for (Placement* placement : {&storage.q, &storage.k, &storage.v, &storage.out})
    *placement = draw_placement(alignment);
  storage.lse = draw_placement(1);
  storage.bias = draw_placement(1);
  return drawn;
}

RandomCase RandomCases::draw_step(const Spec& spec) {
  const auto context = [&] { return between(0, 1 << between(4, 13)); };
  std::vector<int> q_lens(pick({1, 3, 7, 18}), pick({1, 1, 1, 2, 5}));
  for (int turns = pick({0, 0, 1, 2}); turns > 0; --turns) q_lens.push_back(between(6, 90));
  if (one_in(3)) q_lens.push_back(between(100, 400));
  for (int i = 1; i < std::ssize(q_lens); ++i) std::swap(q_lens[i], q_lens[between(0, i)]);
  std::vector<int> kv_lens = q_lens;
  for (int& length : kv_lens) length += context();

  const bool latent =
      (spec.head_dim > spec.v_head_dim && spec.head_dim > 256) || spec.row_format().is_mla();
  const std::int64_t kv_heads = latent ? 1 : between(1, 2);
  const Sizes sizes{std::ssize(q_lens),
                    std::ranges::max(q_lens),
                    std::ranges::max(kv_lens),
                    kv_heads * pick({1, 4, 7, 16}),
                    kv_heads,
                    spec.head_dim,
                    spec.v_head_dim};
  RandomCase drawn{Problem::random(spec.float_dtype(), sizes, draw_mask(spec.mask), random_()), {}};
  Problem& problem = drawn.problem;
  if (spec.has_scaled_rows()) vary_sizes(problem);
  problem.quantise(spec);
  problem.q_lens = q_lens;
  problem.kv_lens = kv_lens;
  problem.options.batch_invariant = one_in(4);
  draw_scores(spec, problem);
  if (spec.bidirectional_ranges) draw_ranges(problem);
  drawn.storage.ragged_q = true;
  drawn.storage.page_size = pick({1, 2, 16, 16, 64});
  drawn.storage.values_in_keys = latent;
  if (latent) problem.share_values();
  return drawn;
}

/// So that neighbouring scales differ, along the keys and along a row.
void RandomCases::vary_sizes(Problem& problem) {
  for (Array* array : {&problem.k, &problem.v}) {
    float size = 1;
    for (std::size_t i = 0; i < array->values.size(); ++i) {
      if (i % 48 == 0) size = pick({1.F, 1.F, 0.5F, 2.F, 0.125F, 0.F});
      array->values[i] *= size;
    }
  }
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
  if (problem.options.mask.offset != 0 && one_in(2)) {
    problem.options.mask.offset = 0;
    problem.offsets = draw_each(sizes, -50, 300);
  }
  if (problem.options.mask.prefix != 0 && one_in(2)) {
    problem.options.mask.prefix = 0;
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

/// They overlap, are empty or reversed, and reach outside the sequence. Most lie near its queries.
void RandomCases::draw_ranges(Problem& problem) {
  const std::int64_t batches = one_in(5) ? 1 : problem.sizes().batch;
  const int count = pick({0, 1, 1, 3, 3, 9, 40, 300});
  Array ranges = Array::filled(DType::int32, {batches, count, 2}, 0);
  for (std::int64_t index = 0; index < batches * count; ++index) {
    if (count > 9 && !one_in(count / 6)) continue;
    const SequenceMask sequence = problem.sequence(index / count);
    const auto span = [&] {
      return pick({between(-3, 9), between(0, 150), between(0, 150), between(0, 2500)});
    };
    const auto inside =
        static_cast<int>(sequence.offset) + between(-20, static_cast<int>(sequence.q_len));
    ranges.values[2 * index] = static_cast<float>(inside - span());
    ranges.values[2 * index + 1] = static_cast<float>(inside + span());
  }
  problem.ranges = ranges;
  problem.options.mask.ranges_in_window = one_in(2);
}

void RandomCases::draw_scores(const Spec& spec, Problem& problem) {
  const Sizes sizes = problem.sizes();
  // Large scales make the weights peaked.
  problem.options.scale = pick<std::optional<float>>({{}, {}, {}, 1.F, 8.F, -0.2F, 0.F});
  if (spec.softcap) problem.options.softcap = pick({1.5F, 30.F, 50.F});
  if (spec.dropout) {
    problem.options.dropout.rate = pick({0.1, 0.5, 0.9});
    problem.dropout_seed = between(0, 1 << 23);
  }
  if (spec.sinks) {
    const DType dtype = std::array{DType::fp32, DType::bf16, DType::fp16}.at(sizes.kv_len % 3);
    problem.sinks = Array::normal(dtype, {sizes.heads}, random_(), 4);
  }
  if (spec.alibi && one_in(2)) {
    problem.options.alibi.first_head = between(0, 9);
    problem.options.alibi.heads =
        problem.options.alibi.first_head + static_cast<int>(sizes.heads) + between(0, 9);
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

void RandomCases::draw_cache(const Spec& spec, RandomCase& drawn) {
  Problem& problem = drawn.problem;
  Storage& storage = drawn.storage;
  const Sizes sizes = problem.sizes();
  if (spec.layout == Layout::ragged && !storage.ragged_kv) {
    storage.indexed_cache = one_in(2) && !spec.backward;
    if (one_in(2)) problem.left_pads = draw_each(sizes, 0, 70);
  }
  storage.values_in_keys =
      !spec.unusual_v && sizes.v_head_dim <= sizes.head_dim && one_in(sizes.head_dim > 256 ? 2 : 8);
  if (spec.has_scaled_rows()) {
    storage.values_in_keys |= spec.row_format().is_mla();
    storage.scales_follow_rows = storage.mla_scales_apart = one_in(2);
  }
  if (storage.values_in_keys) problem.share_values();

  if (!one_in(3) || sizes.q_len > sizes.kv_len || spec.backward) return;
  const bool one_each = storage.ragged_q || !problem.q_lens.empty() || !one_in(4);
  problem.append.count =
      one_each ? static_cast<int>(sizes.q_len) : between(1, static_cast<int>(sizes.kv_len));
  for (std::size_t batch = 0; batch < problem.kv_lens.size(); ++batch) {
    const auto count = static_cast<int>(problem.appended(static_cast<std::int64_t>(batch)));
    problem.kv_lens[batch] = std::max(problem.kv_lens[batch], count);
  }
  const int pairs = static_cast<int>(sizes.head_dim) / 2;
  if (storage.values_in_keys || one_in(3) || pairs == 0) return;
  if (is_quantised(spec.dtype) || spec.block_descales) return;
  problem.append.interleaved = one_in(2);
  problem.append.draw_tables(pick({problem.q.dtype, DType::fp32}), sizes.kv_len + sizes.q_len + 70,
                             pick({pairs, std::max(pairs / 2, 1), between(1, pairs)}), random_());
}

void RandomCases::draw_descales(const Spec& spec, Problem& problem) {
  const Sizes sizes = problem.sizes();
  HostDescales& descales = problem.descales;
  if (spec.block_descales) {
    descales.k_block = pick({16, 48, 64, 256});
    if (is_quantised(spec.dtype)) descales.q_block = pick({0, 1, 50, 128});
  }
  const auto vary = [&](std::optional<Array>& descale, std::int64_t heads, std::int64_t rows,
                        int block, bool divides) {
    if (!descale) return;
    const std::int64_t blocks = block > 0 ? (rows + block - 1) / block : 1;
    *descale = Array::filled(
        DType::fp32,
        {one_in(2) ? 1 : sizes.batch, pick<std::int64_t>({1, sizes.kv_heads, heads}), blocks},
        descale->values[0]);
    const bool odd = one_in(5);
    for (float& value : descale->values) {
      // Only a power of two lets new keys be divided by it exactly, once rotated or in 16 bits.
      const bool is_exact = problem.append.cos || (problem.append.count > 0 &&
                                                   (spec.float_descales || spec.has_scaled_rows()));
      value *= is_exact ? pick({0.5F, 1.F, 2.F}) : static_cast<float>(between(50, 200)) / 100;
      if (odd) value *= pick({1.F, -1.F, divides ? 1.F : 0.F});
    }
  };
  const bool appends = problem.append.count > 0;
  descales.as_numbers = sizes.kv_len % 2 == 0;
  vary(descales.q, sizes.heads, sizes.q_len, descales.q_block, false);
  vary(descales.k, sizes.kv_heads, sizes.kv_len, descales.k_block, appends);
  vary(descales.v, sizes.kv_heads, 0, 0, appends);
  vary(descales.out, sizes.heads, 0, 0, true);
}

void RandomCases::draw_tree(Problem& problem) {
  const Sizes sizes = problem.sizes();
  problem.shaped.tree = Array::coins({sizes.batch, 1, sizes.q_len, sizes.q_len}, random_(), 0.7);
  const bool keys_differ = problem.append.cos && problem.append.count != sizes.q_len;
  if (problem.options.mask.alignment == Alignment::top_left || keys_differ || problem.ranges ||
      one_in(4))
    return;
  Array positions = Array::filled(DType::int32, {sizes.batch, sizes.q_len}, 0);
  for (std::int64_t batch = 0; batch < sizes.batch; ++batch) {
    const SequenceMask sequence = problem.sequence(batch);
    const auto first = static_cast<int>(std::max<std::int64_t>(sequence.offset, 0));
    const int last = std::max(static_cast<int>(sequence.kv_len) - 1, first);
    for (std::int64_t node = 0; node < sequence.q_len; ++node)
      positions.values[batch * sizes.q_len + node] = static_cast<float>(between(first, last));
  }
  problem.shaped.tree_positions = positions;
}

/// Whole regions are kept or hidden, so that blocks of every kind occur.
Array RandomCases::draw_booleans(Shape shape) {
  if (element_count(shape) > 1 << 20) shape[0] = shape[1] = 1;
  Array mask = Array::coins(shape, random_(), pick({0.1, 0.5, 0.95}));
  const std::int64_t size = pick({64, 100, 256});
  const std::uint32_t salt = random_();
  for (std::int64_t i = 0; i < std::ssize(mask.values); ++i) {
    const std::int64_t row = i / shape[3];
    const std::int64_t kind =
        (salt + i % shape[3] / size + row % shape[2] / size * 3 + row / shape[2]) % 4;
    if (kind < 2) mask.values[i] = static_cast<float>(kind);
  }
  return mask;
}

void RandomCases::draw_shaped_masks(const Spec& spec, Problem& problem) {
  const Sizes sizes = problem.sizes();
  ShapedMasks& shaped = problem.shaped;
  const auto broadcast = [&](Shape shape) {
    for (std::int64_t& extent : shape) extent = one_in(4) ? 1 : extent;
    return shape;
  };
  if (spec.tree_mask) draw_tree(problem);
  if (spec.bit_mask) shaped.bits = draw_booleans({sizes.batch, 1, sizes.q_len, sizes.kv_len});
  if (spec.bool_mask)
    shaped.booleans =
        draw_booleans(broadcast({sizes.batch, sizes.heads, sizes.q_len, sizes.kv_len}));
  if (spec.packed_mask) {
    shaped.packed = draw_booleans(
        {one_in(2) ? 1 : sizes.batch, one_in(3) ? sizes.heads : 1, sizes.q_len, sizes.kv_len});
  }
  if (spec.block_mask || (spec.has_element_mask() && one_in(3))) {
    const int queries = shaped.cell_queries = pick({128, 64, 16, between(5, 300)});
    const int keys = shaped.cell_keys = pick({128, 64, 256, between(5, 300)});
    shaped.cells =
        Array::coins({one_in(3) ? 1 : sizes.batch, one_in(2) ? 1 : sizes.heads,
                      (sizes.q_len + queries - 1) / queries, (sizes.kv_len + keys - 1) / keys},
                     random_(), pick({0.15, 0.6, 0.9}));
  }
}

Placement RandomCases::draw_placement(int alignment) {
  return {pick<std::array<int, 4>>({{0, 1, 2, 3}, {0, 2, 1, 3}, {1, 0, 2, 3}}),
          std::int64_t{alignment} * between(0, 2), std::int64_t{alignment} * between(0, 3),
          alignment == 1 ? pick({1, 1, 2, -1}) : 1};
}

}  // namespace attnjit::test
