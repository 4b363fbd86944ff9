#pragma once

#include <cstdint>

// Compiles a function for each instruction set. The loader picks one.
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define TENON_FOR_EACH_CPU [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#elif defined(__x86_64__) && defined(__GLIBC__)
#define TENON_FOR_EACH_CPU [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define TENON_FOR_EACH_CPU
#endif
