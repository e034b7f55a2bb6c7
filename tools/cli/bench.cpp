#include <algorithm>
#include <chrono>

#include "cli/tile_trace.hpp"
#include "cli/verbs.hpp"
#include "harness/device_problem.hpp"
#include "harness/race.hpp"
#include "runtime/engine.hpp"

namespace attnjit::cli {
namespace {

using harness::Stream;

/// Only the scores that the mask leaves count, though a mask_mod is not asked.
double count_flops(const harness::Problem& problem) {
  const harness::Sizes sizes = problem.sizes();
  const bool alike = problem.q_lens.empty() && problem.kv_lens.empty();
  std::int64_t scores = 0;
  for (std::int64_t batch = 0;
       batch < (alike ? std::min<std::int64_t>(sizes.batch, 1) : sizes.batch); ++batch) {
    for (std::int64_t query = 0; query < sizes.q_len; ++query)
      scores += std::ssize(problem.seen_keys({batch, query, 0}));
  }
  return 2.0 * static_cast<double>(scores * (alike ? sizes.batch : 1)) *
         static_cast<double>(sizes.heads * (sizes.head_dim + sizes.v_head_dim));
}

template <class Measure>
double median(int rounds, Measure measure) {
  constexpr int warm_up_rounds = 3;
  for (int round = 0; round < warm_up_rounds; ++round) measure();
  std::vector<double> samples(rounds);
  std::ranges::generate(samples, measure);
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

template <class Work>
double host_seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Few enough calls that the driver's queue never fills.
template <class Work>
double host_seconds_each(int rounds, Work work) {
  constexpr int calls = 100;
  return median(rounds, [&] {
    ATTNJIT_GPU(synchronise);
    return host_seconds([&] {
             for (int i = 0; i < calls; ++i) work();
           }) /
           calls;
  });
}

/// The host time of launching a kernel that does nothing.
double bare_launch_seconds(int rounds, const Stream& stream, const Settings& settings) {
  const Driver& gpu = driver();
  const ContextScope scope(gpu, stream.get(), std::nullopt);
  const Target target = scope.context().device->target;
  const Program empty{"empty", R"(extern "C" __global__ void empty(int) {})", {}, {}, target, {}};
  const std::string binary =
      target.is_amd()
          ? find_compiler({target, gpu.version(), settings.hiprtc})->compile(empty).binary
          : ".version 7.0\n.target sm_70\n.address_size 64\n.entry empty(.param .u32 unused) { "
            "ret; }";
  int unused = 0;
  const Launch launch{
      gpu.load(scope.context(), binary, empty.entry, 0), 1, 32, 0, &unused, stream.get(), false};
  return host_seconds_each(rounds, [&] { gpu.launch(launch); });
}

}  // namespace

Report bench(const CommonOptions& common, const CallOptions& call, const BenchOptions& options) {
  const harness::Problem problem = call.random_problem(0);
  harness::DeviceProblem device = call.upload(problem);
  const Runtime first(common.runtime());
  if (call.backward) first.forward(device.args);
  if (!call.backward) device.args.lse = {};  // As in the call that `explain` describes.
  const Support support =
      call.backward ? first.query_backward(device.args, device.backward) : first.query(device.args);
  const harness::DeviceBuffer workspace(support.workspace_bytes + 16);
  ATTNJIT_GPU(synchronise);
  device.args.workspace = {workspace.data(), workspace.size()};
  const Stream stream;
  std::unique_ptr<Runtime> runtime;
  const auto attend = [&] {
    if (call.backward) {
      runtime->backward(device.args, device.backward, stream.get());
    } else {
      runtime->forward(device.args, stream.get());
    }
  };
  const double first_call = host_seconds([&] {
    runtime = std::make_unique<Runtime>(common.runtime());
    attend();
  });

  const harness::RepeatedCall repeated(stream, attend);
  const double seconds = median(options.rounds, [&] { return repeated.seconds_each(); });

  // Backward has five products for forward's two.
  const double tflops = (call.backward ? 2.5 : 1) * count_flops(problem) / seconds / 1e12;
  const std::string kernel = kernel_name(call.kernel_on_gpu(device.args, common));
  const std::string& gpu = driver().current_device().name;
  Report report{
      {{"kernel", kernel}, {"gpu", gpu}, {"microseconds", seconds * 1e6}, {"tflops", tflops}},
      fmt::format("{} on {}: {:.1f} us, {:.1f} TFLOP/s\n", kernel, gpu, seconds * 1e6, tflops)};
  if (options.latency) {
    const bool compiled = runtime->stats().compiles > 0;
    const double warm_call = host_seconds_each(options.rounds, attend);
    const double bare_launch =
        bare_launch_seconds(options.rounds, stream, Settings::gather(common.runtime()));
    report.json["latency"] = {{"first_call_ms", first_call * 1e3},
                              {"first_call_compiled", compiled},
                              {"warm_call_us", warm_call * 1e6},
                              {"bare_launch_us", bare_launch * 1e6}};
    report.text += fmt::format(
        "host time: first call {:.1f} ms ({}), warm call {:.2f} us, bare launch {:.2f} us\n",
        first_call * 1e3, compiled ? "compiled" : "from the cache", warm_call * 1e6,
        bare_launch * 1e6);
  }
  if (!options.trace.empty()) {
    trace_tiles(Settings::gather(common.runtime()), device, call.backward, repeated, options.trace,
                report);
  }
  return report;
}

}  // namespace attnjit::cli
