// Controls denormals and watches floating-point exceptions, on every thread of a team.
#pragma once

#include "base/threads.h"

namespace tenon {

#if defined(__x86_64__)

// Runs `body`, and returns whether it raised the invalid-operation flag on the calling thread or on
// its OpenMP team. With `flush_denormals`, denormals count as zero. Each thread gets its
// mode back afterwards. `body` may run twice.
bool raises_invalid_operation(int threads, bool flush_denormals, FunctionRef<> body);

#endif

// Runs `body` with denormals flushed to zero, since many CPUs are very slow on them. Flushing can
// turn infinity times a denormal into NaN, so after an invalid operation `body` runs again without
// it.
void run_flushing_denormals(FunctionRef<> body);

}  // namespace tenon
