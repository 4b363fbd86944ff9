// The integer multiplications that the compiler's vector extensions cannot express. Each has a
// portable form, which defines it.
//
// A `Quads` vector holds four bytes, two 16-bit integers or one 32-bit sum in each lane.
#pragma once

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

}  // namespace tenon::TENON_ISA
