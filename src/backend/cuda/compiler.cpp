#include "backend/compiler.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include <fmt/ranges.h>

#include "backend/cuda/nvrtc_api.hpp"
#include "backend/cuda/nvrtc_search.hpp"
#include "backend/driver.hpp"
#include "support/hash.hpp"
#include "support/once_table.hpp"

namespace attnjit {
namespace cuda {
namespace {

namespace fs = std::filesystem;

struct Nvrtc {
  NvrtcApi api;
  int version = 0;
  std::vector<int> targets;

  /// Cubins load on any driver of their major version or a later one.
  int least_driver() const { return version / 1000 * 1000; }
};

auto& loaded = immortal_table<fs::path, Nvrtc>();
ForkHazard in_compiler;

Nvrtc load(const NvrtcInstall& install) {
  const auto open = [](const fs::path& path) {
    return DynamicLibrary(path, ErrorCode::compiler_unavailable,
                          "set ATTNJIT_NVRTC to a whole install of NVRTC 12.3 or later");
  };
  Nvrtc nvrtc{NvrtcApi(open(install.library)), 0, {}};
  int major = 0;
  int minor = 0;
  nvrtc.api.nvrtcVersion(&major, &minor);
  nvrtc.version = major * 1000 + minor * 10;
  // NVRTC asks the loader for its builtins by bare name, and has no path of its own to offer.
  for (const fs::path& builtins : install.builtins) {
    if (builtins.string().ends_with(".so." + version_text(nvrtc.version))) open(builtins);
  }
  int count = 0;
  nvrtc.api.nvrtcGetNumSupportedArchs(&count);
  nvrtc.targets.resize(count);
  nvrtc.api.nvrtcGetSupportedArchs(nvrtc.targets.data());
  return nvrtc;
}

/// One nvrtcProgram.
class Job {
 public:
  Job(const NvrtcApi& api, const Program& program) : api_(api) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const Header& header : program.headers) {
      names.push_back(header.name);
      texts.push_back(header.text);
    }
    const Result result =
        api_.nvrtcCreateProgram(&handle_, program.source.c_str(), "kernel.cu",
                                static_cast<int>(names.size()), texts.data(), names.data());
    if (result != success) {
      fail(ErrorCode::compile_failed, "the result of nvrtcCreateProgram", result,
           "check the free memory");
    }
  }

  ~Job() { api_.nvrtcDestroyProgram(&handle_); }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  Result compile(const std::vector<std::string>& options) {
    std::vector<const char*> pointers(options.size());
    std::ranges::transform(options, pointers.begin(), &std::string::c_str);
    return api_.nvrtcCompileProgram(handle_, static_cast<int>(pointers.size()), pointers.data());
  }

  std::string log() const {
    return as_text(fetch(api_.nvrtcGetProgramLogSize, api_.nvrtcGetProgramLog));
  }
  std::string ptx() const { return as_text(fetch(api_.nvrtcGetPTXSize, api_.nvrtcGetPTX)); }
  std::string cubin() const { return fetch(api_.nvrtcGetCUBINSize, api_.nvrtcGetCUBIN); }

 private:
  std::string fetch(Result (*measure)(Handle, std::size_t*), Result (*copy)(Handle, char*)) const {
    std::size_t size = 0;
    if (measure(handle_, &size) != success) return {};
    std::string bytes(size, '\0');
    return copy(handle_, bytes.data()) == success ? bytes : std::string();
  }

  static std::string as_text(const std::string& bytes) { return bytes.substr(0, bytes.find('\0')); }

  const NvrtcApi& api_;
  Handle handle_ = nullptr;
};

/// The 8 of "8 bytes stack frame".
int number_before(std::string_view log, std::string_view label) {
  const std::size_t end = log.find(label);
  int number = 0;
  if (end != std::string_view::npos) {
    std::from_chars(log.begin() + log.rfind(' ', end - 1) + 1, log.begin() + end, number);
  }
  return number;
}

/// NVRTC starts each of its messages with "file(line): ".
[[noreturn]] void blame_user_source(const Program& program, std::string_view log) {
  const std::size_t place_end = std::min(log.find("): error"), log.find("): catastrophic error"));
  const std::size_t begin =
      place_end == std::string_view::npos ? 0 : log.rfind('\n', place_end) + 1;
  const std::string_view place = log.substr(begin, place_end - begin);
  const std::string_view message = log.substr(begin, log.find("\n\n", begin) - begin);
  for (const std::string& file : program.user_files) {
    if (!place.starts_with(file + "(")) continue;
    fail(ErrorCode::compile_failed, file,
         fmt::format("wrong at line {}", place.substr(file.size() + 1)),
         fmt::format("correct it. The compiler says:\n{}", message));
  }
  fail(ErrorCode::compile_failed, fmt::format("{}", fmt::join(program.user_files, " or ")),
       "rejected by the compiler",
       fmt::format("check that its braces and comments close, and that no input is named by a C++ "
                   "keyword. The compiler says:\n{}",
                   message));
}

class NvrtcCompiler final : public Compiler {
 public:
  NvrtcCompiler(NvrtcInstall install, std::optional<int> driver)
      : install_(std::move(install)), driver_(driver) {}

  /// The file's size and its two ends, which hold the linker's build id and the section table.
  std::string build_id() const override {
    std::ifstream file(install_.library, std::ios::binary | std::ios::ate);
    const std::streamoff size = std::max<std::streamoff>(file.tellg(), 0);
    std::string end(std::min<std::streamoff>(size, 4096), '\0');
    const std::streamsize length = std::ssize(end);
    Hasher hasher;
    hasher.field(fmt::to_string(size));
    for (const std::streamoff offset : {std::streamoff{0}, size - length}) {
      file.seekg(offset).read(end.data(), length);
      hasher.field(end);
    }
    return hasher.digest().hex().substr(0, 16);
  }

  fs::path path() const override { return install_.library; }

  std::string version() const override {
    return with_nvrtc([](const Nvrtc& nvrtc) { return "NVRTC " + version_text(nvrtc.version); });
  }

  int least_driver() const override {
    return with_nvrtc([](const Nvrtc& nvrtc) { return nvrtc.least_driver(); });
  }

  Compiled compile(const Program& program) const override {
    return with_nvrtc([&](const Nvrtc& nvrtc) {
      check_suits(nvrtc, program.target);
      std::vector<std::string> options = program.options;
      options.insert(options.end(), {"-arch=" + program.target.name(), "--ptxas-options=-v"});
      if (nvrtc.version >= 12090) options.emplace_back("--no-cache");  // It would start the driver.

      Job job(nvrtc.api, program);
      const Result result = job.compile(options);
      Compiled compiled{job.cubin(), job.ptx(), job.log(), nvrtc.least_driver()};
      if (result != success || compiled.binary.empty())
        throw_failure(nvrtc, program, result, compiled.log);
      compiled.spilled_bytes = number_before(compiled.log, " bytes stack frame");
      compiled.serialised = compiled.log.find("Potential Performance Loss") != std::string::npos;
      return compiled;
    });
  }

 private:
  template <class Use>
  std::invoke_result_t<Use, const Nvrtc&> with_nvrtc(Use use) const {
    if (in_compiler.inherited()) {
      fail(ErrorCode::compiler_unavailable, "this process", "forked during a compile",
           "NVRTC would deadlock here; fork before the first call, spawn the process, or warm the "
           "cache");
    }
    const ForkHazard::Visit visit(in_compiler);
    return use(loaded.get(install_.library, [&] { return load(install_); }));
  }

  std::string describe(const Nvrtc& nvrtc) const {
    return fmt::format("NVRTC {} ({})", version_text(nvrtc.version), install_.library.string());
  }

  void check_suits(const Nvrtc& nvrtc, Target target) const {
    const auto unsuited = [&](std::string_view remedy) {
      fail(ErrorCode::compiler_unavailable, "the compiler", describe(nvrtc), remedy);
    };
    if (nvrtc.version < least_nvrtc) unsuited("set ATTNJIT_NVRTC to NVRTC 12.3 or later");
    if (std::ranges::find(nvrtc.targets, target.sm) == nvrtc.targets.end()) {
      unsuited(fmt::format("it knows sm_{} but not {}; set ATTNJIT_NVRTC to a release that does",
                           fmt::join(nvrtc.targets, ", sm_"), target.name()));
    }
    if (driver_ && *driver_ < nvrtc.least_driver()) {
      unsuited(
          fmt::format("the driver, for CUDA {}, cannot load its output; update the driver, or set "
                      "ATTNJIT_NVRTC to NVRTC {}",
                      version_text(*driver_), *driver_ / 1000));
    }
  }

  [[noreturn]] void throw_failure(const Nvrtc& nvrtc, const Program& program, Result result,
                                  std::string_view log) const {
    if (result == nvrtc_builtins_failure) {
      fail(ErrorCode::compiler_unavailable, "libnvrtc-builtins.so." + version_text(nvrtc.version),
           fmt::format("neither beside {} nor on the loader's path", describe(nvrtc)),
           fmt::format("put the two in one folder. NVRTC's log:\n{}", log));
    }
    if (!program.user_files.empty()) blame_user_source(program, log);
    fail(ErrorCode::compile_failed, program.entry,
         fmt::format("rejected by {} for {}", describe(nvrtc), program.target.name()),
         fmt::format("try another NVRTC, and report this as a bug. NVRTC's log:\n{}", log));
  }

  NvrtcInstall install_;
  std::optional<int> driver_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Compiler> find_compiler(const CompilerWanted& wanted) {
  return std::make_unique<cuda::NvrtcCompiler>(cuda::find_nvrtc(wanted), wanted.driver);
}

}  // namespace attnjit
