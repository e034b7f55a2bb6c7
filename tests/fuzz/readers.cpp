// libFuzzer's entry. FUZZ_READER picks the reader: deployment, model, tuning, entry or npy. A
// reader may refuse its input, but only with an attnjit::Error.
#include <cstdlib>
#include <stdexcept>

#include "cache/entry.hpp"
#include "config/deployment.hpp"
#include "config/tuning_file.hpp"
#include "harness/npy.hpp"
#include "support/environment.hpp"
#include "support/hash.hpp"

namespace attnjit {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

void require_nameable(const Spec& spec) {
  const std::string file = R"({"version": 1, "attention": )" + config_entry(spec) + "}";
  try {
    require(Deployment::parse(file, "/f").specs == std::vector{spec},
            "an entry reads back changed");
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

void fuzz_deployment(std::string_view bytes) {
  const Deployment deployment = Deployment::parse(bytes, "/f");
  if (!deployment.specs.empty()) require_nameable(deployment.specs.back());
  for (const ModelEntry& entry : deployment.models)
    require_nameable(
        entry.specs(Model::parse(R"({"model_type": "gpt_oss"})", "m", entry.overrides)).back());
}

void fuzz_model(std::string_view bytes) {
  const JsonValue no_keys = parse_json("{}", "f");
  require_nameable(ModelEntry({no_keys, "f"}).specs(Model::parse(bytes, "m", {})).back());
}

void fuzz_tuning(std::string_view bytes) {
  const TuningFile file = TuningFile::parse(bytes, "f");
  try {
    require(TuningFile::parse(file.text(), "f").choices == file.choices,
            "a tuning file reads back changed");
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

void fuzz_entry(std::string_view bytes) {
  is_later_format(bytes);
  decode(bytes);
  // A fuzzer would never guess a checksum.
  const auto entry =
      decode(fmt::format("attnjit kernel 2\n{}\n{}", Digest::of(bytes).hex(), bytes));
  require(!entry || decode(encode(*entry)) == entry, "an entry reads back changed");
}

void fuzz_npy(std::string_view bytes) {
  require(harness::parse_npy(bytes, "f").values.size() <= bytes.size(), "it made up values");
}

constexpr auto readers = make_names<void (*)(std::string_view)>({{"deployment", fuzz_deployment},
                                                                 {"model", fuzz_model},
                                                                 {"tuning", fuzz_tuning},
                                                                 {"entry", fuzz_entry},
                                                                 {"npy", fuzz_npy}});

}  // namespace
}  // namespace attnjit

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace attnjit;
  static const auto reader = readers.parse("FUZZ_READER", environment("FUZZ_READER").value_or(""));
  try {
    reader({data, size});
  } catch (const Error& error) {
    require(!error.field().empty() && !error.remedy().empty(), "an error does not explain itself");
  }
  return 0;
}
