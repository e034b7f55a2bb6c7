#include "backend/cuda/nvrtc_search.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include <fmt/ranges.h>

#include "support/environment.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr std::string_view library_prefix = "libnvrtc.so.";
constexpr std::string_view builtins_prefix = "libnvrtc-builtins.so.";
constexpr std::array majors{13, 12};

/// 13000 for "libnvrtc.so.13.0.88" and for "libnvrtc.so.13".
int version_in_name(const fs::path& path) {
  const std::string name = path.filename();
  const std::size_t suffix = name.find(".so.");
  if (suffix == std::string::npos) return 0;
  const char* end = name.data() + name.size();
  int major = 0;
  int minor = 0;
  const char* rest = std::from_chars(name.data() + suffix + 4, end, major).ptr;
  if (rest != end) std::from_chars(rest + 1, end, minor);
  return major * 1000 + minor * 10;
}

/// Adds the folders of CUDA libraries that are loaded already, such as PyTorch's, then those where
/// pip puts NVIDIA's wheels: beside this binary, or beside the package that holds it. Asking the
/// loader instead would take locks that a fork can leave held.
void add_mapped(Paths& folders) {
  const auto own_address = reinterpret_cast<std::uintptr_t>(majors.data());
  fs::path root;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::size_t slash = line.find('/');
    if (slash == std::string::npos) continue;
    const std::string_view name = std::string_view(line).substr(line.rfind('/') + 1);
    const auto folder = [&] { return fs::path(line.substr(slash)).parent_path(); };
    if (name.starts_with(library_prefix) || name.starts_with("libcudart.so."))
      folders.push_back(folder());
    char* dash = nullptr;
    const std::uintptr_t begin = std::strtoull(line.c_str(), &dash, 16);
    if (begin <= own_address && own_address < std::strtoull(dash + 1, nullptr, 16)) root = folder();
  }
  if (root.filename() == "attnjit") root = root.parent_path();
  folders.push_back(root / "nvidia/cu13/lib");
  folders.push_back(root / "nvidia/cuda_nvrtc/lib");
}

void add_environment(Paths& folders) {
  std::istringstream list(environment("LD_LIBRARY_PATH").value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
  for (const char* name : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const auto prefix = environment(name)) {
      folders.push_back(fs::path(*prefix) / "lib64");
      folders.push_back(fs::path(*prefix) / "lib");
    }
  }
}

/// The loader's cache ends in a table of paths, each closed by a zero byte.
void add_loader_cache(Paths& folders) {
  std::string cache;
  try {
    cache = read_file("/etc/ld.so.cache", 64 << 20);
  } catch (const Error&) {
    return;
  }
  const std::string needle = fmt::format("/{}", library_prefix);
  for (auto at = cache.find(needle); at != std::string::npos; at = cache.find(needle, at + 1)) {
    const std::size_t start = cache.rfind('\0', at) + 1;
    folders.emplace_back(cache.substr(start, at - start));
  }
}

Paths usual_folders() {
  Paths all;
  add_mapped(all);
  add_environment(all);
  add_loader_cache(all);
  all.emplace_back("/usr/local/cuda/lib64");
  Paths folders;
  for (const fs::path& folder : all) {
    if (folder.is_absolute() && std::ranges::find(folders, folder) == folders.end())
      folders.push_back(folder);
  }
  return folders;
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
  if (version < least_nvrtc) return false;
  if (sm < 75) return version < 13000;  // CUDA 13 dropped Volta.
  return sm < 100 || version >= 12080;
}

}  // namespace

NvrtcInstall find_nvrtc(const CompilerWanted& wanted) {
  std::error_code ignored;
  if (fs::is_regular_file(wanted.nvrtc, ignored)) return inspect(wanted.nvrtc);

  const Paths folders = wanted.nvrtc.empty() ? usual_folders() : Paths{wanted.nvrtc};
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
                   wanted.nvrtc.empty() ? "" : " (ATTNJIT_NVRTC)"),
       "install it (pip install nvidia-cuda-nvrtc) and set ATTNJIT_NVRTC to its file or folder, "
       "or use a cache that `attnjit warm` has filled");
}

}  // namespace attnjit::cuda
