// Finds the context in which a call runs.
#pragma once

#include "backend/cuda/driver_api.hpp"
#include "backend/driver.hpp"
#include "support/once_table.hpp"

namespace attnjit::cuda {

/// Lets this thread make calls that a graph capture in global mode would otherwise forbid.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const DriverApi& api) : api_(api) { exchange(); }
  ~RelaxedCapture() { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  void exchange() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }

  const DriverApi& api_;
  int mode_ = capture_mode_relaxed;
};

class Contexts {
 public:
  Contexts(const DriverApi& api, std::span<const Device> devices) : api_(api), devices_(devices) {}

  /// The context is the stream's. For a default stream it is the current one if that is on the
  /// tensors' device; else the one that owns them; else their device's primary one.
  Context enter(void* stream, std::span<const View* const> tensors) const;
  Context enter_device(void* stream, std::optional<int> ordinal) const;
  void leave(const Context& context) const noexcept;

  /// Of the current context; -1 if there is none.
  int current_ordinal() const;

 private:
  struct Home {
    const View* tensor = nullptr;  ///< Null where a GPU is named by its ordinal.
    int device = -1;
    Handle context = nullptr;  ///< Null for stream-ordered and mapped memory.
    bool managed = false;      ///< Any device can reach it.
  };

  Home locate(const View& tensor) const;
  Home common_home(std::span<const View* const> tensors) const;
  Handle retain_primary(int device) const;
  Context enter(void* stream, const Home& home) const;

  const DriverApi& api_;
  std::span<const Device> devices_;
  mutable OnceTable<int, Handle> primaries_;
};

}  // namespace attnjit::cuda
