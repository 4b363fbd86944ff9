// The inner loops of reductions. Scans use them too, to sum their blocks.
//
// The input is a strided matrix whose columns are each reduced to one value. The loop depends on
// which axis is contiguous:
//
// - Contiguous columns are reduced a vector at a time, and the lanes are combined at the end.
// - Contiguous rows are added to a vector of totals, four rows at a time.
// - Narrow contiguous rows are first folded into wider ones, so that no lanes are idle.
// - Anything else is reduced element by element, in blocks of rows that stay in the cache.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/native/vector/simd_helpers.h"
#include "base/layout.h"

namespace tenon::TENON_ISA {

// The reduction operators. Each has an identity, an `apply` for scalars or vectors, and three
// flags:
// - kWidens: floats are accumulated in double.
// - kMayReorder: the terms may be combined in any order.
// - kCombinesBeforeWidening: four terms may be combined in T before they are widened.
struct Sum {
  static constexpr bool kWidens = true;
  static constexpr bool kMayReorder = true;
  static constexpr bool kCombinesBeforeWidening = true;
  template <class T>
  static constexpr T kIdentity = 0;
  static auto apply(auto a, auto b) { return a + b; }
};

// A sum that widens every term, so that the totals of blocks agree with a running sum.
struct WideSum : Sum {
  static constexpr bool kCombinesBeforeWidening = false;
};

// The order is fixed. Otherwise the factors after a zero could overflow on their own, and turn the
// zero into NaN.
struct Product {
  static constexpr bool kWidens = true;
  static constexpr bool kMayReorder = false;
  static constexpr bool kCombinesBeforeWidening = false;
  template <class T>
  static constexpr T kIdentity = 1;
  static auto apply(auto a, auto b) { return a * b; }
};

// The maximum or the minimum. A NaN propagates.
template <bool kIsMax>
struct Extreme {
  static constexpr bool kWidens = false;
  static constexpr bool kMayReorder = true;
  static constexpr bool kCombinesBeforeWidening = true;
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T kIdentity = Limits::has_infinity ? (kIsMax ? -1 : 1) * Limits::infinity()
                                 : kIsMax             ? Limits::min()
                                                      : Limits::max();
  static auto beats(auto a, auto b) { return kIsMax ? a > b : a < b; }
  static auto apply(auto a, auto b) {
    const auto ordered = beats(b, a) ? b : a;
    return b != b ? b : ordered;
  }
};

using Maximum = Extreme<true>;
using Minimum = Extreme<false>;

// Reduces the lanes of a vector to one value, in a tree.
template <class Op, class T, int N = kLanes<T>>
inline T combine_lanes(Vector<T, N> value) {
  if constexpr (N == 2) {
    return Op::apply(value[0], value[1]);
  } else {
    return combine_lanes<Op, T, N / 2>(
        Op::apply(extract_lanes<T, N / 2>(value, 0), extract_lanes<T, N / 2>(value, N / 2)));
  }
}

// A strided matrix, each of whose columns is reduced to one value.
struct StridedMatrix {
  int64_t rows, row_stride, columns, column_stride;
};

template <class T, class Op>
class Accumulator {
 public:
  using State = std::conditional_t<Op::kWidens, Wide<T>, T>;
  static constexpr State kIdentity = Op::template kIdentity<State>;

  // Combines each column of the matrix at `x` into that column's entry of `totals`.
  static void add(State* totals, const T* x, StridedMatrix matrix) {
    if (Op::kMayReorder && matrix.row_stride == 1 && matrix.rows >= kVectorWidth) {
      for (int64_t j = 0; j < matrix.columns; ++j) {
        totals[j] =
            Op::apply(totals[j], reduce_contiguous(x + j * matrix.column_stride, matrix.rows));
      }
    } else if (matrix.column_stride != 1) {
      add_strided(totals, x, matrix);
    } else if (Op::kMayReorder && matrix.row_stride == matrix.columns &&
               matrix.columns < kFoldWidth) {
      add_folded(totals, x, matrix.rows, matrix.columns);
    } else {
      add_rows(totals, x, matrix.rows, matrix.row_stride, matrix.columns);
    }
  }

 private:
  static constexpr int kVectorWidth = kLanes<State>;
  static constexpr int64_t kFoldWidth = 128;

  static Vector<State> load_one(const T* x) { return widen(load<T, kVectorWidth>(x)); }

  static Vector<State> combine_four(const T* x, int64_t stride) {
    const auto term = [&](int i) {
      if constexpr (Op::kCombinesBeforeWidening) {
        return load<T, kVectorWidth>(x + i * stride);
      } else {
        return load_one(x + i * stride);
      }
    };
    return widen(Op::apply(Op::apply(term(0), term(1)), Op::apply(term(2), term(3))));
  }

  // Reduces `size` contiguous elements, which must fill at least one vector.
  static State reduce_contiguous(const T* x, int64_t size) {
    // The remainder is taken from the first vector, so that only full vectors follow it.
    int64_t i = size % kVectorWidth;
    const auto in_remainder = lane_indices<State>() < static_cast<LaneInteger<State>>(i);
    Vector<State> total = in_remainder ? load_one(x) : splat(kIdentity);
    for (; i + 4 * kVectorWidth <= size; i += 4 * kVectorWidth)
      total = Op::apply(total, combine_four(x + i, kVectorWidth));
    for (; i < size; i += kVectorWidth) total = Op::apply(total, load_one(x + i));
    return combine_lanes<Op, State>(total);
  }

  static void add_strided(State* totals, const T* x, StridedMatrix matrix) {
    constexpr int64_t kCachedRows = 64;
    for (int64_t first = 0; first < matrix.rows; first += kCachedRows) {
      const int64_t last = std::min(first + kCachedRows, matrix.rows);
      for (int64_t j = 0; j < matrix.columns; ++j) {
        State total = totals[j];
        for (int64_t i = first; i < last; ++i) {
          total = Op::apply(total, State{x[i * matrix.row_stride + j * matrix.column_stride]});
        }
        totals[j] = total;
      }
    }
  }

  [[gnu::noinline]] static void add_rows(State* totals, const T* x, int64_t rows, int64_t stride,
                                         int64_t width) {
    const int64_t full_width = width - width % kVectorWidth;
    for (int64_t i = 0; i < rows;) {
      const T* row = x + i * stride;
      const int64_t group = Op::kMayReorder && i + 4 <= rows ? 4 : 1;
      for (int64_t j = 0; j < full_width; j += kVectorWidth) {
        const auto terms = group == 4 ? combine_four(row + j, stride) : load_one(row + j);
        store(totals + j, Op::apply(load(totals + j), terms));
      }
      if (full_width < width) {
        add_strided(totals + full_width, row + full_width, {group, stride, width - full_width, 1});
      }
      i += group;
    }
  }

  // Treats several narrow rows as one wide row of full vectors.
  static void add_folded(State* totals, const T* x, int64_t rows, int64_t width) {
    const int64_t fold =
        round_up(ceil_div(kFoldWidth, width), kVectorWidth / std::gcd(width, kVectorWidth));
    const int64_t folded_rows = rows < 4 * fold ? 0 : rows / fold;
    const int64_t span = fold * width;
    if (folded_rows) {
      alignas(kVectorBytes) State folded[kFoldWidth * (kVectorWidth + 1)];
      std::fill_n(folded, span, kIdentity);
      add_rows(folded, x, folded_rows, span, span);
      for (int64_t i = 0; i < span; i += width) {
        for (int64_t j = 0; j < width; ++j) totals[j] = Op::apply(totals[j], folded[i + j]);
      }
    }
    add_rows(totals, x + folded_rows * span, rows - folded_rows * fold, width, width);
  }
};

}  // namespace tenon::TENON_ISA
