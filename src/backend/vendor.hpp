// What the APIs of CUDA and HIP have alike. Tests hold it to the headers that are installed.
#pragma once

#include <cstdint>

#include "support/dynamic_library.hpp"

#define ATTNJIT_DECLARE_FUNCTION(symbol, ...) Result (*symbol)(__VA_ARGS__) = nullptr;
#define ATTNJIT_BIND_FUNCTION(symbol, ...) library.bind(symbol, #symbol);
#define ATTNJIT_BIND_IF_PRESENT(symbol, ...) library.bind_if_present(symbol, #symbol);

namespace attnjit::vendor {

using Result = int;
using Handle = void*;

inline constexpr Result success = 0;
inline constexpr int capture_mode_global = 0;
inline constexpr int capture_mode_relaxed = 2;
inline constexpr int capture_status_none = 0;
inline constexpr int memory_type_unknown = 0;
inline constexpr int pool_pinned = 1;
inline constexpr int pool_release_threshold = 4;
inline constexpr int location_device = 1;
inline constexpr std::uintptr_t last_default_stream = 2;  ///< Null, legacy and per-thread.

/// The default pool gives its memory back at every synchronisation, which makes the next call slow.
/// Ours keeps up to this much of what it was asked for, which holds any GPU's split decode, and
/// the usual room for a widened K and V.
inline constexpr std::uint64_t pool_kept_bytes = 512 << 20;

struct PoolProperties {
  int type = pool_pinned;
  int handle_types = 0;
  int location_type = location_device;
  int device = 0;
  std::uint64_t rest[9]{};
};

/// Lets this thread make calls that a graph capture in global mode would otherwise forbid.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(Result (*exchange)(int*)) : exchange_(exchange) { exchange_(&mode_); }
  ~RelaxedCapture() { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  Result (*exchange_)(int*);
  int mode_ = capture_mode_relaxed;
};

}  // namespace attnjit::vendor
