// Failures of the file system throw io_failed.
#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace attnjit {

/// An open file, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// `state` is such as "unreadable", and `error` an errno.
[[noreturn]] void fail_on_file(const std::filesystem::path& path, std::string_view state,
                               int error);

/// Whether an errno means only that nothing is at a path.
bool means_absent(int error);

/// Refuses a path that was meant for a shell, since it would name a folder called ~ or $HOME.
void check_expanded(std::string_view field, const std::filesystem::path& path);

/// A file that is opened takes the lowest free descriptor, and would then get what is printed to a
/// closed standard stream. This fills each closed one with a descriptor that cannot be read or
/// written.
void reserve_standard_streams();

bool is_open_at(int descriptor, const std::filesystem::path& path);

/// Fewer than `count` bytes only at the end of the file.
std::string read_up_to(const Descriptor& file, const std::filesystem::path& path,
                       std::size_t count);

/// It fails if the file is longer than `limit`. The file may be a pipe.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// Nothing unless a regular file is there, so it never waits on a pipe.
std::optional<std::string> read_if_present(const std::filesystem::path& path, std::size_t limit);

/// Returns an errno, or 0. Neither a pipe with no reader nor a limit on file size raises a signal.
int write_all(int descriptor, std::string_view contents) noexcept;

/// Readers see the old file or the whole new one, whenever this process dies. If it does, a draft
/// may stay behind.
void publish_file(const std::filesystem::path& path, std::string_view contents);

/// Publishes a file that has the old one's owner and mode. Returns an errno, or 0.
int publish_alike(const std::filesystem::path& path, std::string_view contents,
                  const struct stat& old);

/// The name that a draft of publish_file was to get; nothing for any other name.
std::optional<std::string_view> drafted_name(std::string_view name);

/// A folder's entries in order of name; none if it cannot be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// Likewise, but only an absent folder counts as empty.
std::vector<std::filesystem::path> list_if_present(const std::filesystem::path& folder);

}  // namespace attnjit
