#include "python/process_runtime.hpp"

#include <atomic>

namespace {

std::atomic<attnjit_runtime*> process_runtime;

}  // namespace

attnjit_status attnjit_python_runtime(attnjit_runtime** runtime) {
  if (process_runtime == nullptr) {
    attnjit_runtime* created = nullptr;
    if (const attnjit_status status = attnjit_runtime_create(nullptr, &created)) return status;
    // This settles a race with no lock that a fork could leave held.
    attnjit_runtime* none = nullptr;
    if (!process_runtime.compare_exchange_strong(none, created)) attnjit_runtime_destroy(created);
  }
  *runtime = process_runtime;
  return ATTNJIT_OK;
}

void attnjit_python_replace_runtime(attnjit_runtime* runtime) { process_runtime = runtime; }
