#pragma once

#include "base/threads.h"

namespace tenon {

#if defined(__x86_64__)

// Runs `body`, and tells whether the calling thread or its OpenMP team met an invalid operation in
// it. With `flush_denormals`, they count as zero. Each thread's mode and flags are restored.
bool meets_invalid(int threads, bool flush_denormals, Callback<> body);

#endif

// Runs `body` with denormals as zeros, since many CPUs are very slow on them. If that may have made
// a false NaN of an infinity, it runs again with them.
void without_denormals(int threads, Callback<> body);

}  // namespace tenon
