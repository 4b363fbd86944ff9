// The integer multiplications that the compiler's vector extensions cannot express. Each has a
// portable form, which defines it.
//
// A `Quads` vector holds four bytes, two 16-bit integers or one 32-bit sum in each lane.
#pragma once

#include <utility>

#include "backends/native/vector/simd.h"
#include "base/vnni.h"

namespace tenon::TENON_ISA {

using Quads = Vector<int32_t>;
using Shorts = Vector<int16_t>;
using UnsignedShorts = Vector<uint16_t>;

inline Quads load_quads(const void* from) { return load(static_cast<const int32_t*>(from)); }

inline Quads splat_quad(const void* from) {
  int32_t quad;
  std::memcpy(&quad, from, sizeof quad);
  return splat(quad);
}

// Keeps `value` in a register, and stops the compiler from regrouping the sums that it is part of.
// GCC otherwise postpones a tile's additions, and spills their terms.
template <class V>
[[gnu::always_inline]] inline void pin([[maybe_unused]] V& value) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(value));
#endif
}

// The even and the odd bytes of a vector, as 16-bit integers.
inline Shorts even_unsigned(Quads bytes) { return Shorts(bytes) & 0xff; }
inline Shorts odd_unsigned(Quads bytes) { return Shorts(UnsignedShorts(bytes) >> 8); }
inline Shorts even_signed(Quads bytes) { return Shorts(UnsignedShorts(bytes) << 8) >> 8; }
inline Shorts odd_signed(Quads bytes) { return Shorts(bytes) >> 8; }

// a[2i] * b[2i] + a[2i + 1] * b[2i + 1], in 32 bits.
inline Quads dot_pairs(Shorts a, Shorts b) {
#if defined(__AVX512BW__)
  return Quads(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Quads(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__)
  return Quads(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const auto even = [](Shorts x) { return Quads(Vector<uint32_t>(x) << 16) >> 16; };
  return even(a) * even(b) + (Quads(a) >> 16) * (Quads(b) >> 16);
#endif
}

// The same for unsigned bytes `a` and signed bytes `b`, in 16 bits. The instruction saturates, so
// the caller must know that each sum fits.
inline Shorts dot_byte_pairs(Quads a, Quads b) {
#if defined(__AVX512BW__)
  return Shorts(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Shorts(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
#else
  return even_unsigned(a) * even_signed(b) + odd_unsigned(a) * odd_signed(b);
#endif
}

// sums += dot_byte_pairs(a, b). Assembly makes the addition in place, where GCC would add a move.
[[gnu::always_inline]] inline void add_byte_pairs(Shorts& sums, Quads a, Quads b) {
#if defined(__AVX2__)
  asm volatile("vpaddw %1, %0, %0" : "+v"(sums) : "v"(dot_byte_pairs(a, b)));
#else
  sums += dot_byte_pairs(a, b);
#endif
}

// Adds the four products of the unsigned bytes `a` and the signed bytes `b` to each lane of `sums`.
// This requires `has_vnni()`. It is assembly so that no file needs other compiler flags, with which
// the compiler could use VNNI elsewhere.
[[gnu::always_inline]] inline void add_dot_quads(Quads& sums, Quads a, Quads b) {
#if defined(__AVX512BW__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif defined(__AVX2__)
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#else
  sums += dot_pairs(even_unsigned(a), even_signed(b)) + dot_pairs(odd_unsigned(a), odd_signed(b));
#endif
}

// The sum of the lanes, added in a tree.
template <int N = kLanes<int32_t>>
inline int32_t sum_quads(Vector<int32_t, N> value) {
  if constexpr (N == 4) {
    value += __builtin_shufflevector(value, value, 2, 3, 0, 1);
    return (value + __builtin_shufflevector(value, value, 1, 0, 3, 2))[0];
  } else {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return sum_quads<N / 2>(__builtin_shufflevector(value, value, kLane...) +
                              __builtin_shufflevector(value, value, (kLane + N / 2)...));
    }(std::make_integer_sequence<int, N / 2>());
  }
}

}  // namespace tenon::TENON_ISA
