#include "runtime/fixture.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(QuickCompiler,
                 "a call runs where its tensors live and restores the caller's context") {
  const Runtime runtime(options);
  void* const primary = stand_in::primary_context(ampere_gpu);
  void* const own = stand_in::create_context(ampere_gpu);
  void* const elsewhere = stand_in::primary_context(hopper_gpu);
  const auto context_of_launch = [&](void* current, void* owner, void* stream) {
    stand_in::set_current_context(current);
    runtime.forward(call_on(ampere_gpu, 16, owner), stream);
    CHECK(stand_in::current_context() == current);
    return stand_in::launches().back().context;
  };
  CHECK(context_of_launch(nullptr, nullptr, nullptr) == primary);
  CHECK(context_of_launch(elsewhere, nullptr, nullptr) == primary);
  CHECK(context_of_launch(own, nullptr, nullptr) == own);
  CHECK(context_of_launch(elsewhere, own, nullptr) == own);
  CHECK(context_of_launch(nullptr, nullptr, stand_in::create_stream(own)) == own);
  CHECK(context_of_launch(primary, nullptr, stand_in::create_stream(own)) == own);
  CHECK(stand_in::modules_loaded() == 2);
  CHECK(runtime.stats().compiles == 1);
}

TEST_CASE_METHOD(QuickCompiler, "a recreated context gets its own module") {
  const Runtime runtime(options);
  void* const first = stand_in::create_context(ampere_gpu);
  stand_in::set_current_context(first);
  runtime.forward(call_on(ampere_gpu));
  stand_in::destroy_context(first);
  REQUIRE(stand_in::create_context(ampere_gpu) == first);
  runtime.forward(call_on(ampere_gpu));
  CHECK(stand_in::modules_loaded() == 2);
}

TEST_CASE_METHOD(QuickCompiler, "mixed devices and host pointers are refused by name") {
  const Runtime runtime(options);
  const ForwardArgs good = call_on(ampere_gpu);
  void* const foreign_stream = stand_in::create_stream(stand_in::primary_context(hopper_gpu));
  CHECK(error_of([&] { runtime.forward(good, foreign_stream); }).field() == "stream");

  ForwardArgs args = good;
  args.v = call_on(hopper_gpu).v;
  CHECK_THAT(error_of([&] { runtime.forward(args); }).what(),
             has("v.data is on GPU 0: move it to GPU 1"));
  const std::vector<char> host(1 << 20);
  args.v = moved(args.v, host.data());
  CHECK_THAT(error_of([&] { runtime.forward(args); }).what(),
             has("v.data") && has("not device memory"));
  CHECK(stand_in::launches().empty());
  CHECK(stand_in::current_context() == nullptr);
}

TEST_CASE_METHOD(QuickCompiler, "cold work is done in relaxed capture mode") {
  stand_in::set_capturing(true);
  Runtime(options).forward(call_on(ampere_gpu));
  CHECK(stand_in::launches().size() == 1);
}

TEST_CASE_METHOD(ColdCache, "the host never touches what a call points to") {
  const Runtime runtime(options);
  for (const int device : {hopper_gpu, ampere_gpu}) {
    ForwardArgs args = call_on(device, 64);
    args.workspace = {const_cast<char*>(stand_in::allocate(device)), 4096};
    runtime.forward(args);
  }
  const auto launches = stand_in::launches();
  REQUIRE(launches.size() == 2);
  CHECK_THAT(launches[0].kernel, has("hopper"));
  CHECK_THAT(launches[1].kernel, has("warp"));
}

TEST_CASE_METHOD(ColdCache, "sm_margin leaves multiprocessors free, with no recompile") {
  const Runtime runtime(options);
  const int device = GENERATE(hopper_gpu, ampere_gpu);
  ForwardArgs args = args_for({.batch = 500, .q_len = 128, .head_dim = 64}, DType::bf16,
                              stand_in::allocate(device));
  for (const int margin : {1, 32}) {
    args.sm_margin = margin;
    runtime.forward(args);
    CHECK(stand_in::launches().back().blocks == 132U - margin);
  }
  CHECK(runtime.stats().compiles == 1);
  args.sm_margin = 132;
  CHECK(error_of([&] { runtime.forward(args); }).field() == "sm_margin");
}

TEST_CASE_METHOD(ColdCache, "decode's CTA groups keep within sm_margin, and leave few more idle") {
  const Runtime runtime(options);
  ForwardArgs args = args_for({.batch = 500, .kv_len = 128, .heads = 24, .head_dim = 64},
                              DType::bf16, stand_in::allocate(hopper_gpu));
  for (args.sm_margin = 0; args.sm_margin < 132; ++args.sm_margin) {
    runtime.forward(args);
    const double share = stand_in::launches().back().blocks / (132.0 - args.sm_margin);
    CHECK((share >= 0.95 && share <= 1));
  }
}

TEST_CASE_METHOD(ColdCache,
                 "a forbidden compile names the call's own entry, whatever runs before it") {
  options.compile = CompilePolicy::forbid;
  ForwardArgs args =
      args_for({.q_len = 300, .kv_len = 300}, DType::fp16, stand_in::allocate(hopper_gpu));
  args.mods.mask = "return key > 3;";
  CHECK_THAT(error_of([&] { Runtime(options).forward(args); }).what(),
             has(config_entry(call_of(args).spec)));
  CHECK(stand_in::launches().empty());
}

TEST_CASE_METHOD(ColdCache, "a call allocates only without a workspace, and frees what it does") {
  const Runtime runtime(options);
  ForwardArgs args =
      args_for({.kv_len = 5000, .head_dim = 64}, DType::bf16, stand_in::allocate(hopper_gpu));
  stand_in::set_capturing(true);
  runtime.forward(args);
  args.workspace = {const_cast<char*>(stand_in::allocate(hopper_gpu)),
                    runtime.query(args, "sm_90a").workspace_bytes};
  runtime.forward(args);
  CHECK(stand_in::allocations() == 1);
  CHECK(stand_in::releases() == 1);
  CHECK_THAT(stand_in::launches().back().kernel, has("merge"));
  args.workspace.bytes = 4096;
  CHECK(error_of([&] { runtime.forward(args); }).field() == "workspace_bytes");
  CHECK(stand_in::launches().size() == 4);
}

TEST_CASE_METHOD(QuickCompiler, "a captured call takes memory that its graph has yet to allocate") {
  const Runtime runtime(options);
  void* const stream = stand_in::create_stream(stand_in::primary_context(ampere_gpu));
  const char* const reserved = stand_in::allocate(ampere_gpu);
  stand_in::remove_allocation(reserved);
  const ForwardArgs all =
      args_for({.q_len = 64, .kv_len = 64, .head_dim = 16}, DType::bf16, reserved);
  ForwardArgs one = call_on(ampere_gpu);
  one.q = all.q;
  CHECK(error_of([&] { runtime.forward(one, stream); }).field() == "q.data");

  stand_in::set_capturing(true);
  runtime.forward(one, stream);
  runtime.forward(all, stream);
  CHECK(stand_in::launches().size() == 2);
  CHECK(stand_in::launches().back().device == ampere_gpu);

  CHECK(error_of([&] { runtime.forward(one); }).field() == "q.data");
  const std::vector<char> host(1 << 20);
  one.v = moved(one.v, host.data());
  CHECK(error_of([&] { runtime.forward(one, stream); }).field() == "v.data");
  one.v = call_on(hopper_gpu).v;
  CHECK_THAT(error_of([&] { runtime.forward(one, stream); }).what(), has("v.data is on GPU 0"));
}

TEST_CASE_METHOD(ColdCache, "grids follow a green context's multiprocessors") {
  const Runtime runtime(options);
  ForwardArgs args = args_for({.batch = 500, .q_len = 128, .kv_len = 256, .head_dim = 64},
                              DType::bf16, stand_in::allocate(hopper_gpu));
  const auto blocks = [&](void* stream, int margin = 0) {
    args.sm_margin = margin;
    runtime.forward(args, stream);
    return stand_in::launches().back().blocks;
  };
  void* const green = stand_in::create_green_context(hopper_gpu, 120);
  void* const stream = stand_in::create_stream(green);
  stand_in::set_capturing(true);
  CHECK(blocks(stream) == 120);
  CHECK(blocks(nullptr) == 132);
  CHECK(blocks(stream, 8) == 112);
  CHECK(blocks(stream, 124) == 8);
  stand_in::set_current_context(green);
  CHECK(blocks(nullptr) == 120);
  stand_in::destroy_context(green);
  REQUIRE(stand_in::create_green_context(hopper_gpu, 16) == green);
  CHECK(blocks(nullptr) == 16);
  CHECK(runtime.stats().compiles == 1);
}

TEST_CASE_METHOD(QuickCompiler, "a green context's stream serves where cuStreamGetCtx refuses it") {
  stand_in::set_version(12060);
  void* const green = stand_in::create_green_context(ampere_gpu, 16);
  Runtime(options).forward(call_on(ampere_gpu), stand_in::create_stream(green));
  CHECK(stand_in::launches().back().context == green);
}

TEST_CASE_METHOD(ColdCache, "a driver that is too old is named") {
  stand_in::set_version(12020);
  CHECK_THAT(error_of([&] { Runtime(options).forward(call_on(hopper_gpu)); }).what(),
             has("12.2") && has("12.3"));
}

}  // namespace attnjit::test
