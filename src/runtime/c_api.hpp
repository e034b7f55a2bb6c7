// What the exported functions share: the runtime, and how they report a failure, since no exception
// may leave them.
#pragma once

#include <attnjit/attnjit.h>
#include <attnjit/error.hpp>

#include "runtime/engine.hpp"

struct attnjit_runtime : attnjit::Engine {
  using Engine::Engine;
};

namespace attnjit {

/// Makes it this thread's attnjit_last_error, and returns its status.
attnjit_status remember(const Error& error);

template <class Body>
attnjit_status guarded(Body body) noexcept {
  try {
    body();
    return ATTNJIT_OK;
  } catch (const Error& error) {
    return remember(error);
  } catch (const std::exception& error) {
    return remember({ErrorCode::internal_error, "an unexpected exception", error.what(),
                     "report this as a bug"});
  }
}

}  // namespace attnjit
