#include "config/tuning_file.hpp"
#include "families/hopper/budget.hpp"
#include "families/warp/hardware.hpp"
#include "resolve/candidates.hpp"
#include "resolve/steps.hpp"
#include "runtime/settings.hpp"
#include "support/eight_bit.hpp"
#include "support/helpers.hpp"
#include "support/mods.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

constexpr std::string_view tuned_choice = R"({
  "target": "sm_90a",
  "attention": {"dtype": "bf16", "head_dim": 128},
  "shape": {"batch": 3, "q_len": 2000, "heads": 8, "kv_heads": 2},
  "plan": "hopper-128x64-q2-kv4-turns"})";

std::string tuning_text(std::string_view choices) {
  return fmt::format(R"({{"version": 1, "choices": [{}]}})", choices);
}

std::string choice_with(std::string_view old, std::string_view replacement) {
  std::string text(tuned_choice);
  return text.replace(text.find(old), old.size(), replacement);
}

Workloads workloads_of(std::string_view keys) {
  const std::string text = fmt::format(
      R"({{"version": 1, "attention": {{"dtype": "bf16", "head_dim": 64, {}}}}})", keys);
  return Deployment::parse(text, "/deploy.json").workloads;
}

std::vector<Spec> specs_to_tune(Target target) {
  std::vector<Spec> specs;
  for (const auto& [qk, v] :
       {std::pair(32, 32), {64, 64}, {96, 96}, {128, 128}, {192, 128}, {256, 256}, {576, 512}}) {
    Spec biased{DType::fp16, qk, v, MaskKind::causal, Layout::ragged};
    biased.bias = DType::fp32;
    for (const Spec& spec :
         {Spec{DType::bf16, qk, v}, Spec{DType::fp16, qk, v, MaskKind::window, Layout::paged},
          biased, modes[0].on({DType::bf16, qk, v}), modes[1].on({DType::bf16, qk, v})})
      specs.push_back(nearest_on(target, spec));
  }
  return specs;
}

}  // namespace

TEST_CASE("a tuning file of version 1 stays readable") {
  const TuningFile file = TuningFile::parse(R"({"version": 1, "choices": [{
    "target": "sm_90a",
    "attention": {"dtype": "bf16", "head_dim": 128, "mask": "window", "layout": "paged"},
    "shape": {"batch": 8, "q_len": 1, "kv_len": 5000, "heads": 32, "kv_heads": 8, "window": 4096,
              "page_size": 64},
    "plan": "hopper-64x64-q2-kv4-split",
    "gpu": "NVIDIA H100",
    "speedup": 1.05}]})",
                                            "t.json");
  const Spec spec{DType::bf16, 128, 128, MaskKind::window, Layout::paged};
  const Workload workload{8, 1, 5000, 32, 8, 4096, 64};
  const std::string plan = "hopper-64x64-q2-kv4-split";
  CHECK(file.choices == std::vector<Choice>{{{90}, spec, workload, plan, "NVIDIA H100", 1.05}});
  Forced forced;
  CHECK(impose_plan(forced, spec, {90}, workload, plan));
  CHECK(impose_plan(forced, {DType::bf16, 128, 128}, {80}, {}, "warp-64x64-w4x1-held"));
}

TEST_CASE("a tuning file reads back as it was written") {
  Spec modded{DType::fp16, 192, 128, MaskKind::prefix};
  add_score_mod(modded);
  const TuningFile file{{{{90}, {DType::bf16, 64, 64}, {2, 100, 300, 8, 2}, "a", "\"GPU\"", 1.125},
                         {{.gfx = 0x942}, modded, {1, 9, 9, 1, 1, 5}, "b", "", {}}}};
  CHECK(TuningFile::parse(file.text(), "t.json").choices == file.choices);
  CHECK(TuningFile::parse(TuningFile().text(), "t.json").choices.empty());
}

TEST_CASE("a bad tuning file is refused with its place and a remedy") {
  const auto changed = [](std::string_view old, std::string_view replacement) {
    return tuning_text(choice_with(old, replacement));
  };
  const std::vector<std::array<std::string, 3>> cases{
      {R"({"version": 2, "plans": 1})", "/version", "upgrade"},
      {R"({"choices": []})", "/version", "add it"},
      {R"({"version": 1})", "/choices", "add it"},
      {R"({"version": 1, "attention": []})", "the top level", "name a tuning file"},
      {changed("plan", "plna"), "line 5: /choices/0/plna", "did you mean plan"},
      {changed("sm_90a", "sm_50"), "/choices/0/target", "sm_70"},
      {changed("128}", "[64, 128]}"), "/choices/0/attention", "no lists"},
      {changed("128}", R"(128, "backward": true})"), "/choices/0/attention", "forward"},
      {changed("bf16", "fp8_e4m3_fnuz"), "/choices/0/attention", "use fp8_e4m3"},
      {changed("2000", "0"), "/choices/0/shape/q_len", "from 1"},
      {changed(R"("kv_heads": 2)", R"("kv_heads": 3)"), "/shape/kv_heads", "divides 8"},
      {changed("batch", "window"), "/shape/window", "leave it out"},
      {changed("batch", "page_size"), "/shape/page_size", "leave it out"},
      {tuning_text(choice_with("2000", "1500") + "," + std::string(tuned_choice)), "/choices/1",
       "keep one"}};
  for (const auto& [text, field, remedy] : cases) {
    CAPTURE(text);
    const Error error = error_of([&] { TuningFile::parse(text, "t.json"); });
    CHECK(error.code() == ErrorCode::invalid_config);
    CHECK_THAT(error.field(), has("t.json") && has(field));
    CHECK_THAT(error.remedy(), has(remedy));
  }
}

TEST_CASE("a bucket holds the sizes that round up to the same powers of two") {
  const Workload workload{3, 1025, 2048, 12, 3, 100, 48};
  CHECK(workload.bucket() == Workload{4, 2048, 2048, 12, 3, 128, 48});
  CHECK(Workload{1, 1, (1 << 30) + 1}.bucket() == Workload{1, 1, 1 << 30});
  std::vector list{workload};
  CHECK_FALSE(add_if_new(list, {4, 2048, 1025, 12, 3, 65, 48}));
  CHECK(add_if_new(list, {4, 2049, 1025, 12, 3, 65, 48}));
  CHECK(list.size() == 2);
}

TEST_CASE("each combination of an entry takes what concerns it of the shapes") {
  using enum MaskKind;
  const Workloads expected{
      {{DType::bf16, 64, 64, causal}, {{1, 500, 500, 4, 4}}},
      {{DType::bf16, 64, 64, causal, Layout::paged}, {{1, 500, 500, 4, 4, 0, 16}}},
      {{DType::bf16, 64, 64, window}, {{1, 500, 500, 4, 4, 500}}},
      {{DType::bf16, 64, 64, window, Layout::paged}, {{1, 500, 500, 4, 4, 500, 16}}}};
  CHECK(workloads_of(R"("mask": ["causal", "window"], "layout": ["dense", "paged"],
                        "shapes": {"q_len": 500, "heads": 4, "window": 4096})") == expected);
  CHECK(workloads_of(R"("backward": true, "shapes": {"q_len": 1, "heads": 1})")
            .contains({DType::bf16, 64, 64}));
  const Error error =
      error_of([] { workloads_of(R"("mask": "window", "shapes": {"q_len": 1, "heads": 1})"); });
  CHECK_THAT(error.what(), has("/attention/shapes/window is missing"));
}

TEST_CASE("candidates fit shared memory, and a plan's name means one of them") {
  for (const char* name : {"sm_70", "sm_80", "sm_89", "sm_90a", "gfx942", "gfx1100"}) {
    const Target target = Target::parse("", name);
    const int limit = target.is_hopper() ? hopper::shared_memory_bytes
                                         : warp::Hardware::of(target).value().cta_kilobytes << 10;
    for (const Spec& spec : specs_to_tune(target)) {
      CAPTURE(name, config_entry(spec));
      std::map<std::string, Traits> named;
      for (const ShapeClass shape : all_shapes) {
        const std::vector<Traits> candidates = list_candidates(spec, target, {}, shape);
        REQUIRE(candidates.empty() == (shape == ShapeClass::invariant));
        if (candidates.empty()) continue;
        REQUIRE((candidates.at(0) == usual_kernel(spec, target, shape)));
        REQUIRE(std::set(candidates.begin(), candidates.end()).size() == candidates.size());
        for (const Traits& traits : candidates) {
          CAPTURE(plan_name(traits));
          REQUIRE(traits.shared_bytes <= limit);
          if (shape != ShapeClass::tall_split) REQUIRE(traits.split_kv == splits_kv(shape));
          REQUIRE((named.emplace(plan_name(traits), traits).first->second == traits));
        }
      }
    }
  }
}

TEST_CASE("a choice serves the calls of its bucket, and is listed for warming") {
  const TempFolder folder;
  const ScopedVariable any_family("ATTNJIT_FAMILY", "");
  folder.write("t.json", tuning_text(tuned_choice));
  const Forced forced =
      Settings::gather({.config = folder.write("d.json", R"({"version": 1, "tuning": "t.json"})")})
          .forced;
  const auto is_tuned = [&](const ForwardArgs& args, Target target = {90}) {
    return resolve(call_of(args), target, forced).traits() !=
           resolve(call_of(args), target).traits();
  };
  ForwardArgs args = args_for({4, 1025, 2048, 8, 2});
  const Traits traits = resolve(call_of(args), {90}, forced).traits();
  CHECK(plan_name(traits) == "hopper-128x64-q2-kv4-turns");
  CHECK(std::ranges::count(list_kernels(traits.spec, {90}, forced), traits) == 1);
  CHECK(is_tuned(args));
  CHECK_FALSE(is_tuned(args, {80}));
  CHECK_FALSE(is_tuned(args_for({5, 1025, 2048, 8, 2})));
  CHECK_FALSE(is_tuned(args_for({4, 1024, 2048, 8, 2})));
  CHECK_FALSE(is_tuned(args_for({4, 1025, 2048, 8, 4})));
  CHECK_FALSE(is_tuned(args_for({4, 1025, 2048, 8, 2}, DType::fp16)));
  args.batch_invariant = true;
  CHECK_FALSE(is_tuned(args));
}

TEST_CASE("the variable's tuning file beats the deployment's, and an unknown plan only warns") {
  const TempFolder folder;
  std::vector<std::string> warnings;
  const RuntimeOptions options{
      .config = folder.write("d.json", R"({"version": 1, "tuning": "absent.json"})"),
      .log = [&](const Event& event) { warnings.push_back(event.message); }};
  CHECK_THAT(error_of([&] { Settings::gather(options); }).what(),
             has("absent.json is missing") && has("attnjit tune"));
  const ScopedVariable variable("ATTNJIT_TUNING",
                                folder.write("t.json", tuning_text(choice_with("x64", "x7"))));
  CHECK(Settings::gather(options).forced.tuned.empty());
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], has("hopper-128x7-q2-kv4-turns"));
}

}  // namespace attnjit::test
