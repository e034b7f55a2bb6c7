#include <algorithm>

#include <fmt/ranges.h>

#include "cli/verbs.hpp"
#include "harness/device_problem.hpp"
#include "harness/npy.hpp"
#include "harness/quantized.hpp"
#include "runtime/engine.hpp"

namespace attnjit::cli {
namespace {

using harness::Array;
using harness::NpyFile;
using harness::Problem;

/// The files' shapes are checked before their values are read, which may take long.
Problem read_problem(const CallOptions& call, const RunOptions& options) {
  std::array files{NpyFile(options.q), NpyFile(options.k), NpyFile(options.v)};
  // With no flag the files must agree. With one, all are floats on their way to being rounded.
  const auto outline = [&](const NpyFile& file) {
    return Array{call.dtype ? DType::fp32 : file.outline().dtype, file.outline().shape, {}};
  };
  const Problem problem{outline(files[0]), outline(files[1]), outline(files[2])};
  const auto view = [](const Array& array) { return Tensor(nullptr, array.dtype, array.shape); };
  harness::Shape out = problem.q.shape;
  if (!out.empty() && !problem.v.shape.empty()) out.back() = problem.v.shape.back();
  const ForwardArgs shapes{.q = view(problem.q),
                           .k = view(problem.k),
                           .v = view(problem.v),
                           .out = {nullptr, problem.q.dtype, out}};
  Call::checked(shapes.to_c());
  const ForwardArgs described = call.shapes(problem.q.dtype, problem.sizes());
  Call::checked(described.to_c());
  const auto read = [&](NpyFile& file) {
    Array array = std::move(file).read();
    if (call.dtype) array.dtype = DType::fp32;
    return array;
  };
  return call.completed({read(files[0]), read(files[1]), read(files[2])}, described, options.seed);
}

Array true_output(const Problem& problem, Array out) {
  if (!problem.descales.out) return out;
  out.dtype = DType::fp32;
  for (float& value : out.values) value *= problem.descales.out->values[0];
  return out;
}

/// An output with a column for each key, if a file is named for it.
class Dump {
 public:
  Dump(std::string path, const ForwardArgs& args, Tensor& output) : path_(std::move(path)) {
    if (path_.empty()) return;
    harness::Shape shape(args.lse.shape().begin(), args.lse.shape().end());
    shape.push_back(args.lengths.max_k);
    output = array_.emplace(DType::fp32, shape).tensor();
  }

  void save() const {
    if (array_) harness::write_npy(path_, array_->download());
  }

 private:
  std::string path_;
  std::optional<harness::DeviceArray> array_;
};

/// As many rows as the reference gets through in about two seconds.
std::int64_t affordable_rows(const harness::Sizes& sizes) {
  constexpr std::int64_t products = 1'000'000'000;
  return std::max<std::int64_t>(
      16, products / ((sizes.kv_len + 1) * (sizes.head_dim + sizes.v_head_dim + 64)));
}

void check_gradients(const Problem& problem, const harness::DeviceProblem& device, Report& report) {
  const harness::GradientVerdict verdict =
      judge(problem, CallOptions::upstream(problem), device.gradients());
  report.succeeded = report.succeeded && verdict.passed;
  report.json["check"]["passed"] = report.succeeded;
  report.json["check"]["gradients"] = verdict.text;
  report.text +=
      fmt::format("the gradients {}: {}\n", verdict.passed ? "match" : "DIFFER", verdict.text);
}

}  // namespace

Report run(const CommonOptions& common, const CallOptions& call, const RunOptions& options) {
  if (options.check && call.has_mods())
    refuse("--check", "given with a mod", "leave it out, since the reference cannot run C++ text");
  const Runtime runtime(common.runtime());
  const Problem problem =
      options.q.empty() ? call.random_problem(options.seed) : read_problem(call, options);
  const harness::Sizes sizes = problem.sizes();
  if (options.check && call.backward &&
      harness::element_count(sizes.lse()) > 10 * affordable_rows(sizes))
    refuse("--check", "given with --backward at this size",
           "use fewer queries, keys or heads, since the reference must go through all");
  harness::DeviceProblem device = call.upload(problem);
  const Dump scores(options.scores, device.args, device.args.scores);
  const Dump probabilities(options.probabilities, device.args, device.args.probabilities);
  runtime.forward(device.args);
  if (call.backward) runtime.backward(device.args, device.backward);
  scores.save();
  probabilities.save();
  const harness::Answer answer = device.answer();
  if (!options.out.empty()) harness::write_npy(options.out, true_output(problem, answer.out));
  if (!options.lse.empty()) harness::write_npy(options.lse, answer.lse);

  const Traits traits = call.kernel_on_gpu(device.args, common);
  const std::string kernel = kernel_name(traits);
  const std::string& gpu = driver().current_device().name;
  Report report{{{"kernel", kernel},
                 {"gpu", gpu},
                 {"shape", answer.out.shape},
                 {"compiles", runtime.stats().compiles}},
                fmt::format("ran {} on {}\n", kernel, gpu)};
  for (const auto& [name, array] : answer.returned) {
    report.json[name] = array.values;
    report.text += fmt::format("{}: {:.4g}\n", name, fmt::join(array.values, " "));
  }
  if (options.check) {
    const bool has_narrow_v = is_quantised(traits.spec.v_dtype());
    const harness::Verdict verdict =
        problem.options.quantize.empty()
            ? judge(problem, answer, affordable_rows(sizes))
            : judge_quantized(problem, has_narrow_v, answer, affordable_rows(sizes));
    const std::int64_t rows = std::ssize(answer.lse.values);
    report.succeeded = verdict.passed();
    report.json["check"] = {{"passed", verdict.passed()},
                            {"error", verdict.error},
                            {"allowed", verdict.allowed},
                            {"rows_checked", verdict.rows},
                            {"rows", rows}};
    report.text += fmt::format("{} the fp64 reference: {} (of {})\n",
                               verdict.passed() ? "matches" : "DIFFERS from", verdict.text(), rows);
  }
  if (options.check && call.backward) check_gradients(problem, device, report);
  return report;
}

}  // namespace attnjit::cli
