/* Measures peak rates. Each function runs on all threads, and returns the work that it did. */
#include <stdint.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
/* Enough independent accumulators to fill two FMA pipelines, and few enough to stay in registers.
 */
#define SUMS 12

typedef float Vector __attribute__((vector_size(BYTES)));

volatile float sink;

/* Runs float32 FMAs with no memory access, and returns the number of FLOPs. */
double multiply_and_add(int64_t rounds, float factor) {
  double done = 0;
#pragma omp parallel reduction(+ : done)
  {
    Vector sums[SUMS];
    for (int i = 0; i < SUMS; ++i) sums[i] = (Vector){0} + (float)i;
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
      for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 1; i < SUMS; ++i) sums[0] += sums[i];
    for (unsigned i = 1; i < BYTES / sizeof(float); ++i) sums[0][0] += sums[0][i];
    sink = sums[0][0];
    done += 2.0 * rounds * SUMS * BYTES / sizeof(float);
  }
  return done;
}

/* Reads an array once, and returns its size in bytes. */
double read_memory(const uint32_t* words, int64_t count) {
  uint32_t all = 0;
#pragma omp parallel for reduction(| : all)
  for (int64_t i = 0; i < count; ++i) all |= words[i];
  sink = all;
  return (double)count * sizeof *words;
}
