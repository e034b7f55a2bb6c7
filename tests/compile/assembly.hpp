// For the tests that read what a compiler made.
#pragma once

#include "compile/compile.hpp"
#include "support/file.hpp"

namespace attnjit::test {

inline std::string output_of(const TempFolder& folder, const std::string& command) {
  const std::string line =
      fmt::format("cd '{}' && {} >output 2>&1", folder.path().string(), command);
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  const std::string output = read_file(folder.path() / "output", 1 << 26);
  if (status != 0) FAIL(command << " failed:\n" << output.substr(0, 2000));
  return output;
}

/// PTX, or AMD's instructions. The kernel must compile cleanly.
inline std::string assembly_of(const Traits& traits) {
  if (const std::string lack = lack_of_compiler(traits.target); !lack.empty()) skip(lack);
  const Compiled compiled = check_compiles_cleanly(traits);
  if (!traits.target.is_amd()) return compiled.assembly;
  if (!fs::exists(ATTNJIT_TEST_OBJDUMP)) skip("no llvm-objdump");
  const TempFolder folder;
  folder.write("kernel", compiled.binary);
  return output_of(folder, ATTNJIT_TEST_OBJDUMP " -d kernel");
}

/// Gives the assembly of a kernel for gfx950, which HIPRTC knows only from ROCm 7.
inline std::string assembly_by_clang(const Traits& traits) {
  if (!fs::exists(ATTNJIT_TEST_CLANG)) skip("no clang 22");
  const TempFolder folder;
  folder.write("kernel.hip", generate(traits).source);
  std::string assembly =
      output_of(folder, ATTNJIT_TEST_CLANG
                " -x hip --cuda-device-only -nogpuinc -nogpulib --offload-arch=gfx950 -std=c++20 "
                "-O3 -Werror -S -o - -I '" ATTNJIT_TEMPLATES "' kernel.hip");
  CAPTURE(kernel_name(traits));
  CHECK(assembly.find(".private_segment_fixed_size: 0\n") != std::string::npos);
  return assembly;
}

/// Keeps a failure from printing the whole assembly.
inline bool holds(const std::string& assembly, std::string_view instruction) {
  return assembly.find(instruction) != std::string::npos;
}

}  // namespace attnjit::test
