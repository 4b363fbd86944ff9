// Walks and reduces the elements along one axis, a vector at a time.
#pragma once

#include <algorithm>

#include "backends/native/vector/math.h"
#include "base/layout.h"

namespace tenon::TENON_ISA {

// The place of a full vector within a line.
template <class T>
struct WholeVector {
  int64_t offset;

  Vector<T> operator()(const T* line) const { return load(line + offset); }
  void set(T* line, Vector<T> value) const { store(line + offset, value); }
  Vector<T> pad(Vector<T> value, T) const { return value; }
};

// The place of a vector of which only the first `count` lanes exist.
template <class T>
struct PartialVector {
  int64_t offset, count;

  Vector<T> operator()(const T* line) const { return load_first(line + offset, count); }
  void set(T* line, Vector<T> value) const { store_first(line + offset, value, count); }
  Vector<T> pad(Vector<T> value, T filler) const {
    static constexpr T kIndices[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(kIndices) < static_cast<T>(count) ? value : splat(filler);
  }
};

// Either one row of adjacent elements, or adjacent columns with a lane each. Every lane of a
// reduction holds the result for the row or column that it belongs to.
template <class T>
class Line {
 public:
  using V = Vector<T>;

  static Line row(int64_t length) {
    return {length / kLanes<T>, ceil_div(length, kLanes<T>), length % kLanes<T>, kLanes<T>, true};
  }
  static Line columns(int64_t length, int64_t stride, int64_t count) {
    return {count >= kLanes<T> ? length : 0, length, count, stride, false};
  }

  // Calls `body(at)`, where `at` is a WholeVector or a PartialVector.
  void each(auto body) const { each(0, vectors_, body); }

  V sum(auto term) const {
    using Wide = Vector<double, kLanes<T>>;
    constexpr int64_t kBatch = 32;
    const auto batch_sum = [&](int64_t first) {
      V total{};
      each(first, std::min(first + kBatch, vectors_),
           [&](auto at) { total += at.pad(term(at), 0); });
      return total;
    };
    V total = batch_sum(0);
    if (vectors_ > kBatch) {
      Wide wide = __builtin_convertvector(total, Wide);
      for (int64_t first = kBatch; first < vectors_; first += kBatch) {
        wide += __builtin_convertvector(batch_sum(first), Wide);
      }
      total = __builtin_convertvector(wide, V);
    }
    return finish(total, [](V a, V b) { return a + b; });
  }

  // NaNs are skipped.
  V max(const T* line) const {
    const auto larger = [](V a, V b) { return a > b ? a : b; };
    V most = splat(-kInfinity<T>);
    each([&](auto at) { most = larger(at.pad(at(line), -kInfinity<T>), most); });
    return finish(most, larger);
  }

 private:
  Line(int64_t whole, int64_t vectors, int64_t lanes, int64_t step, bool is_row)
      : whole_(whole), vectors_(vectors), lanes_(lanes), step_(step), is_row_(is_row) {}

  void each(int64_t i, int64_t end, auto body) const {
    for (; i < std::min(end, whole_); ++i) body(WholeVector<T>{i * step_});
    for (; i < end; ++i) body(PartialVector<T>{i * step_, lanes_});
  }

  V finish(V value, auto combine) const {
    return is_row_
               ? across<kLanes<T> / 2>(value, combine, std::make_integer_sequence<int, kLanes<T>>())
               : value;
  }

  template <int kDistance, int... kLane>
  static V across(V value, auto combine, std::integer_sequence<int, kLane...> lanes) {
    value = combine(value, __builtin_shufflevector(value, value, (kLane ^ kDistance)...));
    if constexpr (kDistance > 1) return across<kDistance / 2>(value, combine, lanes);
    return value;
  }

  // The first `whole_` vectors are full, and the others have `lanes_` lanes.
  int64_t whole_, vectors_, lanes_, step_;
  bool is_row_;
};

}  // namespace tenon::TENON_ISA
