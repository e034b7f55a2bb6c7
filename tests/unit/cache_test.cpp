#include "cache/disk_cache.hpp"
#include "codegen/program.hpp"
#include "resolve/choice.hpp"
#include "runtime/kernel_store.hpp"
#include "support/file.hpp"
#include "support/helpers.hpp"

namespace attnjit::test {
namespace {

CacheEntry sample(const std::string& variant = "v1") {
  return {"k1", variant, 13000, "kernel", "sm_90a", "NVRTC 13.0", std::string("bin\n\0ary", 8)};
}

}  // namespace

TEST_CASE("an entry of format 1 stays readable") {
  using namespace std::string_view_literals;
  constexpr std::string_view stored =
      "attnjit kernel 1\n98041cca58c50e359187a4f21dfff6c3\n"
      R"({"compiler":"NVRTC 13.0","key":"k1","least_driver":13000,"name":"kernel","target":"sm_90a","variant":"v1"})"
      "\nbin\n\0ary"sv;
  CHECK(decode(stored) == sample());
}

TEST_CASE("an entry is written in format 2, and read back") {
  using namespace std::string_view_literals;
  constexpr std::string_view stored =
      "attnjit kernel 2\n876facb865903a932c61a664aa7c28c5\n"
      R"({"compiler":"NVRTC 13.0","key":"k1","least_driver":13000,"name":"kernel","sources":"","target":"sm_90a","variant":"v1","version":""})"
      "\nbin\n\0ary"sv;
  CHECK(encode(sample()) == stored);
  CHECK(decode(stored) == sample());
}

TEST_CASE("an entry that is cut short or has any bit flipped is not read") {
  const std::string whole = encode(sample());
  for (std::size_t at = 0; at < whole.size(); ++at) {
    REQUIRE_FALSE(decode(whole.substr(0, at)));
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      REQUIRE_FALSE(decode(flipped));
    }
  }
}

TEST_CASE("the writable layer wants the compiler's own variant, and other look-ups take any") {
  const TempFolder folder;
  DiskCache writable({folder.path(), false, {}});
  writable.store(sample());
  CHECK(writable.find({"k1", "v1", {}}).entry == sample());
  CHECK(writable.find({"k1", {}, {}}).entry == sample());
  CHECK_FALSE(writable.find({"k1", "v2", {}}).entry);
  CHECK_FALSE(writable.find({"k2", {}, {}}).entry);
  CHECK(DiskCache({{}, false, {folder.path()}}).find({"k1", "v2", {}}).entry == sample());
}

TEST_CASE("an entry for a later driver is passed over") {
  const TempFolder folder;
  DiskCache cache({folder.path(), false, {}});
  cache.store(sample());
  CHECK_FALSE(cache.find({"k1", {}, 12040}).entry);
  CacheEntry older = sample("v2");
  older.least_driver = 12000;
  cache.store(older);
  CHECK(cache.find({"k1", {}, 12040}).entry == older);
}

TEST_CASE("an entry under another's name is a miss") {
  const TempFolder folder;
  DiskCache cache({folder.path(), false, {}});
  cache.store(sample());
  fs::rename(folder.path() / "k1", folder.path() / "k2");
  CHECK_FALSE(cache.find({"k2", {}, {}}).entry);
}

TEST_CASE("the default cache folder is private") {
  const TempFolder home;
  const fs::path layer = home.path() / ".cache/attnjit";
  DiskCache({layer, true, {}}).store(sample());
  CHECK(fs::status(layer).permissions() == fs::perms::owner_all);
}

TEST_CASE("the key covers the source, the templates, the options and the target") {
  const Program base = generate(fallback_kernel({DType::bf16, 64, 64, MaskKind::none}, {90}));
  const auto changes_key = [&](auto change) {
    Program changed = base;
    change(changed);
    return cache_key(changed) != cache_key(base);
  };
  CHECK_FALSE(changes_key([](Program&) {}));
  CHECK(changes_key([](Program& program) { program.source += ' '; }));
  CHECK(changes_key([](Program& program) { program.headers.digest = "other"; }));
  CHECK(changes_key([](Program& program) { program.options.emplace_back("-G"); }));
  CHECK(changes_key([](Program& program) { program.target = {80}; }));
}

}  // namespace attnjit::test
