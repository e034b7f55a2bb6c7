// Finds the context in which a call runs.
#pragma once

#include "backend/cuda/driver_api.hpp"
#include "backend/home.hpp"
#include "support/once_table.hpp"

namespace attnjit::cuda {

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
  Home locate(const View& tensor, void* stream) const;
  bool is_capturing(void* stream) const;
  Handle context_of(void* stream) const;
  int count_multiprocessors(Handle context, const Device& device) const;
  int ordinal_of_current(Handle current) const;
  Handle retain_primary(int device) const;
  Context enter(void* stream, const Home& home) const;

  const DriverApi& api_;
  std::span<const Device> devices_;
  mutable OnceTable<int, Handle> primaries_;
  /// By id and handle, since the driver does not promise a green context an id of its own.
  mutable OnceTable<std::pair<std::uint64_t, Handle>, int> multiprocessors_;
};

}  // namespace attnjit::cuda
