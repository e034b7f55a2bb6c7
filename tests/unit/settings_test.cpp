#include "runtime/settings.hpp"

#include "support/helpers.hpp"

namespace attnjit::test {

TEST_CASE("sizes are read as people write them") {
  const std::vector<std::pair<std::string, std::uint64_t>> sizes{
      {"4096", 4096},  {"2GiB", 2ULL << 30}, {" 1.5 gb ", 1'500'000'000},   {"500M", 500'000'000},
      {"64Ki", 65536}, {"10 B", 10},         {"Unlimited", unlimited_bytes}};
  for (const auto& [text, bytes] : sizes) CHECK(parse_byte_size("", text) == bytes);
  for (const char* bad : {"", "GiB", "-1", "1,5GB", "1e30", "nan", "inf", "2 PB"})
    CHECK(error_of([&] { parse_byte_size("size", bad); }).field() == "size");
}

TEST_CASE("only the default cache has a limit by default") {
  const ScopedVariable home("XDG_CACHE_HOME", "/xdg");
  CHECK(Settings::gather({}).cache.max_bytes == std::uint64_t{2} << 30);
  CHECK(Settings::gather({.cache_dir = "/named"}).cache.max_bytes == unlimited_bytes);
  const ScopedVariable limit("ATTNJIT_CACHE_MAX_SIZE", "1kB");
  CHECK(Settings::gather({.cache_dir = "/named"}).cache.max_bytes == 1000);
  CHECK(Settings::gather({.cache_max_bytes = 7}).cache.max_bytes == 7);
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
  const char* name =
      GENERATE("ATTNJIT_COMPILE", "ATTNJIT_FAMILY", "ATTNJIT_LOG", "ATTNJIT_CACHE_MAX_SIZE");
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
