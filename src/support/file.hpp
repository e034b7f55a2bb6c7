// Failures of the file system throw io_failed.
#pragma once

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

/// It fails if the file is longer than `limit`. The file may be a pipe.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// Nothing unless a regular file is there, so it never waits on a pipe.
std::optional<std::string> read_if_present(const std::filesystem::path& path, std::size_t limit);

/// Readers see the old file or the whole new one, whenever this process dies. If it does, a draft
/// may stay behind.
void publish_file(const std::filesystem::path& path, std::string_view contents);

/// For a file that publish_file is to replace: what it holds, or "" if it is not there. It fails on
/// one that is not meant to be written, which a rename would replace all the same.
std::string read_to_replace(const std::filesystem::path& path, std::size_t limit);

/// The name that a draft of publish_file was to get; nothing for any other name.
std::optional<std::string_view> drafted_name(std::string_view name);

/// A folder's entries in order of name; none if it cannot be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// Likewise, but only an absent folder counts as empty.
std::vector<std::filesystem::path> list_if_present(const std::filesystem::path& folder);

}  // namespace attnjit
