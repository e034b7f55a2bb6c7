// A block's sixteen barriers. Number 0 is that of sync_block().
#pragma once

namespace emulated {

/// Counts this thread as one of `threads`, and goes on.
void arrive_at_barrier(unsigned number, unsigned threads);

/// Counts this thread as one of `threads`, and waits for the others. Returns how many voted.
int sync_at_barrier(unsigned number, unsigned threads, bool vote = false);

}  // namespace emulated
