// SIMD helpers, and a GEMM for the small matrices of an embedding net.
//
// Algorithm. The micro-kernel holds a tile of the output in registers. For each k it broadcasts a
// column of A, loads a row of B, and does one multiply-add for each vector of the tile.
//
// Layout. B and the output are row-major, with rows padded to whole SIMD vectors. A has any
// strides. Nothing is packed, since the operands fit in cache.
//
// Blocking. A tile is kTileRows rows by up to kTileVectors vectors, which is 24 accumulators with
// AVX-512. Column panels are the outer loop, and k is not blocked.
//
// This folder is compiled once for each instruction set, so all its code has internal linkage.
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
constexpr int kVectorBytes = 64, kTileVectors = 6;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32, kTileVectors = 3;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kTileVectors = 6;
#else
constexpr int kVectorBytes = 16, kTileVectors = 2;
#endif
constexpr int kTileRows = 4;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Bytes = kVectorBytes>
struct Simd {
  typedef T Vector __attribute__((vector_size(Bytes)));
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
  std::memcpy(&value, from, kVectorBytes);
  return value;
}

// Unlike memcpy, a typed store tells the compiler that it can alias only values of type T.
template <class T>
[[gnu::always_inline]] inline void store(T* to, Vector<T> value) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

template <class T>
[[gnu::always_inline]] inline void add(T* to, Vector<T> value) {
  store(to, load(to) + value);
}

// Writes zeros with non-temporal stores, which bypass the cache. Call `finish_streaming` before
// another thread reads them.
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

// Copies with non-temporal stores, like `stream_zeros`.
template <class T>
void stream_copy(const T* from, int64_t count, T* to) {
#if defined(__x86_64__)
  if ((reinterpret_cast<uintptr_t>(to) | count * sizeof(T)) % 16 == 0) {
    for (int64_t i = 0; i < count; i += 16 / sizeof(T)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i)));
    }
    return;
  }
#endif
  std::copy_n(from, count, to);
}

inline void finish_streaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

// Clamps x to [-limit, limit]. NaN stays NaN.
template <class T>
[[gnu::always_inline]] inline Vector<T> clamp(Vector<T> x, T limit) {
  Vector<T> high = Vector<T>{} + limit, low = -high;
#if defined(__x86_64__)
  // The compiler emits min and max instructions only if the bounds are hidden from it.
  asm("" : "+v"(high), "+v"(low));
#endif
  x = high < x ? high : x;
  return low > x ? low : x;
}

// Calls `body(i)` for i from 0 to N - 1, fully unrolled.
template <int N, class Body>
[[gnu::always_inline]] inline void unroll(Body&& body) {
#pragma GCC unroll 32
  for (int i = 0; i < N; ++i) body(i);
}

// Sums the lanes of a vector, by adding its halves recursively.
template <class T, int Bytes = kVectorBytes, class V>
[[gnu::always_inline]] inline T reduce_sum(V value) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return value[0] + value[1];
  } else {
    using Half = typename Simd<T, Bytes / 2>::Vector;
    return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      return reduce_sum<T, Bytes / 2>(Half{value[I]...} + Half{value[I + sizeof...(I)]...});
    }(std::make_integer_sequence<int, Bytes / 2 / sizeof(T)>());
  }
}

template <class T>
struct Matrix {
  Matrix() = default;
  Matrix(T* data, int64_t stride) : data(data), stride(stride) {}
  Matrix(ScratchAllocator& allocator, int64_t rows, int64_t columns)
      : Matrix(allocator.take<T>(rows * padded<T>(columns)), padded<T>(columns)) {}

  T* operator[](int64_t row) const { return data + row * stride; }

  T* data = nullptr;
  int64_t stride = 0;
};

// The A operand of a GEMM. It has a stride for each dimension, so it may be a transposed view.
template <class T>
struct StridedMatrix {
  StridedMatrix(const T* data, int64_t row_stride, int64_t column_stride)
      : data(data), row_stride(row_stride), column_stride(column_stride) {}
  StridedMatrix(Matrix<T> x) : StridedMatrix(x.data, x.stride, 1) {}

  const T* data;
  int64_t row_stride, column_stride;
};

template <class T>
StridedMatrix<T> transposed(Matrix<T> x) {
  return {x.data, 1, x.stride};
}

// Memory that will soon be written. A GEMM prefetches a few cache lines of it with each tile, so
// that the arithmetic hides the latency.
struct Prefetcher {
  void fetch(int64_t lines) {
    for (; lines > 0 && next < end; --lines, next += 64) __builtin_prefetch(next, 0, 2);
  }

  const char *next, *end;
};

// The columns of a tile of `left` outside this range are zero.
struct DepthRange {
  int64_t begin, end;
};

// Computes out = addend + left * right. An `addend` with a stride of 0 is a bias, and one without
// data is zero. Rows are computed up to a multiple of kTileRows, and columns up to a whole vector.
template <class T>
struct Gemm {
  int64_t rows, depth, columns;
  StridedMatrix<T> left;
  Matrix<T> right, out, addend;
  Prefetcher* prefetcher = nullptr;
  // If not null, this has a range for each tile of rows.
  const DepthRange* ranges = nullptr;

  template <int Vectors>
  void panel(int64_t column) const {
    // With a local copy, the compiler knows that stores to the output cannot change these fields.
    const Gemm args = *this;
    for (int64_t row = 0; row < args.rows; row += kTileRows) {
      if (args.prefetcher) args.prefetcher->fetch(args.depth / 8);
      Vector<T> accumulators[kTileRows * Vectors];
      const auto at = [&](Matrix<T> x, int i) {
        return x[row + i / Vectors] + column + i % Vectors * kLanes<T>;
      };
      if (args.addend.data) {
        unroll<kTileRows * Vectors>([&](int i) { accumulators[i] = load(at(args.addend, i)); });
      } else {
        unroll<kTileRows * Vectors>([&](int i) { accumulators[i] = Vector<T>{}; });
      }
      const auto [begin, end] =
          args.ranges ? args.ranges[row / kTileRows] : DepthRange{0, args.depth};
      const T* a = args.left.data + row * args.left.row_stride + begin * args.left.column_stride;
      const T* b = args.right[begin] + column;
#pragma GCC unroll 2
      for (int64_t k = begin; k < end; ++k, a += args.left.column_stride, b += args.right.stride) {
        unroll<kTileRows * Vectors>([&](int i) {
          accumulators[i] +=
              a[i / Vectors * args.left.row_stride] * load(b + i % Vectors * kLanes<T>);
        });
      }
      unroll<kTileRows * Vectors>([&](int i) { store(at(args.out, i), accumulators[i]); });
    }
  }
};

template <class T>
void gemm(const Gemm<T>& problem) {
  static constexpr auto kPanels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&Gemm<T>::template panel<I + 1>...};
  }(std::make_integer_sequence<int, kTileVectors>());
  // A panel one vector wide has too few accumulators to hide the multiply-add's latency, so the
  // last two panels split the remaining columns evenly.
  for (int64_t done = 0, remaining = padded<T>(problem.columns) / kLanes<T>; remaining > 0;) {
    const int64_t vectors = remaining <= kTileVectors      ? remaining
                            : remaining < 2 * kTileVectors ? (remaining + 1) / 2
                                                           : kTileVectors;
    (problem.*kPanels[vectors - 1])(done * kLanes<T>);
    done += vectors;
    remaining -= vectors;
  }
}

}  // namespace
}  // namespace deepmd
