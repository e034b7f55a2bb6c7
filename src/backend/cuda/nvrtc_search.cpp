#include "backend/cuda/nvrtc_search.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "backend/library_search.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr std::string_view library_prefix = "libnvrtc.so.";
constexpr std::string_view builtins_prefix = "libnvrtc-builtins.so.";
constexpr std::array majors{13, 12};

/// Beside CUDA libraries that are loaded already, such as PyTorch's, and where pip puts the wheels.
Paths usual_folders() {
  return library_folders({.prefixes = {library_prefix, "libcudart.so."},
                          .beside_own = {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"},
                          .variables = {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"},
                          .last = "/usr/local/cuda/lib64"});
}

NvrtcInstall inspect(const fs::path& library) {
  std::error_code ignored;
  NvrtcInstall install{fs::weakly_canonical(library, ignored), {}};
  install.version = std::max(version_in_name(library), version_in_name(install.library));
  for (const fs::path& folder :
       {install.library.parent_path(), fs::absolute(library).parent_path()}) {
    for (const fs::path& sibling : list_folder(folder)) {
      if (!sibling.filename().string().starts_with(builtins_prefix)) continue;
      install.builtins.push_back(sibling);
      const int version = version_in_name(sibling);
      if (version / 1000 == install.version / 1000)
        install.version = std::max(install.version, version);
    }
    if (!install.builtins.empty()) break;
  }
  return install;
}

bool suits(int version, const CompilerWanted& wanted) {
  const int sm = wanted.target.sm;
  if (wanted.driver && version / 1000 > *wanted.driver / 1000) return false;
  if (version < least_nvrtc(wanted.target)) return false;
  if (sm < 75) return version < 13000;  // CUDA 13 dropped Volta.
  return sm < 100 || version >= 12080;
}

}  // namespace

NvrtcInstall find_nvrtc(const CompilerWanted& wanted) {
  std::error_code ignored;
  if (fs::is_regular_file(wanted.place, ignored)) return inspect(wanted.place);

  const Paths folders = wanted.place.empty() ? usual_folders() : Paths{wanted.place};
  std::optional<NvrtcInstall> first;
  for (const fs::path& folder : folders) {
    for (const int major : majors) {
      const fs::path library = folder / fmt::format("{}{}", library_prefix, major);
      if (!fs::is_regular_file(library, ignored)) continue;
      NvrtcInstall install = inspect(library);
      if (suits(install.version, wanted)) return install;
      if (!first) first = std::move(install);
    }
  }
  if (first) return *first;

  const std::vector<std::string> tried(folders.begin(), folders.end());
  fail(ErrorCode::compiler_unavailable, "NVRTC",
       fmt::format("not in {}{}", fmt::join(tried, ", "),
                   wanted.place.empty() ? "" : " (ATTNJIT_NVRTC)"),
       "install it (pip install nvidia-cuda-nvrtc) and set ATTNJIT_NVRTC to its file or folder, "
       "or use a cache that `attnjit warm` has filled");
}

}  // namespace attnjit::cuda
