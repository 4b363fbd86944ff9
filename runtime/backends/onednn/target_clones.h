#pragma once

#include <cstdint>

// Compiles a function once for each x86 instruction set. The dynamic loader picks the widest
// version that the CPU supports.
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define TENON_TARGET_CLONES [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#elif defined(__x86_64__) && defined(__GLIBC__)
#define TENON_TARGET_CLONES [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define TENON_TARGET_CLONES
#endif
