// Also built with ThreadSanitizer.
#include <future>
#include <latch>

#include "runtime/fixture.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(ColdCache, "16 threads on a cold cache compile each key once") {
  const Runtime runtime(options);
  const std::array calls{call_on(hopper_gpu, 64), call_on(hopper_gpu, 7), call_on(ampere_gpu, 7),
                         call_on(ampere_gpu, 9)};
  constexpr int threads = 16;
  constexpr int calls_each = 20;
  std::latch together(threads);
  std::vector<std::future<void>> results(threads);
  for (int thread = 0; thread < threads; ++thread) {
    results[thread] = std::async(std::launch::async, [&, thread] {
      together.arrive_and_wait();
      for (int i = 0; i < calls_each; ++i) runtime.forward(calls[(thread + i) % calls.size()]);
    });
  }
  for (std::future<void>& result : results) result.get();
  CHECK(runtime.stats().compiles == calls.size());
  CHECK(stand_in::modules_loaded() == std::ssize(calls));
  CHECK(stand_in::launches().size() == std::size_t{threads} * calls_each);
}

TEST_CASE_METHOD(QuickCompiler, "runtimes prepare, record and evict side by side") {
  const TempFolder files;
  options.config = files.write(
      "deploy.json", R"({"version": 1, "attention": {"dtype": "fp32", "head_dim": [7, 15, 23]}})");
  options.record = files.path() / "recorded.json";
  options.cache_max_bytes = 5000;
  std::vector<std::future<Stats>> results(4);
  for (std::future<Stats>& result : results) {
    result = std::async(std::launch::async, [&] {
      const Runtime runtime(options);
      runtime.prepare({.device = ampere_gpu, .jobs = 4});
      runtime.forward(call_on(ampere_gpu));
      return runtime.stats();
    });
  }
  for (std::future<Stats>& result : results) {
    const Stats stats = result.get();
    CHECK(stats.compiles + stats.disk_hits == 9);
    CHECK(stats.cache_errors == 0);
  }
}

TEST_CASE_METHOD(QuickCompiler, "hits in memory and on disk do not queue behind a compile") {
  const ForwardArgs in_memory = call_on(ampere_gpu, 16);
  const ForwardArgs on_disk = call_on(ampere_gpu, 32);
  const ForwardArgs cold = call_on(ampere_gpu, 48);
  Runtime(options).forward(on_disk);
  const Runtime runtime(options);
  runtime.forward(in_memory);

  stand_in::hold_compiles();
  auto compiling = std::async(std::launch::async, [&] { runtime.forward(cold); });
  stand_in::wait_for_held_compile();
  runtime.forward(in_memory);
  runtime.forward(on_disk);
  CHECK(stand_in::launches().size() == 4);
  stand_in::release_compiles();
  compiling.get();
  CHECK(runtime.stats().compiles == 2);
  CHECK(runtime.stats().disk_hits == 1);
}

}  // namespace attnjit::test

#ifdef __SANITIZE_THREAD__
/// NVRTC is not instrumented, so the sanitizer sees its calls to libc but not the atomics that
/// order them. Accesses by attnjit's own code are all still checked.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "called_from_lib:libnvrtc.so";
}
#endif
