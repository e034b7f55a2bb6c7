#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include <attnjit/attnjit.hpp>

#include "support/catch.hpp"

namespace attnjit::test {

namespace fs = std::filesystem;

/// CTest runs each case in a process of its own, and reports this exit code as skipped.
[[noreturn]] inline void skip(const std::string& reason) {
  static_cast<void>(std::fprintf(stderr, "SKIPPED: %s\n", reason.c_str()));
  _exit(77);
}

class TempFolder {
 public:
  TempFolder() {
    std::string name = fs::temp_directory_path() / "attnjit-test-XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path_ = name;
  }
  ~TempFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const fs::path& path() const { return path_; }

  fs::path write(const std::string& name, const std::string& contents) const {
    std::ofstream(path_ / name, std::ios::binary) << contents;
    return path_ / name;
  }

 private:
  fs::path path_;
};

/// Sets a variable while it lives. An empty one counts as unset.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { setenv(name_, old_.c_str(), 1); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;

 private:
  const char* name_;
  std::string old_;
};

template <class Body>
Error error_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error;
  }
  throw std::logic_error("no attnjit::Error was thrown");
}

}  // namespace attnjit::test
