// Preparing a deployment, and what the runtime reports.
#include <future>

#include "runtime/fixture.hpp"

namespace attnjit::test {
namespace {

/// Its deployment has six kernels on the sm_80 GPU.
struct Deployed : QuickCompiler {
  Deployed() {
    options.config = files.write(
        "deploy.json", R"({"version": 1, "attention": {"dtype": "fp32", "head_dim": [15, 31]}})");
    options.log = [this](const Event& event) {
      const std::scoped_lock lock(mutex);
      events.push_back(event);
    };
  }

  std::int64_t count(EventKind kind) const {
    return std::ranges::count(events, kind, &Event::kind);
  }

  TempFolder files;
  std::mutex mutex;
  std::vector<Event> events;
};

}  // namespace

TEST_CASE_METHOD(Deployed, "after prepare, a call reads, compiles and loads nothing") {
  const Runtime runtime(options);
  runtime.prepare({.device = ampere_gpu, .jobs = 3});
  CHECK(stand_in::current_context() == nullptr);
  CHECK(stand_in::modules_loaded() == 7);
  fs::remove_all(cache.path());
  runtime.forward(call_on(ampere_gpu, 31));
  CHECK(stand_in::modules_loaded() == 7);
  CHECK(runtime.stats().compiles == 7);
  CHECK(runtime.stats().disk_hits == 0);
  CHECK(count(EventKind::warning) == 1);  // That the kernel is a slow one, once it is used.
}

TEST_CASE_METHOD(Deployed, "prepare takes the stream's context, else the current one") {
  const Runtime runtime(options);
  void* context = stand_in::create_context(ampere_gpu);
  void* stream = stand_in::create_stream(context);
  runtime.prepare({}, stream);
  stand_in::set_current_context(context);
  runtime.prepare();
  CHECK(stand_in::modules_loaded() == 7);
  CHECK_THAT(error_of([&] { runtime.prepare({.device = hopper_gpu}, stream); }).what(),
             has("stream is on GPU 1: pass a stream of GPU 0"));
  CHECK(stand_in::current_context() == context);
}

TEST_CASE_METHOD(Deployed, "prepare refuses what it cannot do") {
  const Runtime runtime(options);
  CHECK(error_of([&] { runtime.prepare({.device = 2}); }).field() == "device");
  CHECK(error_of([&] { runtime.prepare({.jobs = -1}); }).field() == "jobs");
  CHECK(error_of([&] { Runtime().prepare(); }).field() == "the deployment");
  options.compile = CompilePolicy::forbid;
  CHECK_THAT(error_of([&] { Runtime(options).prepare({.device = ampere_gpu}); }).what(),
             has(R"({"dtype": "fp32", "head_dim": 15, "mask": "none"})") && has(cache.path()));
}

TEST_CASE_METHOD(Deployed, "the counters and the log agree on hits, misses and compile time") {
  const Runtime cold(options);
  cold.prepare({.device = ampere_gpu});
  double seconds = 0;
  for (const Event& event : events) {
    CHECK_THAT(event.message, has(event.kernel) && has("attnjit_") && has("sm_80"));
    if (event.kind == EventKind::compiled) seconds += event.seconds;
  }
  CHECK(count(EventKind::miss) == 7);
  CHECK(count(EventKind::compiled) == 7);
  CHECK(cold.stats().misses == 7);
  CHECK(seconds > 0);
  CHECK(std::abs(cold.stats().compile_seconds - seconds) < 1e-9);

  const Runtime warm(options);
  warm.prepare({.device = ampere_gpu});
  CHECK(count(EventKind::hit) == 7);
  CHECK(warm.stats().disk_hits == 7);
  CHECK(warm.stats().misses == 0);
}

TEST_CASE_METHOD(QuickCompiler, "a log callback that throws fails no call") {
  options.log = [](const Event&) { throw std::runtime_error("from the callback"); };
  Runtime(options).forward(call_on(ampere_gpu));
  CHECK(stand_in::launches().size() == 1);
}

TEST_CASE_METHOD(QuickCompiler, "two runtimes on one cache compile a kernel once") {
  const Runtime first(options);
  const Runtime second(options);
  const ForwardArgs args = call_on(ampere_gpu);
  stand_in::hold_compiles();
  auto compiling = std::async(std::launch::async, [&] { first.forward(args); });
  stand_in::wait_for_held_compile();
  auto waiting = std::async(std::launch::async, [&] { second.forward(args); });
  CHECK(waiting.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
  stand_in::release_compiles();
  compiling.get();
  waiting.get();
  CHECK(second.stats().compiles == 0);
  CHECK(second.stats().disk_hits == 1);
}

}  // namespace attnjit::test
