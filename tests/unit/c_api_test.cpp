#include <cstddef>

#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {

// Compiled programs rely on these.
static_assert(sizeof(attnjit_tensor) == 96);
static_assert(offsetof(attnjit_forward_args, workspace) == 488);
static_assert(offsetof(attnjit_forward_args, refuse_simt) == 524);
static_assert(offsetof(attnjit_forward_args, tree_mask) == 1832);
static_assert(offsetof(attnjit_forward_args, probabilities) == 3320);
static_assert(offsetof(attnjit_append_args, fault) == 880);
static_assert(offsetof(attnjit_merge_args, merged) == 24);
static_assert(sizeof(attnjit_mod_input) == 112);
static_assert(offsetof(attnjit_runtime_options, family) == 28);
static_assert(offsetof(attnjit_runtime_options, log_user_data) == 56);
static_assert(offsetof(attnjit_prepare_args, jobs) == 16);
static_assert(offsetof(attnjit_stats, wait_seconds) == 56);
static_assert(offsetof(attnjit_event, seconds) == 32);
static_assert(offsetof(attnjit_error, message) == 40);

TEST_CASE("a query needs no pointers, no GPU and no compiler") {
  const ScopedVariable no_compiler("ATTNJIT_NVRTC", "/nowhere");
  const ScopedVariable any_family("ATTNJIT_FAMILY", "");
  const Runtime runtime;
  ForwardArgs args = args_for({.q_len = 100, .kv_len = 100});
  CHECK(runtime.query(args, "sm_90a").family == Family::hopper);
  CHECK(runtime.query(args, "sm_90a").workspace_bytes < 80'000'000);
  CHECK(runtime.query(args, "sm_80").family == Family::warp);
  args.refuse_simt = true;
  CHECK_FALSE(runtime.query(args, "gfx1030"));
  const auto refusal = runtime.query(args, "gfx1030").refusal;
  CHECK((refusal && refusal->code() == ErrorCode::unsupported && refusal->value() == "gfx1030"));
}

TEST_CASE("the C ABI takes structs of a later header, unless they use what it lacks") {
  attnjit_runtime* runtime = nullptr;
  REQUIRE(attnjit_runtime_create(nullptr, &runtime) == ATTNJIT_OK);
  struct {
    attnjit_forward_args args = args_for({}).to_c();
    std::int64_t later_field = 0;
  } later;
  attnjit_support support{sizeof support, 0, 0, 0};
  const auto query = [&] { return attnjit_query(runtime, &later.args, "sm_80", &support); };

  later.args.size = sizeof later;
  CHECK(query() == ATTNJIT_OK);
  CHECK(support.family == ATTNJIT_FAMILY_WARP);
  later.later_field = 1;
  CHECK(query() == ATTNJIT_UNSUPPORTED);
  later.args.size = 0;
  CHECK(query() == ATTNJIT_INVALID_ARGUMENT);
  CHECK_THAT(attnjit_last_error()->message, has("args.size is 0: set it to the sizeof"));
  attnjit_runtime_destroy(runtime);
}

TEST_CASE("the C ABI takes options and stats of their first sizes, and goes no further") {
  attnjit_runtime_options options{};
  options.size = 32;
  options.record = "/no/such/folder/recording.json";
  attnjit_runtime* runtime = nullptr;
  REQUIRE(attnjit_runtime_create(&options, &runtime) == ATTNJIT_OK);
  attnjit_stats stats{32, 7, 7, 7, 7, 7, 7, 7};
  REQUIRE(attnjit_get_stats(runtime, &stats) == ATTNJIT_OK);
  CHECK(stats.compile_seconds == 0);
  CHECK(stats.misses == 7);
  attnjit_runtime_destroy(runtime);
}

TEST_CASE("the C ABI refuses null pointers and unknown constants by name") {
  const auto refused_field = [](attnjit_status status) -> std::string {
    return status == ATTNJIT_INVALID_ARGUMENT ? attnjit_last_error()->field : "";
  };
  attnjit_runtime* runtime = nullptr;
  attnjit_runtime_options options{};
  options.size = sizeof options;
  options.family = 258;
  CHECK(refused_field(attnjit_runtime_create(&options, &runtime)) == "options.family");
  CHECK(refused_field(attnjit_runtime_create(nullptr, nullptr)) == "runtime");
  CHECK(refused_field(attnjit_forward(nullptr, nullptr, nullptr)) == "runtime");
  REQUIRE(attnjit_runtime_create(nullptr, &runtime) == ATTNJIT_OK);
  CHECK(refused_field(attnjit_forward(runtime, nullptr, nullptr)) == "args");
  CHECK(refused_field(attnjit_get_stats(runtime, nullptr)) == "stats");
  const attnjit_prepare_args device_alone{sizeof device_alone, 0, 1, 0};
  CHECK(refused_field(attnjit_prepare(runtime, &device_alone, nullptr)) == "has_device");
  attnjit_runtime_destroy(runtime);
}

}  // namespace attnjit::test
