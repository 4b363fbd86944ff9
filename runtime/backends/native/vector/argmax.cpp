// argmax and argmin, as reducers for the driver in reduce.h.
//
// Each SIMD lane keeps its best value and the row in which it was found. Rows are searched in
// blocks, so that a row number fits in an integer of the lane's width.
#include "backends/native/vector/reduce.h"

namespace tenon::TENON_ISA {
namespace {

// Finds the index of the first NaN or, if there is none, of the first maximum or minimum.
template <class T, class Op>
struct IndexReducer {
  struct State {
    T value;
    int64_t index;
  };
  using Output = int64_t;
  static constexpr State kIdentity{Op::template kIdentity<T>, std::numeric_limits<int64_t>::max()};
  static constexpr bool kMayReorder = true;
  static constexpr int kVectorWidth = kLanes<T>;

  IndexReducer(const Signature&) {}

  // Whether `a` is strictly better than `b`. A NaN is better than any number.
  static auto is_better(auto a, auto b) { return Op::beats(a, b) | ((a != a) & (b == b)); }

  static State merge(State a, State b) {
    if (b.index < a.index) std::swap(a, b);
    return is_better(b.value, a.value) ? b : a;
  }

  static int64_t finish(State best) { return best.index; }

  // The best value of each lane among `rows` vectors, and the row in which it was found.
  static auto search_lanes(const T* x, int64_t rows, int64_t stride) {
    Vector<T> best = load(x);
    Vector<LaneInteger<T>> winner{};
    for (LaneInteger<T> row = 1; row < rows; ++row) {
      const Vector<T> value = load(x + row * stride);
      const auto wins = is_better(value, best);
      best = wins ? value : best;
      winner = wins ? splat(row) : winner;
    }
    return std::pair(best, winner);
  }

  static State search_column(const T* x, int64_t size, int64_t stride, int64_t first) {
    State best{x[0], first};
    int64_t i = 1;
    if (stride == 1 && size >= 2 * kVectorWidth) {
      const auto [values, rows] = search_lanes(x, size / kVectorWidth, kVectorWidth);
      const T value = combine_lanes<Op, T>(values);
      const auto indices = ((values == value) | (values != values))
                               ? rows * kVectorWidth + lane_indices<T>()
                               : splat(Minimum::kIdentity<LaneInteger<T>>);
      best = {value, first + combine_lanes<Minimum, LaneInteger<T>>(indices)};
      i = size - size % kVectorWidth;
    }
    for (; i < size; ++i) {
      const bool wins = is_better(x[i * stride], best.value);
      best = {wins ? x[i * stride] : best.value, wins ? first + i : best.index};
    }
    return best;
  }

  static void add(State* best, const T* x, StridedMatrix matrix, int64_t first) {
    const int64_t block = matrix.row_stride == 1 ? 1 << 14 : 64;
    for (int64_t i = 0; i < matrix.rows; i += block) {
      const int64_t rows = std::min(block, matrix.rows - i);
      const T* start = x + i * matrix.row_stride;
      int64_t j = 0;
      for (; matrix.column_stride == 1 && j + kVectorWidth <= matrix.columns; j += kVectorWidth) {
        const auto [values, winners] = search_lanes(start + j, rows, matrix.row_stride);
        for (int lane = 0; lane < kVectorWidth; ++lane) {
          best[j + lane] = merge(best[j + lane], {values[lane], first + i + winners[lane]});
        }
      }
      for (; j < matrix.columns; ++j) {
        best[j] = merge(best[j], search_column(start + j * matrix.column_stride, rows,
                                               matrix.row_stride, first + i));
      }
    }
  }
};

void check_argmax(const Signature& s) {
  const Layout& x = s.inputs[0];
  check_tensor("the output", s.outputs[0], DType::i64, with_size(x.shape, checked_dim(s), 1));
}

void add_kernels(Registry& registry) {
  registry.add("argmax", prepare_reduction<IndexReducer, Maximum>, check_argmax);
  registry.add("argmin", prepare_reduction<IndexReducer, Minimum>, check_argmax);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
