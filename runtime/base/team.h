// Keeps one OpenMP region open for many parallel loops.
//
// A region wakes and joins all of its threads, and libgomp terminates the threads that a smaller
// region leaves out. Inside a team, each thread instead waits at its own mailbox, and a loop is
// posted only to as many threads as it has work for.
#pragma once

#include "base/threads.h"

namespace tenon {

// Runs `body` on the calling thread, whose parallel loops are meanwhile shared with a team of up to
// `threads`. `body` must neither use OpenMP itself, as oneDNN does, nor fork.
void run_with_team(int threads, FunctionRef<> body);

// Returns how many loops the calling thread has run in parallel so far.
int64_t parallel_loop_count();

}  // namespace tenon
