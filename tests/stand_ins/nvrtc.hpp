// Controls a stand-in NVRTC 12.3 that knows only sm_70 and sm_80, and whose compiles can be held.
#pragma once

#pragma GCC visibility push(default)
namespace stand_in {

void hold_compiles();
void wait_for_held_compile();
void release_compiles();

/// Fails them as NVRTC does when it cannot open its builtins library.
void lose_builtins();

}  // namespace stand_in
#pragma GCC visibility pop
