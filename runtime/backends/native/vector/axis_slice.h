// Iterates over and reduces the elements along one axis, a vector at a time. Softmax and layer norm
// are written in terms of it.
#pragma once

#include <algorithm>

#include "backends/native/vector/math.h"
#include "base/layout.h"

namespace tenon::TENON_ISA {

// Loads and stores the full vector at `offset` within a slice.
template <class T>
struct FullVector {
  int64_t offset;

  Vector<T> operator()(const T* data) const { return load(data + offset); }
  void set(T* data, Vector<T> value) const { store(data + offset, value); }
  Vector<T> pad(Vector<T> value, T) const { return value; }
};

// Loads and stores a vector of which only the first `count` lanes exist. `pad` fills the other
// lanes.
template <class T>
struct PartialVector {
  int64_t offset, count;

  Vector<T> operator()(const T* data) const { return load_first(data + offset, count); }
  void set(T* data, Vector<T> value) const { store_first(data + offset, value, count); }
  Vector<T> pad(Vector<T> value, T filler) const {
    static constexpr T kIndices[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(kIndices) < static_cast<T>(count) ? value : splat(filler);
  }
};

// Either one contiguous row, or several adjacent columns with a SIMD lane each. After a reduction,
// every lane holds the result for the row or the column that it belongs to.
template <class T>
class AxisSlice {
 public:
  using V = Vector<T>;

  static AxisSlice row(int64_t length) {
    return {length / kLanes<T>, ceil_div(length, kLanes<T>), length % kLanes<T>, kLanes<T>, true};
  }
  static AxisSlice columns(int64_t length, int64_t stride, int64_t count) {
    return {count >= kLanes<T> ? length : 0, length, count, stride, false};
  }

  // Calls `body(at)` for each vector, where `at` is a FullVector or a PartialVector.
  void for_each(auto body) const { for_each(0, vectors_, body); }

  // The sum of `term(at)` over the slice. Batches of vectors are summed in T, and the batches in
  // double.
  V sum(auto term) const {
    using WideVector = Vector<double, kLanes<T>>;
    constexpr int64_t kBatchVectors = 32;
    const auto batch_sum = [&](int64_t first) {
      V total{};
      for_each(first, std::min(first + kBatchVectors, vectors_),
               [&](auto at) { total += at.pad(term(at), 0); });
      return total;
    };
    V total = batch_sum(0);
    if (vectors_ > kBatchVectors) {
      WideVector wide = __builtin_convertvector(total, WideVector);
      for (int64_t first = kBatchVectors; first < vectors_; first += kBatchVectors) {
        wide += __builtin_convertvector(batch_sum(first), WideVector);
      }
      total = __builtin_convertvector(wide, V);
    }
    return finish(total, [](V a, V b) { return a + b; });
  }

  // The maximum of the slice that starts at `data`. NaNs are ignored.
  V max(const T* data) const {
    const auto larger = [](V a, V b) { return a > b ? a : b; };
    V maximum = splat(-kInfinity<T>);
    for_each([&](auto at) { maximum = larger(at.pad(at(data), -kInfinity<T>), maximum); });
    return finish(maximum, larger);
  }

 private:
  AxisSlice(int64_t full_vectors, int64_t vectors, int64_t lanes, int64_t step, bool is_row)
      : full_vectors_(full_vectors),
        vectors_(vectors),
        lanes_(lanes),
        step_(step),
        is_row_(is_row) {}

  void for_each(int64_t i, int64_t end, auto body) const {
    for (; i < std::min(end, full_vectors_); ++i) body(FullVector<T>{i * step_});
    for (; i < end; ++i) body(PartialVector<T>{i * step_, lanes_});
  }

  // For a row, combines the lanes, so that each holds the result.
  V finish(V value, auto combine) const {
    return is_row_ ? combine_across_lanes<kLanes<T> / 2>(
                         value, combine, std::make_integer_sequence<int, kLanes<T>>())
                   : value;
  }

  template <int kDistance, int... kLane>
  static V combine_across_lanes(V value, auto combine, std::integer_sequence<int, kLane...> lanes) {
    value = combine(value, __builtin_shufflevector(value, value, (kLane ^ kDistance)...));
    if constexpr (kDistance > 1) return combine_across_lanes<kDistance / 2>(value, combine, lanes);
    return value;
  }

  // The first `full_vectors_` vectors are full, and the others have `lanes_` lanes.
  int64_t full_vectors_, vectors_, lanes_, step_;
  bool is_row_;
};

}  // namespace tenon::TENON_ISA
