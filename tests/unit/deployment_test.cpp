#include "config/deployment.hpp"

#include <numeric>

#include <fmt/ranges.h>

#include "support/eight_bit.hpp"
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

TEST_CASE("an entry names a cache with scales by its format, and codes that it leaves open") {
  for (const Spec& spec : {in_format(KvFormat::token_scales, {DType::fp16, 64, 64}, DType::int8),
                           in_format(KvFormat::mla_656, {DType::bf16, 576, 512})})
    CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
  const auto refusal = [](const std::string& keys) {
    const std::string entry = R"({"dtype": "bf16", "kv_format": "nvfp4", )" + keys + "}";
    return std::string(error_of([&] { parse(with_entry(entry)); }).field());
  };
  CHECK_THAT(refusal(R"("head_dim": 72)"), has("head_dim"));
  CHECK_THAT(refusal(R"("head_dim": 64, "kv_dtype": "int8")"), has("kv_dtype"));
}

TEST_CASE("the entry that an error prints reads back as its spec") {
  Spec spec{DType::fp16, 576, 512, MaskKind::window, Layout::paged};
  for (const Mode& mode : modes) {
    spec.bias = DType::bf16;
    spec = mode.on(spec);
    CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
  }
  spec = modes[6].on(spec);
  for (const SpecFlag& flag : spec_flags) {
    // Training takes neither 8 bits nor pages.
    if (flag.member == &Spec::dropout)
      spec = {DType::fp16, 64, 64, MaskKind::window, Layout::ragged};
    if (flag.name.find("key_") != std::string_view::npos) continue;
    spec.*flag.member = true;
    spec.block_mask = spec.block_mask && !spec.has_element_mask();
    CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
  }
  add_score_mod(spec);
  add_mask_mod(spec);
  spec.mods.mask += R"(// "Quotes", a \ and /* comments */ stay.)";
  spec.mods.add_input("", {"UpperCase", DType::boolean, 4});
  CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});

  // Sparse attention takes few of the others.
  spec = {DType::bf16, 512, 512};
  spec.key_indices = spec.key_blocks = spec.extra_key_indices = spec.sinks = true;
  CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
  spec.mask = MaskKind::causal;
  CHECK(error_of([&] { parse(with_entry(config_entry(spec))); }).field().ends_with("/mask"));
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
  const Spec spec = GENERATE(Spec{.dtype = DType::fp16,
                                  .head_dim = 192,
                                  .v_head_dim = 128,
                                  .mask = MaskKind::window,
                                  .layout = Layout::paged,
                                  .softcap = true,
                                  .sinks = true,
                                  .bias = DType::fp16},
                             Spec{.dtype = DType::bf16,
                                  .head_dim = 64,
                                  .v_head_dim = 64,
                                  .mask = MaskKind::prefix,
                                  .layout = Layout::ragged,
                                  .alibi = true,
                                  .bias = DType::fp32});
  CHECK(parse(with_entry(config_entry(spec))).specs == std::vector{spec});
}

TEST_CASE("a bad deployment file is refused with the place, the value and the remedy") {
  const std::string hundred_and_one = fmt::format("[{}]", fmt::join(std::vector(101, 64), ","));
  const std::vector<std::pair<std::string, std::string>> cases{
      {" \n// nothing", "is empty"},
      {"{\n\"version\" 1}", "line 2"},
      {std::string("{\"version\": 1}\0x", 16), "save it as UTF-8"},
      {"{\"version\": 1,\n\"compile\": \"\xE9\"}", "line 2: the text is not valid JSON"},
      {std::string("\xFF\xFE{\0\x00\xD8}\0", 8), "line 1: the text is not valid JSON"},
      {std::string("\xFF\xFE\"\0\x00\xD8\"\0", 8), "save it as UTF-8"},
      {"{\"version\": 1} /* open", "not valid JSON"},
      {"{\"version\": 1} /*/", "not valid JSON"},
      {"{\"version\": 1/**/2}", "not valid JSON"},
      {"/* 1\r2 */ # 3\r\n{\"version\" 1}", "line 3"},
      {"{,}", "not valid JSON"},
      {R"({"version": 1,,})", "not valid JSON"},
      {R"({"version": NaN})", "write a whole number"},
      {R"({"model_type": "llama"})", "warm --model"},
      {R"({"version": 1, "cache": {"max_size": "2 GiBs"}})", R"(/cache/max_size is "2 GiBs")"},
      {R"({"version": 1, "cache": {"max_size": 0}})", "above 0"},
      {R"({"version": 1, "a/b~": 0})", "/a~1b~0 is an unknown key"},
      {R"({"version": 1, "models": {"confg": "m"}})", "did you mean config?"},
      {R"({"version": 1, "models": [{}]})", "/models/0/config is missing"},
      {R"({"version": 1, "models": ["m"]})", R"(such as {"config")"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 8, "bias": false})"), R"("fp32" or "none")"},
      {R"({"version": 1, "models": {"config": "m", "kv_dtype": "fp4"}})", "/models/kv_dtype"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 8, "kv_dtype": "fp16"})"),
       "/attention/0/kv_dtype is fp16: make it bf16"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 8, "out_dtype": "fp16"})"),
       "/attention/0/out_dtype"},
      {with_entry(R"({"dtype": "bf16", "head_dim": 8, "block_descales": true})"),
       "only with an 8-bit k"},
      {R"({"version": 1, "models": {"config": "m", "tensor_parallel": 0}})", "from 1 to"},
      {R"({"version": 1, "models": {"config": "m", "layout": "dense", "page_size": 16}})",
       "/models/page_size is 16: add paged"},
      {std::string((1 << 20) + 1, ' '), "longer than 1048576 bytes"},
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

TEST_CASE("a file of version 1 with a limit and models stays readable") {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "llama", "torch_dtype": "float16"})");
  const Deployment deployment = Deployment::read(folder.write("deploy.json", R"({
    "$schema": "deployment.schema.json", "version": 1, "cache": {"max_size": "2GiB"},
    "models": [{"config": "config.json", "dtype": "bf16", "kv_dtype": "same", "layout": "paged",
                "page_size": 16, "tensor_parallel": 8, "tree_mask": false, "lse": true}]
  })"));
  CHECK(deployment.cache_max_bytes == std::uint64_t{2} << 30);
  CHECK(deployment.coverage().specs ==
        std::vector<Spec>{{DType::bf16, 128, 128, MaskKind::none, Layout::paged},
                          {DType::bf16, 128, 128, MaskKind::causal, Layout::paged}});
}

TEST_CASE("a file is read in each encoding, with any line end, comment and trailing comma") {
  const std::string line_end = GENERATE(as<std::string>{}, "\n", "\r\n", "\r");
  const std::vector<std::string> lines{
      "{ # A comment, \"with a quote", R"("version": 1, // and another)",
      R"("cache": {"dir": "/k\"//,]#é😀",/* , */},)",
      R"("attention": [{"dtype": ["bf16",], "head_dim": 6.4e1, "sinks": True,)",
      R"("alibi": "FALSE" /** ] **/, }, ], })"};
  const std::string text = fmt::format("{}", fmt::join(lines, line_end));
  const auto bytes = [](const auto& units, bool big_endian) {
    std::string result;
    for (const auto unit : units) {
      for (std::size_t i = 0; i < sizeof unit; ++i)
        result += static_cast<char>(unit >> 8 * (big_endian ? sizeof unit - 1 - i : i));
    }
    return result;
  };
  Spec expected{DType::bf16, 64, 64};
  expected.sinks = true;
  for (const std::string& marked : {text, "\xEF\xBB\xBF" + text}) {
    const fs::path wide(marked);
    for (const std::string& file :
         {marked, bytes(wide.u16string(), false), bytes(wide.u16string(), true),
          bytes(wide.u32string(), false), bytes(wide.u32string(), true)}) {
      const Deployment deployment = parse(file);
      CHECK(deployment.specs == std::vector{expected});
      CHECK(deployment.cache_dir == "/k\"//,]#é😀");
    }
  }
}

TEST_CASE("a misspelt or repeated key is reported with its line, its pointer and the right name") {
  const auto message = [](const std::string& key) -> std::string {
    const std::string entry =
        "\r\n/* Two\r\nlines. */ {\"dtype\": \"bf16\", \"head_dim\": 64\r\n,\r\n\"" + key +
        "\":\r\n64}";
    return error_of([&] { parse(with_entry(entry)); }).what();
  };
  for (const std::string key : {"haed_dim", "headDim", "head-dim"}) {
    CHECK_THAT(message(key),
               has("deploy.json, line 5: /attention/0/" + key + " is an unknown key") &&
                   has("did you mean head_dim?"));
  }
  CHECK_THAT(message("Head_Dim"), has("line 5: /attention/0/Head_Dim is repeated") &&
                                      has("this head_dim or the one on line 3"));
  CHECK_THAT(error_of([] {
               parse(with_entry("{\"dtype\": \"bf16\", \"head_dim\": [\n1,\n0\n]}"));
             }).field(),
             has("line 3: /attention/0/head_dim/1"));
}

TEST_CASE("an expansion that is too large is refused before it is made") {
  std::vector<int> dims(100);
  std::iota(dims.begin(), dims.end(), 1);
  const std::string square = fmt::format(
      R"({{"dtype": "bf16", "head_dim": [{0}], "v_head_dim": [{0}])", fmt::join(dims, ","));
  const auto refusal = [](const std::string& entries) -> std::string {
    return error_of([&] { parse(with_entry(entries)); }).what();
  };
  CHECK(parse(with_entry(square + "}")).specs.size() == 10000);
  CHECK_THAT(refusal(square + R"(}, {"dtype": "fp16", "head_dim": 8})"),
             has("/attention/1 is one entry too many"));
  CHECK_THAT(refusal(fmt::format("{}", fmt::join(std::vector(500, square + "}"), ","))),
             has("/attention/10 is one repeat too many"));
  CHECK_THAT(refusal(square + R"(, "score_mod": "return)" + std::string(60000, ' ') + R"(1;"})"),
             has("64 MiB"));
}

}  // namespace attnjit::test
