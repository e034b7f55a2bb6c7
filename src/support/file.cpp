#include "support/file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <random>

#include "support/names.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view draft_extension = ".tmp";

std::string read_all(const Descriptor& file, const fs::path& path, std::size_t limit) {
  std::string contents;
  std::array<char, 16384> buffer{};
  while (const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), buffer.data(), buffer.size()))) {
    if (count < 0) fail_on_file(path, "unreadable", errno);
    contents.append(buffer.data(), count);
    if (contents.size() > limit) {
      fail(ErrorCode::io_failed, path.string(), fmt::format("longer than {} bytes", limit),
           "check that it is the right file");
    }
  }
  return contents;
}

/// Returns an errno, or 0.
int write_new_file(const fs::path& path, std::string_view contents) {
  // A write past this limit would kill the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && contents.size() > limit.rlim_cur)
    return EFBIG;
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
  if (!file) return errno;
  while (!contents.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(file.get(), contents.data(), contents.size()));
    if (count < 0) return errno;
    contents.remove_prefix(count);
  }
  return close(file.release()) == 0 ? 0 : errno;  // NFS reports a full disk only here.
}

std::vector<fs::path> sorted_names(const fs::path& folder, std::error_code& error) {
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path());
  }
  std::ranges::sort(names);
  return {names.begin(), names.end()};
}

}  // namespace

void fail_on_file(const fs::path& path, std::string_view state, int error) {
  fail(ErrorCode::io_failed, path.string(),
       fmt::format("{} ({})", state, std::generic_category().message(error)),
       "check the path, its permissions and the free space");
}

bool means_absent(int error) { return error == ENOENT || error == ENOTDIR; }

void check_expanded(std::string_view field, const fs::path& path) {
  if (path.native().starts_with('~') || path.native().starts_with('$'))
    refuse(field, in_quotes(path.native()), "write it out, since no shell expands it here");
}

std::string read_file(const fs::path& path, std::size_t limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) fail_on_file(path, "unreadable", errno);
  return read_all(file, path, limit);
}

std::optional<std::string> read_if_present(const fs::path& path, std::size_t limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file && means_absent(errno)) return std::nullopt;
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) fail_on_file(path, "unreadable", errno);
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  return read_all(file, path, limit);
}

void publish_file(const fs::path& path, std::string_view contents) {
  // Containers that share a volume can share a pid, so the name is random as well. There is no
  // fsync: an entry torn by a power cut fails its checksum, and costs one compile.
  const fs::path draft = fmt::format("{}.{}-{:08x}{}", path.string(), getpid(),
                                     std::random_device()(), draft_extension);
  int error = write_new_file(draft, contents);
  if (error == 0 && std::rename(draft.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    unlink(draft.c_str());
    fail_on_file(path, "not writable", error);
  }
}

std::string read_to_replace(const fs::path& path, std::size_t limit) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (!fs::exists(status)) return {};
  if (fs::is_directory(status)) fail_on_file(path, "not writable", EISDIR);
  if ((status.permissions() & fs::perms::owner_write) == fs::perms::none)
    fail_on_file(path, "not writable", EACCES);
  if (!fs::is_regular_file(status))
    fail(ErrorCode::io_failed, path.string(), "a device or a pipe", "name a regular file");
  return read_if_present(path, limit).value_or("");
}

std::optional<std::string_view> drafted_name(std::string_view name) {
  if (!name.ends_with(draft_extension)) return std::nullopt;
  name.remove_suffix(draft_extension.size());
  const std::size_t dot = name.find_last_not_of("0123456789abcdef-");
  if (dot == std::string_view::npos || name[dot] != '.' || name.rfind('-') != name.size() - 9)
    return std::nullopt;
  return name.substr(0, dot);
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::error_code ignored;
  return sorted_names(folder, ignored);
}

std::vector<fs::path> list_if_present(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths = sorted_names(folder, error);
  if (error && !means_absent(error.value())) fail_on_file(folder, "unreadable", error.value());
  return paths;
}

}  // namespace attnjit
