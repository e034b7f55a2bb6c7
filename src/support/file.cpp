#include "support/file.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "support/error.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_with(int error, const fs::path& path, std::string_view state) {
  fail(ErrorCode::io_failed, path.string(),
       fmt::format("{} ({})", state, std::generic_category().message(error)),
       "check the path, its permissions and the free space");
}

bool write_new_file(const fs::path& path, std::string_view contents) {
  File file(std::fopen(path.c_str(), "wbxe"));
  return file && std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
         std::fclose(file.release()) == 0;
}

}  // namespace

std::string read_file(const fs::path& path, std::size_t limit) {
  const File file(std::fopen(path.c_str(), "rbe"));
  if (!file) fail_with(errno, path, "unreadable");
  std::string contents;
  std::array<char, 16384> buffer{};
  while (std::feof(file.get()) == 0) {
    contents.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), file.get()));
    if (std::ferror(file.get()) != 0) fail_with(errno, path, "unreadable");
    if (contents.size() > limit) {
      fail(ErrorCode::io_failed, path.string(), fmt::format("longer than {} bytes", limit),
           "check that it is the right file");
    }
  }
  return contents;
}

void publish_file(const fs::path& path, std::string_view contents) {
  // Containers that share a volume can share a pid, so the name is random as well. There is no
  // fsync: a file torn by a power cut fails its checksum, and costs one compile.
  const fs::path draft =
      fmt::format("{}.{}-{:08x}.tmp", path.string(), getpid(), std::random_device()());
  if (!write_new_file(draft, contents) || std::rename(draft.c_str(), path.c_str()) != 0) {
    const int error = errno;
    unlink(draft.c_str());
    fail_with(error, path, "not writable");
  }
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace attnjit
