// Conversions between vectors of floats and quantised bytes.
//
// The kernels treat int8 as uint8 with the top bit flipped, which adds 128 to every integer and to
// its zero point. So one loop serves both dtypes.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/native/vector/simd.h"
#include "base/dtype.h"

namespace tenon::TENON_ISA {

// A zero point in the unsigned range, and the bit that maps its dtype's integers to that range.
struct ZeroPoint {
  ZeroPoint(DType dtype, uint8_t stored)
      : flip(dtype == DType::i8 ? 0x80 : 0), value(stored ^ flip) {}

  uint8_t flip, value;
};

// Loads `kFloatLanes` bytes into 32-bit lanes.
[[gnu::always_inline]] inline Vector<int32_t> load_bytes(const uint8_t* from) {
  // GCC would convert the lanes one by one.
#if defined(__AVX512F__)
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return reinterpret_cast<Vector<int32_t>>(_mm512_maskz_cvtepu8_epi32(0xffff, bytes));
#elif defined(__AVX2__)
  return reinterpret_cast<Vector<int32_t>>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
#else
  return __builtin_convertvector(load<uint8_t, kFloatLanes>(from), Vector<int32_t>);
#endif
}

// Loads integers minus their zero point, as floats.
class ByteLoader {
 public:
  explicit ByteLoader(ZeroPoint zero_point)
      : pattern_(splat(kExponentBits | zero_point.flip)),
        offset_(splat(0x1p23f + zero_point.value)) {}

  [[gnu::always_inline]] Vector<float> operator()(const uint8_t* from) const {
    return reinterpret_cast<Vector<float>>(load_bytes(from) ^ pattern_) - offset_;
  }
  // Reads at most `count` bytes.
  [[gnu::always_inline]] Vector<float> operator()(const uint8_t* from, int64_t count) const {
    if (__builtin_expect(count >= kFloatLanes, true)) return (*this)(from);
    uint8_t padded[kFloatLanes]{};
    std::memcpy(padded, from, std::max<int64_t>(count, 0));
    return (*this)(padded);
  }

 private:
  // The float 2^23, whose lowest bits count integers.
  static constexpr int32_t kExponentBits = 0x4b000000;

  Vector<int32_t> pattern_;
  Vector<float> offset_;
};

// Returns `a * b + c` with one rounding, so that every instruction set gives the same integers.
[[gnu::always_inline]] inline Vector<float> fused_multiply_add(Vector<float> a, Vector<float> b,
                                                               Vector<float> c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__FP_FAST_FMAF)
  return a * b + c;
#else
  // The product of two floats is exact in a double.
  using Doubles = Vector<double, kFloatLanes>;
  const Doubles product = __builtin_convertvector(a, Doubles) * __builtin_convertvector(b, Doubles);
  return __builtin_convertvector(product + __builtin_convertvector(c, Doubles), Vector<float>);
#endif
}

// Rounds floats half to even, adds a zero point and saturates. NaN gives the lowest integer.
class ByteRounder {
 public:
  // The most vectors that one call takes. Their bytes fill one vector.
  static constexpr int kMaxVectors = 4;

  // The floats are first clamped to the range between `bound` and `other_bound`.
  explicit ByteRounder(ZeroPoint zero_point, float bound = -INFINITY,
                       float other_bound = INFINITY) {
    const float lowest = -zero_point.value, highest = 255 - zero_point.value;
    const auto limit = [&](float x) { return x > lowest ? std::min(x, highest) : lowest; };
    const float low = std::nearbyint(std::min(limit(bound), limit(other_bound)));
    high_ = splat(std::max(limit(bound), limit(other_bound)));
    flip_ = splat(zero_point.flip);
#if defined(__AVX2__)
    low_ = splat(static_cast<uint8_t>(low + zero_point.value));
    zero_point_ = splat<int16_t>(zero_point.value);
#else
    low_ = splat(low);
    zero_point_ = splat<int32_t>(zero_point.value);
#endif
  }

  // The first `N * kFloatLanes` bytes of the result belong to `values`.
  template <int N>
  [[gnu::always_inline]] Vector<uint8_t> operator()(const Vector<float> (&values)[N]) const {
    Vector<float> x[kMaxVectors];
    for (int i = 0; i < kMaxVectors; ++i) x[i] = high_ < values[i % N] ? high_ : values[i % N];
#if defined(__AVX2__)
    const Vector<uint8_t> bytes = pack(x);
    return (bytes < low_ ? low_ : bytes) ^ flip_;
#else
    Vector<uint8_t> bytes{};
    for (int i = 0; i < N; ++i) {
      // Adding 1.5 * 2^23 leaves the rounded integer in the lowest bits.
      const Vector<float> shifted = (x[i] > low_ ? x[i] : low_) + 0x1.8p23f;
      const Vector<int32_t> integers = reinterpret_cast<Vector<int32_t>>(shifted) + zero_point_;
      store(reinterpret_cast<uint8_t*>(&bytes) + i * kFloatLanes,
            __builtin_convertvector(integers, Vector<uint8_t, kFloatLanes>));
    }
    return bytes ^ flip_;
#endif
  }

  // Stores the first `count` results, which are at most those of `N` vectors.
  template <int N>
  [[gnu::always_inline]] void write(uint8_t* to, const Vector<float> (&values)[N],
                                    int64_t count = N * kFloatLanes) const {
    const Vector<uint8_t> bytes = (*this)(values);
    if (__builtin_expect(count == N * kFloatLanes, true)) {
      std::memcpy(to, &bytes, N * kFloatLanes);
    } else {
      store_first(to, bytes, count);
    }
  }

  // Stores the results as `kRows` rows of equal length, which are `pitch` bytes apart.
  template <int kRows, int N>
  [[gnu::always_inline]] void write_rows(uint8_t* to, int64_t pitch,
                                         const Vector<float> (&values)[N]) const {
    constexpr int kRowBytes = N / kRows * kFloatLanes;
    const Vector<uint8_t> bytes = (*this)(values);
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      std::memcpy(to + row * pitch, reinterpret_cast<const uint8_t*>(&bytes) + row * kRowBytes,
                  kRowBytes);
    }
  }

 private:
#if defined(__AVX2__)
  // NaN and very negative floats convert to INT32_MIN, which saturates to 0. The instructions pack
  // within each 16 bytes, so a permutation restores the order.
  [[gnu::always_inline]] Vector<uint8_t> pack(const Vector<float>* x) const {
#if defined(__AVX512BW__)
    const auto words = [&](int i) {
      const __m512i pair = _mm512_packs_epi32(_mm512_maskz_cvtps_epi32(0xffff, x[i]),
                                              _mm512_maskz_cvtps_epi32(0xffff, x[i + 1]));
      return _mm512_adds_epi16(pair, reinterpret_cast<__m512i>(zero_point_));
    };
    const auto q = reinterpret_cast<Vector<int32_t>>(_mm512_packus_epi16(words(0), words(2)));
    return reinterpret_cast<Vector<uint8_t>>(
        __builtin_shufflevector(q, q, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
#else
    const auto words = [&](int i) {
      const __m256i pair =
          _mm256_packs_epi32(_mm256_cvtps_epi32(x[i]), _mm256_cvtps_epi32(x[i + 1]));
      return _mm256_adds_epi16(pair, reinterpret_cast<__m256i>(zero_point_));
    };
    const auto q = reinterpret_cast<Vector<int32_t>>(_mm256_packus_epi16(words(0), words(2)));
    return reinterpret_cast<Vector<uint8_t>>(__builtin_shufflevector(q, q, 0, 4, 1, 5, 2, 6, 3, 7));
#endif
  }

  Vector<uint8_t> low_;
  Vector<int16_t> zero_point_;
#else
  Vector<float> low_;
  Vector<int32_t> zero_point_;
#endif
  Vector<float> high_;
  Vector<uint8_t> flip_;
};

// Stores `count` rounded values. `compute(start, remaining)` returns those of one vector, of which
// only the first `remaining` exist.
template <class Compute>
[[gnu::always_inline]] inline void round_row(const ByteRounder rounder, uint8_t* to, int64_t count,
                                             const Compute& compute) {
  constexpr int kStep = ByteRounder::kMaxVectors * kFloatLanes;
  int64_t start = 0;
  for (; start + kStep <= count; start += kStep) {
    Vector<float> values[ByteRounder::kMaxVectors];
#pragma GCC unroll 4
    for (int i = 0; i < ByteRounder::kMaxVectors; ++i)
      values[i] = compute(start + i * kFloatLanes, kFloatLanes);
    rounder.write(to + start, values);
  }
  for (; start < count; start += kFloatLanes) {
    const int64_t remaining = std::min<int64_t>(count - start, kFloatLanes);
    const Vector<float> values[]{compute(start, remaining)};
    rounder.write(to + start, values, remaining);
  }
}

#if defined(__AVX2__)
// Returns `table[index % 16]` from each byte's own 16 bytes, or 0 where `index` is negative.
[[gnu::always_inline]] inline Vector<int8_t> shuffle_bytes(Vector<int8_t> table,
                                                           Vector<int8_t> index) {
#if defined(__AVX512BW__)
  return Vector<int8_t>(_mm512_shuffle_epi8(__m512i(table), __m512i(index)));
#else
  return Vector<int8_t>(_mm256_shuffle_epi8(__m256i(table), __m256i(index)));
#endif
}
#endif

}  // namespace tenon::TENON_ISA
