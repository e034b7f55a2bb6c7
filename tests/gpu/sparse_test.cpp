// Sparse attention. Rows that no list names hold NaN in every one of these calls.
#include "gpu/fixture.hpp"
#include "gpu/random_cases.hpp"

namespace attnjit::test {
namespace {

/// The heads of a GQA group pick the main loop.
struct Kind {
  Spec spec;
  int least_group, most_group;
  bool values_in_keys = false;
};

Spec listed(Spec spec, std::initializer_list<bool Spec::*> flags = {}) {
  spec.key_indices = true;
  for (const auto flag : flags) spec.*flag = true;
  return spec;
}

class ListedCases : RandomCases {
 public:
  explicit ListedCases(const Kind& kind) : RandomCases(seed_of(kind.spec)), kind_(kind) {}

  RandomCase draw(int most_keys) {
    const Spec& spec = kind_.spec;
    const int kv_heads = kind_.values_in_keys ? 1 : between(1, 3);
    Sizes sizes{1,
                pick({1, 2, 5}),
                0,
                std::int64_t{kv_heads} * between(kind_.least_group, kind_.most_group),
                kv_heads,
                spec.head_dim,
                spec.v_head_dim};
    Storage storage;
    storage.page_size = pick({0, 0, 1, 7, 64});
    storage.extra_page_size = pick({0, 2, 16});
    storage.values_in_keys = kind_.values_in_keys;
    storage.mla_scales_apart = one_in(3);
    storage.scales_follow_rows = one_in(3);
    if (spec.head_dim == 576 && one_in(2)) storage.q_rope_dim = 64;

    const int block_size = spec.key_blocks ? pick({2, 5, 16, 64, 128, 256}) : 1;
    HostLists lists{draw_list(sizes, storage.page_size, block_size, most_keys)};
    if (spec.key_blocks && !one_in(4)) lists.draw_last_keys(between(0, 999));
    if (spec.extra_key_indices) {
      lists.extra = draw_list(sizes, storage.extra_page_size, spec.key_blocks ? pick({1, 3}) : 1,
                              most_keys / 2);
    }
    sizes.kv_len = lists.first.keys + (lists.extra ? lists.extra->keys : 0);

    Problem problem = Problem::random(spec.float_dtype(), sizes, {}, between(0, 999));
    problem.quantise(spec);
    if (kind_.values_in_keys) problem.share_values();
    problem.lists = std::move(lists);
    if (one_in(3)) problem.options.scale = pick({-0.1F, 0.3F});
    if (spec.softcap) problem.options.softcap = 3;
    if (spec.sinks) problem.sinks = Array::normal(DType::fp32, {sizes.heads}, 1, 3);
    if (spec.max_scores) problem.options.max_scores = Tensor(nullptr, DType::fp32, {sizes.heads});
    return {std::move(problem), storage};
  }

 private:
  /// The cache may end within a block, and has so few that indices repeat.
  HostList draw_list(const Sizes& sizes, int page_size, int block_size, int most_keys) {
    const int page = std::max(page_size, 1);
    const int keys = page * between(1, 500 / page);
    const int blocks = (keys + block_size - 1) / block_size;
    const int width = between(1, std::max(most_keys / block_size / pick({1, 1, 8}), 2));
    const Shape shape{sizes.q_len, one_in(2) ? 1 : sizes.kv_heads, width};
    HostList list{Array::filled(DType::int32, shape, -1), keys, block_size};
    for (auto row = list.indices.values.begin(); row != list.indices.values.end(); row += width) {
      const bool has_holes = !one_in(3);
      std::generate_n(row, one_in(3) ? between(0, width) : width, [&] {
        const bool is_hole = has_holes && one_in(6);
        return static_cast<float>(is_hole ? pick({-1, -1, -7, INT32_MIN, blocks, 1 << 30})
                                          : between(0, blocks - 1));
      });
    }
    if (one_in(2))
      list.draw_counts(one_in(2) ? Shape{sizes.q_len} : Shape{sizes.q_len, sizes.kv_heads},
                       between(0, 999));
    return list;
  }

  Kind kind_;
};

class Sparse : public Gpu {
 protected:
  static void check_random(Kind kind, int cases, int most_keys = 900) {
    kind.spec = native(kind.spec);
    ListedCases random(kind);
    for (int number = 0; number < cases; ++number) {
      const RandomCase drawn = random.draw(most_keys);
      CAPTURE(config_entry(kind.spec), number, drawn.describe());
      check_each_family(drawn.problem, drawn.storage);
    }
  }

  /// Each token names distinct keys.
  static Problem top_k(const Sizes& sizes, std::int64_t width, int block_size = 1) {
    Problem problem = Problem::random(native(DType::bf16), sizes);
    problem.lists = {
        HostList::random({sizes.q_len, sizes.kv_heads, width}, sizes.kv_len, block_size, 1, 0)};
    return problem;
  }
};

constexpr auto key_blocks = &Spec::key_blocks;
constexpr auto extra = &Spec::extra_key_indices;

}  // namespace

TEST_CASE_METHOD(Sparse, "random key lists with blocks and a second cache", "[features]") {
  const Spec spec = listed({DType::bf16, 64, 64}, {key_blocks, extra, &Spec::sinks});
  check_random({spec, 1, 24}, 8, 600);
}

TEST_CASE_METHOD(Sparse, "random key lists for GQA") {
  for (const Kind& kind :
       {Kind{listed({DType::bf16, 128, 128}), 1, 16}, Kind{listed({DType::fp16, 128, 128}), 17, 80},
        Kind{listed({DType::bf16, 128, 128}, {key_blocks}), 8, 32},
        Kind{listed({DType::bf16, 192, 128}, {extra, &Spec::max_scores}), 1, 4},
        Kind{listed({DType::fp16, 256, 256}, {extra, &Spec::softcap, &Spec::sinks}), 12, 20},
        Kind{listed({DType::fp32, 32, 48}, {key_blocks, extra}), 1, 8},
        Kind{listed({DType::bf16, 36, 20}), 1, 8}})
    check_random(kind, 8);
}

TEST_CASE_METHOD(Sparse, "random key lists with a second cache at odd head dims") {
  const Kind kind{native(listed({DType::bf16, 36, 21}, {extra})), 1, 24};
  ListedCases random(kind);
  for (int number = 0; number < 6; ++number) {
    const RandomCase drawn = random.draw(600);
    CAPTURE(number, drawn.describe());
    check_matches(drawn.problem, run(unforced_runtime(), drawn.problem, drawn.storage));
  }
}

TEST_CASE_METHOD(Sparse, "random key lists for MLA") {
  for (const Kind& kind :
       {Kind{listed({DType::bf16, 576, 512}), 8, 128, true},
        Kind{listed({DType::bf16, 512, 512}, {extra, &Spec::sinks}), 8, 128, true},
        Kind{listed({DType::fp16, 576, 512}, {key_blocks, extra, &Spec::max_scores}), 33, 70,
             true}})
    check_random(kind, 8);
}

TEST_CASE_METHOD(Sparse, "random key lists in 8 bits") {
  for (const Kind& kind : {Kind{modes[1].on(listed({DType::bf16, 128, 128}, {key_blocks})), 8, 32},
                           Kind{modes[0].on(listed({DType::bf16, 128, 128}, {extra})), 8, 32},
                           Kind{modes[5].on(listed({DType::bf16, 64, 64})), 1, 8},
                           Kind{modes[1].on(listed({DType::bf16, 576, 512})), 17, 64, true}})
    check_random(kind, 6);
}

TEST_CASE_METHOD(Sparse, "random key lists over caches with scales") {
  for (const Kind& kind :
       {Kind{in_format(KvFormat::mla_656, listed({DType::bf16, 576, 512})), 8, 128, true},
        Kind{in_format(KvFormat::mla_584, listed({DType::bf16, 512, 512}, {extra, &Spec::sinks})),
             8, 70, true},
        Kind{in_format(KvFormat::mla_528, listed({DType::bf16, 512, 512}, {extra})), 33, 64, true},
        Kind{
            in_format(KvFormat::token_scales, listed({DType::bf16, 128, 128}, {key_blocks, extra})),
            8, 24},
        Kind{in_format(KvFormat::nvfp4, listed({DType::fp16, 128, 128}, {extra})), 1, 16}})
    check_random(kind, 6);
}

TEST_CASE_METHOD(Sparse, "a prefill of many tokens takes its lists in turn", "[hardware]") {
  Storage storage;
  storage.page_size = 128;
  check_each_family(top_k({1, 3000, 2048, 32, 2, 128}, 4, 128), storage);
  Problem mla = top_k({1, 700, 4096, 128, 1, 576, 512}, 1024);
  mla.share_values();
  storage.values_in_keys = true;
  check_each_family(mla, storage);
}

TEST_CASE_METHOD(Sparse, "an index or a count out of range sets the fault, and a hole does not") {
  Problem problem = top_k({1, 2, 64, 4, 2, 128}, 20);
  HostList& list = problem.lists.value().first;
  list.indices.values[3] = -5;
  list.indices.values[39] = 64;  // It is the last of the first token's second list.
  const auto [count, fault] = GENERATE(std::pair(19.F, 0), std::pair(20.F, +ATTNJIT_FAULT_PAGE),
                                       std::pair(-1.F, +ATTNJIT_FAULT_LENGTH));
  list.counts = Array::filled(DType::int32, {2}, count);
  for_each_family([&](const Runtime& runtime) {
    DeviceProblem device(problem);
    const DeviceArray word(Array::integers({0}));
    device.args.fault = word.tensor();
    runtime.forward(device.args);
    check_matches(problem, device.answer());
    CHECK(word.download().values[0] == static_cast<float>(fault));
  });
}

TEST_CASE_METHOD(Sparse, "lists with no room give 0") {
  check_each_family(top_k({1, 3, 64, 4, 2, 128}, 0));
}

TEST_CASE_METHOD(Sparse, "a batch-invariant token has the same bits among any others") {
  Problem many = top_k({1, 40, 2048, 16, 2, 128}, 1500);
  many.options.batch_invariant = true;
  Problem one = many;
  for (Array* array : {&one.q, &one.lists.value().first.indices}) {
    array->shape[array->shape.size() - 3] = 1;
    array->values.resize(element_count(array->shape));
  }
  for_each_family([&](const Runtime& runtime) {
    const Answer alone = run(runtime, one);
    check_matches(one, alone);
    Array among = run(runtime, many).out;
    among.values.resize(alone.out.values.size());
    CHECK(identical(alone.out, among));
  });
}

}  // namespace attnjit::test
