// Vectors that change their precision, or that a row's end cuts short.
#pragma once

#include <type_traits>
#include <utility>

#include "backends/native/vector/simd.h"

namespace tenon::TENON_ISA {

// The type in which long sums of T are carried.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, float>, double, T>;

constexpr int kWideLanes = kLanes<double>;

// The integer that is as large as T, so that a comparison of T can select it.
template <class T>
using LaneInteger = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
inline Vector<LaneInteger<T>> lane_numbers() {
  Vector<LaneInteger<T>> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// Half a vector of floats as a whole one of doubles. A whole vector stays as it is.
template <class V>
inline auto widen(V value) {
  if constexpr (sizeof value == kVectorBytes) {
    return value;
  } else {
    // GCC splits the portable conversion into halves.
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

// Lanes [first, first + N) of a vector of T.
template <class T, int N, class V>
inline Vector<T, N> lanes_of(V value, int first) {
  return load<T, N>(reinterpret_cast<const T*>(&value) + first);
}

// The number of vectors of doubles that one of T widens to.
template <class T>
constexpr int kHalves = kLanes<T> / kWideLanes;

template <class T>
inline Vector<double> wide_half(Vector<T> value, int half) {
  return widen(lanes_of<T, kWideLanes>(value, half * kWideLanes));
}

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

// A vector's place in a row. Only the last of a row may be partial.
template <class T, bool kWhole>
struct Part {
  int64_t start, count;

  Vector<T> read(const T* row) const {
    return kWhole ? load(row + start) : load_first(row + start, count);
  }
  void write(T* row, Vector<T> value) const {
    kWhole ? store(row + start, value) : store_first(row + start, value, count);
  }
  // `value` with zeros beyond the row's end.
  Vector<T> trim(Vector<T> value) const {
    if constexpr (kWhole) return value;
    return lane_numbers<T>() < static_cast<LaneInteger<T>>(count) ? value : Vector<T>{};
  }
};

// Calls `body(part)` for each vector of a row of `size` elements.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_part(int64_t size, const Body& body) {
  int64_t start = 0;
  for (; start + kLanes<T> <= size; start += kLanes<T>) body(Part<T, true>{start, kLanes<T>});
  if (start < size) body(Part<T, false>{start, size - start});
}

}  // namespace tenon::TENON_ISA
