// SIMD helpers for converting between float and double vectors, and for the partial vector at the
// end of a row.
#pragma once

#include <type_traits>
#include <utility>

#include "backends/native/vector/simd.h"

namespace tenon::TENON_ISA {

// The type in which long sums of T are accumulated.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, float>, double, T>;

constexpr int kWideLanes = kLanes<double>;

// The integer type of the same size as T, so that a comparison of T vectors can select its lanes.
template <class T>
using LaneInteger = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// The vector {0, 1, 2, ...}.
template <class T>
inline Vector<LaneInteger<T>> lane_indices() {
  Vector<LaneInteger<T>> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// Converts half a vector of floats to a full vector of doubles. A full vector is returned
// unchanged.
template <class V>
inline auto widen(V value) {
  if constexpr (sizeof value == kVectorBytes) {
    return value;
  } else {
    // GCC would compile the portable conversion to two half-width instructions.
#if defined(__AVX512F__)
    return Vector<double>(_mm512_maskz_cvtps_pd(0xff, value));
#elif defined(__AVX2__)
    return Vector<double>(_mm256_cvtps_pd(value));
#else
    return __builtin_convertvector(value, Vector<double>);
#endif
  }
}

template <class T>
inline Vector<Wide<T>> load_wide(const T* from) {
  return widen(load<T, kWideLanes>(from));
}

template <class T>
inline void store_narrow(T* to, Vector<Wide<T>> value) {
  store(to, __builtin_convertvector(value, Vector<T, kWideLanes>));
}

// Extracts lanes [first, first + N) of a vector of T.
template <class T, int N, class V>
inline Vector<T, N> extract_lanes(V value, int first) {
  return load<T, N>(reinterpret_cast<const T*>(&value) + first);
}

// The number of vectors of doubles that one vector of T widens to.
template <class T>
constexpr int kHalves = kLanes<T> / kWideLanes;

template <class T>
inline Vector<double> wide_half(Vector<T> value, int half) {
  return widen(extract_lanes<T, kWideLanes>(value, half * kWideLanes));
}

// Narrows `kHalves<T>` vectors of doubles to one vector of T.
template <class T>
inline Vector<T> join_halves(const Vector<double>* halves) {
  if constexpr (kHalves<T> == 1) {
    return halves[0];
  } else {
    using Half = Vector<T, kWideLanes>;
    return [&]<size_t... kLane>(std::index_sequence<kLane...>) {
      return __builtin_shufflevector(__builtin_convertvector(halves[0], Half),
                                     __builtin_convertvector(halves[1], Half), kLane...);
    }(std::make_index_sequence<kLanes<T>>());
  }
}

// One vector of a row: `count` elements from `start`. Only the last chunk of a row may be partial.
template <class T, bool kIsFull>
struct VectorChunk {
  int64_t start, count;

  Vector<T> read(const T* row) const {
    return kIsFull ? load(row + start) : load_first(row + start, count);
  }
  void write(T* row, Vector<T> value) const {
    if (kIsFull) {
      store(row + start, value);
    } else {
      store_first(row + start, value, count);
    }
  }
  // Returns `value` with zeros in the lanes beyond the end of the row.
  Vector<T> zero_tail(Vector<T> value) const {
    if constexpr (kIsFull) return value;
    return lane_indices<T>() < static_cast<LaneInteger<T>>(count) ? value : Vector<T>{};
  }
};

// Calls `body(chunk)` for each vector of a row of `size` elements.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_chunk(int64_t size, const Body& body) {
  int64_t start = 0;
  for (; start + kLanes<T> <= size; start += kLanes<T>)
    body(VectorChunk<T, true>{start, kLanes<T>});
  if (start < size) body(VectorChunk<T, false>{start, size - start});
}

}  // namespace tenon::TENON_ISA
