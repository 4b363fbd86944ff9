// Portable SIMD vectors, built on the compiler's vector extensions, of the widest size that this
// translation unit is compiled for.
//
// Every .cpp file in this folder is compiled once for each instruction set, and keeps all its code
// in the namespace tenon::TENON_ISA. A file's only static initialiser may be its
// KernelRegistration, because initialisers run on every CPU, including one that lacks the
// instruction set.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "base/cpu.h"

namespace tenon::TENON_ISA {

constexpr Isa kIsa = Isa::TENON_ISA;
constexpr int kVectorBytes = kIsa == Isa::avx512 ? 64 : kIsa == Isa::avx2 ? 32 : 16;
#if defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = kIsa == Isa::avx512 ? 32 : 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorType {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kLanes<T>>
using Vector = typename VectorType<T, N>::type;

// Broadcasts `value` to all lanes.
template <class T, int N = kLanes<T>>
inline Vector<T, N> splat(T value) {
  return value - Vector<T, N>{};  // Adding zero would turn -0 into +0.
}

template <class T, int N = kLanes<T>>
inline Vector<T, N> load(const T* from) {
  Vector<T, N> result;
  std::memcpy(&result, from, sizeof result);
  return result;
}

template <class T, class V>
inline void store(T* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

// A masked load of the first `count` lanes. The other lanes are zero, and their memory is not read.
template <class T>
inline Vector<T> load_first(const T* from, int64_t count) {
#if defined(__AVX512BW__)
  const __mmask64 mask = _bzhi_u64(~uint64_t{0}, count * sizeof(T));
  return reinterpret_cast<Vector<T>>(_mm512_maskz_loadu_epi8(mask, from));
#else
  Vector<T> result{};
  std::memcpy(&result, from, count * sizeof(T));
  return result;
#endif
}

// A masked store of the first `count` lanes.
template <class T>
inline void store_first(T* to, Vector<T> value, int64_t count) {
#if defined(__AVX512BW__)
  const __mmask64 mask = _bzhi_u64(~uint64_t{0}, count * sizeof(T));
  _mm512_mask_storeu_epi8(to, mask, reinterpret_cast<__m512i>(value));
#else
  std::memcpy(to, &value, count * sizeof(T));
#endif
}

template <class V>
inline auto sum_lanes(V value) {
  auto total = value[0];
  for (size_t lane = 1; lane < sizeof value / sizeof total; ++lane) total += value[lane];
  return total;
}

}  // namespace tenon::TENON_ISA
