// Small matrices whose rows are whole vectors, and their product. This folder is compiled once for
// each instruction set, so all its code has internal linkage.
#pragma once

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <array>
#include <cstring>
#include <utility>

#include "../abi.h"

namespace deepmd {
namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64, kTileVectors = 6;
#elif defined(__AVX__)
constexpr int kBytes = 32, kTileVectors = 3;
#else
constexpr int kBytes = 16, kTileVectors = 2;
#endif
constexpr int kTileRows = 4;

template <class T>
constexpr int kLanes = kBytes / sizeof(T);

template <class T>
struct Simd {
  typedef T Vector __attribute__((vector_size(kBytes)));
};

template <class T>
using Vector = typename Simd<T>::Vector;

constexpr int64_t round_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit * unit; }

template <class T>
constexpr int64_t padded(int64_t count) {
  return round_up(count, kLanes<T>);
}

template <class T>
[[gnu::always_inline]] inline Vector<T> load(const T* from) {
  Vector<T> value;
  std::memcpy(&value, from, kBytes);
  return value;
}

// Unlike memcpy, this tells the compiler that nothing but values of type T changes.
template <class T>
[[gnu::always_inline]] inline void store(T* to, Vector<T> value) {
  typedef T Unaligned __attribute__((vector_size(kBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

template <class T>
[[gnu::always_inline]] inline void add(T* to, Vector<T> value) {
  store(to, load(to) + value);
}

// Zeros that nothing will read go past the cache. `finish_streaming` shows them to other threads.
template <class T>
void stream_zeros(T* to, int64_t count) {
#if defined(__x86_64__)
  if ((reinterpret_cast<uintptr_t>(to) | count * sizeof(T)) % 16 == 0) {
    for (int64_t i = 0; i < count; i += 16 / sizeof(T)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i), _mm_setzero_si128());
    }
    return;
  }
#endif
  std::fill_n(to, count, 0);
}

inline void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// To within `limit` of zero. NaN stays NaN.
template <class T>
[[gnu::always_inline]] inline Vector<T> clamp(Vector<T> x, T limit) {
  Vector<T> high = Vector<T>{} + limit, low = -high;
#if defined(__x86_64__)
  // The compiler uses its minimum and maximum instructions only if it cannot see the bounds.
  asm("" : "+v"(high), "+v"(low));
#endif
  x = high < x ? high : x;
  return low > x ? low : x;
}

// Calls `body(i)` for each constant i below N.
template <int N, class Body>
[[gnu::always_inline]] inline void unroll(Body&& body) {
#pragma GCC unroll 32
  for (int i = 0; i < N; ++i) body(i);
}

template <class T, int Bytes = kBytes, class V>
[[gnu::always_inline]] inline T total(V value) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return value[0] + value[1];
  } else {
    typedef T Half __attribute__((vector_size(Bytes / 2)));
    Half low, high;
    std::memcpy(&low, &value, sizeof low);
    std::memcpy(&high, reinterpret_cast<char*>(&value) + sizeof low, sizeof high);
    return total<T, Bytes / 2>(low + high);
  }
}

template <class T>
struct Matrix {
  Matrix() = default;
  Matrix(T* data, int64_t stride) : data(data), stride(stride) {}
  Matrix(Parts& parts, int64_t rows, int64_t columns)
      : Matrix(parts.take<T>(rows * padded<T>(columns)), padded<T>(columns)) {}

  T* operator[](int64_t row) const { return data + row * stride; }

  T* data = nullptr;
  int64_t stride = 0;
};

// The left factor of a product, which may be read down its columns.
template <class T>
struct Left {
  Left(const T* data, int64_t row, int64_t step) : data(data), row(row), step(step) {}
  Left(Matrix<T> x) : Left(x.data, x.stride, 1) {}

  const T* data;
  int64_t row, step;
};

template <class T>
Left<T> transposed(Matrix<T> x) {
  return {x.data, 1, x.stride};
}

// Memory that is soon to be written. A product fetches it bit by bit, behind its arithmetic.
struct Ahead {
  void fetch(int64_t lines) {
    for (; lines > 0 && next < end; --lines, next += 64) __builtin_prefetch(next, 0, 2);
  }

  const char *next, *end;
};

// out = start + left right. A `start` with a stride of 0 is a bias, and one with no data is zero.
// Rows are computed up to a multiple of kTileRows, and columns up to a whole vector.
template <class T>
struct Product {
  int64_t rows, depth, columns;
  Left<T> left;
  Matrix<T> right, out, start;
  Ahead* ahead = nullptr;

  template <int Vectors>
  void panel(int64_t column) const {
    const Product own = *this;
    for (int64_t row = 0; row < own.rows; row += kTileRows) {
      if (own.ahead) own.ahead->fetch(own.depth / 8);
      Vector<T> sums[kTileRows * Vectors];
      const auto at = [&](Matrix<T> x, int i) {
        return x[row + i / Vectors] + column + i % Vectors * kLanes<T>;
      };
      if (own.start.data) {
        unroll<kTileRows * Vectors>([&](int i) { sums[i] = load(at(own.start, i)); });
      } else {
        unroll<kTileRows * Vectors>([&](int i) { sums[i] = Vector<T>{}; });
      }
      const T *a = own.left.data + row * own.left.row, *b = own.right.data + column;
#pragma GCC unroll 2
      for (int64_t k = 0; k < own.depth; ++k, a += own.left.step, b += own.right.stride) {
        unroll<kTileRows * Vectors>([&](int i) {
          sums[i] += a[i / Vectors * own.left.row] * load(b + i % Vectors * kLanes<T>);
        });
      }
      unroll<kTileRows * Vectors>([&](int i) { store(at(own.out, i), sums[i]); });
    }
  }
};

template <class T>
void multiply(const Product<T>& product) {
  static constexpr auto kPanels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&Product<T>::template panel<I + 1>...};
  }(std::make_integer_sequence<int, kTileVectors>());
  // A panel of one vector would wait on its own sums, so the last two share what is left.
  for (int64_t done = 0, left = padded<T>(product.columns) / kLanes<T>; left > 0;) {
    const int64_t vectors = left <= kTileVectors      ? left
                            : left < 2 * kTileVectors ? (left + 1) / 2
                                                      : kTileVectors;
    (product.*kPanels[vectors - 1])(done * kLanes<T>);
    done += vectors, left -= vectors;
  }
}

}  // namespace
}  // namespace deepmd
