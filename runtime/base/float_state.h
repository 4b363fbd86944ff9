// One thread's floating-point mode and exception flags. Only x86's are accessed.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tenon {

// Bits of the MXCSR register.
constexpr unsigned kInvalidOperation = 0x0001;
constexpr unsigned kFlushDenormals = 0x8040;

#if defined(__x86_64__)
inline unsigned float_state() { return _mm_getcsr(); }
inline void set_float_state(unsigned state) { _mm_setcsr(state); }
#else
inline unsigned float_state() { return 0; }
inline void set_float_state(unsigned) {}
#endif

// The mode bits that a kernel has set on this thread for its own duration. A new thread inherits
// its creator's mode for good, so these are cleared wherever OpenMP may start one.
inline thread_local unsigned temporary_float_mode = 0;

}  // namespace tenon
