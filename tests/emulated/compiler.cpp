// An NVRTC that runs the host's compiler, and so makes what the emulated driver loads.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "stand_ins/nvrtc_functions.hpp"

namespace {

constexpr attnjit::cuda::Result compilation_failed = 6;

constexpr const char* compile_kernel =
    EMULATED_COMMAND " kernel.cpp -o kernel.so " EMULATED_DRIVER " 2>log";

/// It changes this library's build id, and so keeps kernels of older headers from being found.
[[gnu::used]] constexpr char headers_digest[] = EMULATED_DIGEST;

std::string entry_of(const std::string& source) {
  const std::size_t end = source.rfind("(const __grid_constant__");
  const std::size_t begin = source.rfind('\n', end) + 1;
  return source.substr(begin, end - begin);
}

std::string contents(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

}  // namespace

attnjit::cuda::Result stand_in::compile(std::string& text) {
  std::string folder = std::filesystem::temp_directory_path() / "attnjit-emulated-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    text = "cannot make " + folder;
    return compilation_failed;
  }
  std::ofstream(folder + "/kernel.cpp") << text << "EMULATED_EXPORT(" << entry_of(text) << ");\n";
  const std::string command = "cd '" + folder + "' && " + compile_kernel;
  const bool compiled = std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  text = contents(folder + (compiled ? "/kernel.so" : "/log"));
  std::filesystem::remove_all(folder);
  return compiled ? attnjit::cuda::success : compilation_failed;
}
