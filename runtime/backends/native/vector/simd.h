// Portable SIMD vectors, built on the compiler's vector extensions, of the widest size that this
// translation unit is compiled for.
//
// Every .cpp file in this folder is compiled once for each instruction set, and keeps all its code
// in the namespace tenon::TENON_ISA. A file's only static initialiser may be its
// KernelRegistration, because initialisers run on every CPU, including one that lacks the
// instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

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
constexpr int kFloatLanes = kLanes<float>;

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

// As `load_first` and `store_first`, but `count` may exceed the vector's lanes, and usually does.
template <class T>
[[gnu::always_inline]] inline Vector<T> load_up_to(const T* from, int64_t count) {
  if constexpr (kIsa == Isa::avx512) return load_first(from, std::min<int64_t>(count, kLanes<T>));
  return __builtin_expect(count >= kLanes<T>, true) ? load(from) : load_first(from, count);
}

template <class T>
[[gnu::always_inline]] inline void store_up_to(T* to, Vector<T> value, int64_t count) {
  if constexpr (kIsa == Isa::avx512) {
    store_first(to, value, std::min<int64_t>(count, kLanes<T>));
  } else if (__builtin_expect(count >= kLanes<T>, true)) {
    store(to, value);
  } else {
    store_first(to, value, count);
  }
}

// Keeps `value` in a register, and stops the compiler from regrouping the sums that it is part of.
// GCC otherwise postpones a tile's additions, and spills their terms.
template <class V>
[[gnu::always_inline]] inline void pin([[maybe_unused]] V& value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#endif
}

// The sum of the lanes, from the first to the last.
template <class V>
inline auto sum_lanes(V value) {
  auto total = value[0];
  for (size_t lane = 1; lane < sizeof value / sizeof total; ++lane) total += value[lane];
  return total;
}

// Combines the two halves of a vector until one lane is left.
template <class V, class Combine>
[[gnu::always_inline]] inline auto reduce_lanes(V value, const Combine& combine) {
  constexpr int kHalf = sizeof value / sizeof value[0] / 2;
  if constexpr (kHalf == 1) {
    return combine(value[0], value[1]);
  } else {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return reduce_lanes(combine(__builtin_shufflevector(value, value, kLane...),
                                  __builtin_shufflevector(value, value, (kLane + kHalf)...)),
                          combine);
    }(std::make_integer_sequence<int, kHalf>());
  }
}

template <class V>
[[gnu::always_inline]] inline auto sum_lanes_pairwise(V value) {
  return reduce_lanes(value, [](auto a, auto b) { return a + b; });
}

}  // namespace tenon::TENON_ISA
