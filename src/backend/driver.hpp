// Loads and launches kernels. It needs no compiler.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "abi/forward.hpp"
#include "spec/target.hpp"
#include "spec/view.hpp"
#include "support/dynamic_library.hpp"

namespace attnjit {

struct Device {
  int ordinal = 0;
  std::string name;
  Target target;
  int multiprocessors = 0;
};

struct Context {
  std::uint64_t id = 0;  ///< Never reused, unlike a handle.
  const Device* device = nullptr;
  int multiprocessors = 0;  ///< Fewer than the device's in a green context.
  bool switched = false;    ///< Another one was current before.
  bool retained = false;    ///< It is a primary context, held for this visit.
  int previous = 0;         ///< In HIP, the GPU that was current before.

  /// The multiprocessors that a call may use. A margin that would leave the context none can only
  /// be meant of the whole GPU.
  int workers(int sm_margin) const {
    return sm_margin < multiprocessors
               ? multiprocessors - sm_margin
               : std::min(multiprocessors, device->multiprocessors - sm_margin);
  }
};

struct Launch {
  void* function;
  int blocks;
  int threads;
  int shared_bytes;
  void* params;
  void* stream;
  bool starts_early;  ///< The kernel itself waits for the one before it on the stream.
};

/// What one copy by TMA moves.
struct Box {
  int rows;
  int heads = 1;
  int swizzle = 128;    ///< The bytes of each row in shared memory: 128 or 64.
  int bytes = swizzle;  ///< How many of those the copy fills.
};

class Driver {
 public:
  virtual ~Driver() = default;

  /// 12030 for CUDA 12.3, and 6030 for HIP 6.3.
  virtual int version() const = 0;
  virtual const DynamicLibrary& library() const = 0;
  virtual std::string describe(int result) const = 0;
  virtual std::span<const Device> devices() const = 0;

  /// That of the current context, else the first.
  virtual const Device& current_device() const = 0;

  /// Makes the context of a call current, and refuses tensors that it cannot reach.
  virtual Context enter(void* stream, std::span<const View* const> tensors) const = 0;

  /// Makes current the context of a call whose tensors would be on this GPU, or on any.
  virtual Context enter_device(void* stream, std::optional<int> ordinal) const = 0;

  virtual void leave(const Context& context) const noexcept = 0;

  /// Loads a binary into the current context, for good: a graph may hold its function.
  virtual void* load(const Context& context, const std::string& binary, const std::string& entry,
                     int shared_bytes) const = 0;

  /// Describes a tensor to TMA. An fp32 element counts as two columns of 16 bits.
  virtual void map_tensor(device::TensorMap& map, const View& view, Box box) const = 0;

  /// These two are ordered on the stream.
  virtual void* allocate(const Context& context, std::size_t bytes, void* stream) const = 0;
  virtual void release(void* memory, void* stream) const noexcept = 0;

  virtual void launch(const Launch& launch) const = 0;
};

/// Starts the driver on first use. Throws driver_unavailable.
const Driver& driver();

/// Restores the caller's context when it ends.
class ContextScope {
 public:
  ContextScope(const Driver& driver, void* stream, std::span<const View* const> tensors)
      : driver_(driver), context_(driver.enter(stream, tensors)) {}
  ContextScope(const Driver& driver, void* stream, std::optional<int> ordinal)
      : driver_(driver), context_(driver.enter_device(stream, ordinal)) {}
  ~ContextScope() { driver_.leave(context_); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  const Context& context() const { return context_; }

 private:
  const Driver& driver_;
  Context context_;
};

inline std::string_view driver_name(Target target) { return target.is_amd() ? "HIP" : "CUDA"; }

enum class Backend : std::uint8_t { cuda, hip };

/// The one that ATTNJIT_BACKEND asks for, if any.
std::optional<Backend> named_backend();

/// "12.3" for 12030.
std::string version_text(int version);

}  // namespace attnjit
