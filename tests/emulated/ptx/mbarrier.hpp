#pragma once

#include "emulated/ptx/shared_memory.hpp"

namespace emulated::ptx {

/// Tells an mbarrier that so many of its bytes have landed.
void complete_transaction(Address mbarrier, int bytes);

/// One arrival, by a unit beside the threads.
void arrive(Address mbarrier);

}  // namespace emulated::ptx
