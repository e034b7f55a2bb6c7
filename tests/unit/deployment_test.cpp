#include <fmt/ranges.h>

#include "runtime/settings.hpp"
#include "support/helpers.hpp"
#include "support/mods.hpp"

namespace attnjit::test {
namespace {

Deployment parse(const std::string& text) {
  const TempFolder folder;
  return Deployment::read(folder.write("deploy.json", text));
}

std::string with_entry(const std::string& entry) {
  return R"({"version": 1, "attention": [)" + entry + "]}";
}

}  // namespace

TEST_CASE("a deployment file of version 1 stays readable") {
  const TempFolder folder;
  const Deployment deployment = Deployment::read(folder.write("deploy.json", R"({
    "version": 1,
    "targets": ["sm_90a", "sm_80"],
    "cache": {"dir": "kernels", "read_only": ["/opt/app/kernels"]},
    "compile": "forbid",
    "attention": [{"dtype": ["bf16", "fp16"], "head_dim": [64, 128], "mask": ["none", "causal"]},
                  {"dtype": "bf16", "head_dim": 192, "v_head_dim": 128},
                  {"dtype": "bf16", "head_dim": 64}]
  })"));
  CHECK(deployment.targets == std::vector<Target>{{90}, {80}});
  CHECK(deployment.cache_dir == folder.path() / "kernels");
  CHECK(deployment.read_only_caches == std::vector<fs::path>{"/opt/app/kernels"});
  CHECK(deployment.compile == CompilePolicy::forbid);
  CHECK(deployment.specs.size() == 9);
  CHECK(std::ranges::count(deployment.specs, Spec{DType::fp16, 128, 128, MaskKind::causal}) == 1);
  CHECK(std::ranges::count(deployment.specs, Spec{DType::bf16, 192, 128, MaskKind::none}) == 1);
}

TEST_CASE("the entry that an error prints reads back as its spec") {
  Spec spec{DType::fp16, 576, 512, MaskKind::window, Layout::paged};
  for (const SpecFlag& flag : spec_flags) {
    spec.*flag.member = true;
    spec.block_mask = spec.block_mask && !spec.has_element_mask();
    CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
  }
  add_score_mod(spec);
  add_mask_mod(spec);
  spec.mods.mask += R"(// "Quotes", a \ and /* comments */ stay.)";
  spec.mods.add_input("", {"UpperCase", DType::boolean, 4});
  CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
}

TEST_CASE("a mod's inputs are read as people write them, or refused by their place") {
  const auto with_inputs = [](const std::string& inputs) {
    return parse(
        with_entry(R"({"dtype": "bf16", "head_dim": 64, "mask_mod": "return a;", "mod_inputs": )" +
                   inputs + "}"));
  };
  CHECK(with_inputs(R"(["Float32[ :, : ]b ", "int a"])").specs ==
        with_inputs(R"(["int32 a", "fp32[:,:] b"])").specs);
  for (const char* bad : {"a", "fp32", "fp64 a", "int32[2] a", "bf16 a", "int32[:,:,:,:,:] a", ""})
    CHECK_THAT(error_of([&] { with_inputs(fmt::format(R"(["{}"])", bad)); }).field(),
               has("/attention/0/mod_inputs/0"));
}

TEST_CASE("spellings of one entry give one spec") {
  const std::vector<Spec> expected{{DType::bf16, 128, 128, MaskKind::causal}};
  CHECK(parse(with_entry(config_entry(expected[0]))).specs == expected);
  CHECK(parse(with_entry(R"({"DType": "BFloat16", "head_dim": 128.0, "mask": " Causal"})")).specs ==
        expected);
  CHECK(parse("\xEF\xBB\xBF// note\r\n" +
              with_entry(R"({"dtype": ["bf16"], "head_dim": "128", "mask": "causal"})"))
            .specs == expected);
}

TEST_CASE("the entry printed for a spec gives that spec") {
  const Spec spec = GENERATE(
      Spec{DType::fp16, 192, 128, MaskKind::window, Layout::paged, true, false, true, DType::fp16},
      Spec{DType::bf16, 64, 64, MaskKind::prefix, Layout::ragged, false, true, false, DType::fp32});
  CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
}

TEST_CASE("a bad deployment file is refused with the place, the value and the remedy") {
  const std::string hundred_and_one = fmt::format("[{}]", fmt::join(std::vector(101, 64), ","));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "not valid JSON"},
      {"{\n\"version\" 1}", "line 2"},
      {std::string("{\"version\": 1}\0x", 16), "save the file as UTF-8"},
      {"[]", "the top level is []: write an object"},
      {"{}", "/version is missing"},
      {R"({"version": 2, "later": 1})", "/version is 2: this attnjit reads version 1"},
      {R"({"version": 1, "Version": 1})", "is repeated"},
      {R"({"version": 1, "target": []})", "did you mean targets?"},
      {R"({"version": 1, "targets": ["sm_50"]})", R"(/targets/0 is "sm_50")"},
      {R"({"version": 1, "compile": false})", "/compile is false: write a string"},
      {R"({"version": 1, "cache": {"dir": "~/k"}})", R"(/cache/dir is "~/k")"},
      {std::string(100000, '['), "deeper than"},
      {with_entry(R"({"dtype": "bf16"})"), "/attention/0/head_dim is missing"},
      {with_entry(R"({"dtype": "bf61", "head_dim": 64})"), "use one of fp16, bf16, fp32"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 64, "softcap": 50})"), "write true or false"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 64, "bias": "fp16"})"), "/attention/0/bias"},
      {with_entry(R"({"dtype": [], "head_dim": 64})"), "/attention/0/dtype is []"},
      {with_entry(R"({"dtype": "bf16", "head_dim": [64, 0]})"), "/attention/0/head_dim/1 is 0"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 64.5})"), "is 64.5: write a whole number"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 4294967360})"), "use a head dim from 1"},
      {with_entry(fmt::format(R"({{"dtype": "bf16", "head_dim": {0}, "v_head_dim": {0}}})",
                              hundred_and_one)),
       "10000 combinations"},
  };
  for (const auto& bad : cases) {
    const Error error = error_of([&] { parse(bad.first); });
    CHECK(error.code() == ErrorCode::invalid_config);
    CHECK_THAT(error.what(), has("deploy.json") && has(bad.second));
  }
}

TEST_CASE("an option beats the environment, which beats the file") {
  const TempFolder folder;
  const ScopedVariable config(
      "ATTNJIT_CONFIG",
      folder.write("deploy.json",
                   R"({"version": 1, "cache": {"dir": "/file"}, "compile": "forbid"})"));
  CHECK(Settings::gather({}).cache.writable == "/file");
  CHECK(Settings::gather({}).compile == CompilePolicy::forbid);

  const ScopedVariable cache("ATTNJIT_CACHE_DIR", "/environment");
  const ScopedVariable compile("ATTNJIT_COMPILE", "allow");
  CHECK(Settings::gather({}).cache.writable == "/environment");
  CHECK(Settings::gather({}).compile == CompilePolicy::allow);
  CHECK(Settings::gather({.cache_dir = "/option"}).cache.writable == "/option");
  CHECK(Settings::gather({.compile = CompilePolicy::forbid}).compile == CompilePolicy::forbid);
}

TEST_CASE("a bad variable is refused by name") {
  const char* name = GENERATE("ATTNJIT_COMPILE", "ATTNJIT_FAMILY", "ATTNJIT_LOG");
  const ScopedVariable variable(name, "sometimes");
  CHECK(error_of([] { Runtime(); }).field() == name);
}

TEST_CASE("the default cache is under the user's home, or nowhere") {
  const auto folder_for = [](const char* xdg, const char* home) {
    const ScopedVariable first("XDG_CACHE_HOME", xdg);
    const ScopedVariable second("HOME", home);
    return Settings::gather({}).cache.writable;
  };
  CHECK(folder_for("/xdg", "/home/u") == "/xdg/attnjit");
  CHECK(folder_for("relative", "/home/u") == "/home/u/.cache/attnjit");
  CHECK(folder_for("", "/").empty());
  CHECK(folder_for("", "").empty());
}

}  // namespace attnjit::test
