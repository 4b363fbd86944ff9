// The inner loops of reductions, which scans use for their blocks too.
#pragma once

#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/native/vector/lanes.h"
#include "base/layout.h"

namespace tenon::TENON_ISA {

// An operation's `apply` takes scalars or vectors. kWidens carries floats in double. kRegroups
// lets terms be taken in any order, and kPartials lets four be combined before they are widened.
struct Sum {
  static constexpr bool kWidens = true, kRegroups = true, kPartials = true;
  template <class T>
  static constexpr T kIdentity = 0;
  static auto apply(auto a, auto b) { return a + b; }
};

struct WideSum : Sum {
  static constexpr bool kPartials = false;
};

// Regrouped, the factors after a zero could overflow on their own and turn it into NaN.
struct Product {
  static constexpr bool kWidens = true, kRegroups = false, kPartials = false;
  template <class T>
  static constexpr T kIdentity = 1;
  static auto apply(auto a, auto b) { return a * b; }
};

template <bool kLargest>
struct Extreme {
  static constexpr bool kWidens = false, kRegroups = true, kPartials = true;
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T kIdentity = Limits::has_infinity ? (kLargest ? -1 : 1) * Limits::infinity()
                                 : kLargest           ? Limits::min()
                                                      : Limits::max();
  static auto beats(auto a, auto b) { return kLargest ? a > b : a < b; }
  static auto apply(auto a, auto b) {
    const auto ordered = beats(b, a) ? b : a;
    return b != b ? b : ordered;
  }
};

using Maximum = Extreme<true>;
using Minimum = Extreme<false>;

template <class Op, class T, int N = kLanes<T>>
inline T combine_lanes(Vector<T, N> value) {
  if constexpr (N == 2) {
    return Op::apply(value[0], value[1]);
  } else {
    return combine_lanes<Op, T, N / 2>(
        Op::apply(lanes_of<T, N / 2>(value, 0), lanes_of<T, N / 2>(value, N / 2)));
  }
}

// A matrix in memory, each of whose columns is reduced to one value.
struct Panel {
  int64_t rows, row_stride, columns, column_stride;
};

template <class T, class Op>
class Accumulator {
 public:
  using Carry = std::conditional_t<Op::kWidens, Wide<T>, T>;
  static constexpr Carry kIdentity = Op::template kIdentity<Carry>;

  // Combines each column of the panel at `x` into its entry of `totals`.
  static void add(Carry* totals, const T* x, Panel panel) {
    if (Op::kRegroups && panel.row_stride == 1 && panel.rows >= kStep) {
      for (int64_t j = 0; j < panel.columns; ++j) {
        totals[j] = Op::apply(totals[j], line(x + j * panel.column_stride, panel.rows));
      }
    } else if (panel.column_stride != 1) {
      add_strided(totals, x, panel);
    } else if (Op::kRegroups && panel.row_stride == panel.columns && panel.columns < kFoldWidth) {
      add_folded(totals, x, panel.rows, panel.columns);
    } else {
      add_rows(totals, x, panel.rows, panel.row_stride, panel.columns);
    }
  }

 private:
  static constexpr int kStep = kLanes<Carry>;
  static constexpr int64_t kFoldWidth = 128;

  static Vector<Carry> one(const T* x) { return widen(load<T, kStep>(x)); }

  static Vector<Carry> four(const T* x, int64_t stride) {
    const auto term = [&](int i) {
      if constexpr (Op::kPartials) {
        return load<T, kStep>(x + i * stride);
      } else {
        return one(x + i * stride);
      }
    };
    return widen(Op::apply(Op::apply(term(0), term(1)), Op::apply(term(2), term(3))));
  }

  // `size` is at least a vector.
  static Carry line(const T* x, int64_t size) {
    // The first vector gives only as many lanes as leave whole vectors after it.
    int64_t i = size % kStep;
    const auto wanted = lane_numbers<Carry>() < static_cast<LaneInteger<Carry>>(i);
    Vector<Carry> total = wanted ? one(x) : splat(kIdentity);
    for (; i + 4 * kStep <= size; i += 4 * kStep) total = Op::apply(total, four(x + i, kStep));
    for (; i < size; i += kStep) total = Op::apply(total, one(x + i));
    return combine_lanes<Op, Carry>(total);
  }

  static void add_strided(Carry* totals, const T* x, Panel panel) {
    constexpr int64_t kCachedRows = 64;
    for (int64_t first = 0; first < panel.rows; first += kCachedRows) {
      const int64_t last = std::min(first + kCachedRows, panel.rows);
      for (int64_t j = 0; j < panel.columns; ++j) {
        Carry total = totals[j];
        for (int64_t i = first; i < last; ++i) {
          total = Op::apply(total, Carry{x[i * panel.row_stride + j * panel.column_stride]});
        }
        totals[j] = total;
      }
    }
  }

  [[gnu::noinline]] static void add_rows(Carry* totals, const T* x, int64_t rows, int64_t stride,
                                         int64_t width) {
    const int64_t whole = width - width % kStep;
    for (int64_t i = 0; i < rows;) {
      const T* row = x + i * stride;
      const int64_t group = Op::kRegroups && i + 4 <= rows ? 4 : 1;
      for (int64_t j = 0; j < whole; j += kStep) {
        const auto terms = group == 4 ? four(row + j, stride) : one(row + j);
        store(totals + j, Op::apply(load(totals + j), terms));
      }
      if (whole < width) {
        add_strided(totals + whole, row + whole, {group, stride, width - whole, 1});
      }
      i += group;
    }
  }

  // Takes several narrow rows as one, of whole vectors.
  static void add_folded(Carry* totals, const T* x, int64_t rows, int64_t width) {
    const int64_t fold = round_up(ceil_div(kFoldWidth, width), kStep / std::gcd(width, kStep));
    const int64_t folded_rows = rows < 4 * fold ? 0 : rows / fold, span = fold * width;
    if (folded_rows) {
      alignas(kVectorBytes) Carry folded[kFoldWidth * (kStep + 1)];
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
