// Preloaded, it makes the file system misbehave under the folder FAULT_UNDER, as FAULT says:
//   "<step>:<errno>"  fails every create, mkdir, lock, write, read or rename;
//   "kill:<n>"        kills the process before its nth step that changes anything;
//   "slow:<ms>"       pauses before each such step.
// Writes go in halves, so that a kill can fall between them.
#include <dlfcn.h>
#include <fcntl.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>

namespace {

template <class Function>
Function* next(const char* name, Function* /*like*/) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool is_watched(const std::string& path) {
  const char* folder = std::getenv("FAULT_UNDER");
  return folder != nullptr && path.starts_with(folder);
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

bool fails(const std::string& step, const std::string& path) {
  static std::atomic<int> steps = 0;
  const char* setting = std::getenv("FAULT");
  if (setting == nullptr || !is_watched(path)) return false;
  const std::string fault = setting;
  const int number = std::stoi(fault.substr(fault.find(':') + 1));
  if (fault.starts_with(step)) {
    errno = number;
    return true;
  }
  if (step == "read") return false;
  if (fault.starts_with("slow")) std::this_thread::sleep_for(std::chrono::milliseconds(number));
  if (fault.starts_with("kill") && ++steps == number) static_cast<void>(std::raise(SIGKILL));
  return false;
}

}  // namespace

// Their own names keep these apart from libc's declarations, which may be inline wrappers.
#pragma GCC visibility push(default)
extern "C" {
int faulty_open(const char* path, int flags, unsigned mode) asm("open");
int faulty_fcntl(int descriptor, int command, void* argument) asm("fcntl");
int faulty_mkdir(const char* path, unsigned mode) asm("mkdir");
ssize_t faulty_read(int descriptor, void* data, std::size_t bytes) asm("read");
ssize_t faulty_write(int descriptor, const void* data, std::size_t bytes) asm("write");
int faulty_rename(const char* from, const char* to) asm("rename");
int faulty_unlink(const char* path) asm("unlink");
}
#pragma GCC visibility pop

int faulty_open(const char* path, int flags, unsigned mode) {
  if ((flags & O_CREAT) != 0 && fails("create", path)) return -1;
  return next("open", faulty_open)(path, flags, mode);
}

int faulty_fcntl(int descriptor, int command, void* argument) {
  if (command == F_SETLK && fails("lock", path_of(descriptor))) return -1;
  return next("fcntl", faulty_fcntl)(descriptor, command, argument);
}

int faulty_mkdir(const char* path, unsigned mode) {
  return fails("mkdir", path) ? -1 : next("mkdir", faulty_mkdir)(path, mode);
}

ssize_t faulty_read(int descriptor, void* data, std::size_t bytes) {
  if (fails("read", path_of(descriptor))) return -1;
  return next("read", faulty_read)(descriptor, data, bytes);
}

ssize_t faulty_write(int descriptor, const void* data, std::size_t bytes) {
  static thread_local bool halves = false;
  const std::string path = path_of(descriptor);
  if (fails("write", path)) return -1;
  halves = is_watched(path) && !halves;
  return next("write", faulty_write)(descriptor, data, halves ? bytes - bytes / 2 : bytes);
}

int faulty_rename(const char* from, const char* to) {
  return fails("rename", to) ? -1 : next("rename", faulty_rename)(from, to);
}

int faulty_unlink(const char* path) {
  return fails("unlink", path) ? -1 : next("unlink", faulty_unlink)(path);
}
