#include "backends/native/vector/reduce.h"

namespace tenon::TENON_ISA {
namespace {

// Finds the first NaN, or else the first extreme.
template <class T, class Op>
struct Search {
  struct Carry {
    T value;
    int64_t index;
  };
  using Output = int64_t;
  static constexpr Carry kIdentity{Op::template kIdentity<T>, std::numeric_limits<int64_t>::max()};
  static constexpr bool kRegroups = true;
  static constexpr int kStep = kLanes<T>;

  Search(const Signature&) {}

  static auto outranks(auto a, auto b) { return Op::beats(a, b) | ((a != a) & (b == b)); }

  static Carry merge(Carry a, Carry b) {
    if (b.index < a.index) std::swap(a, b);
    return outranks(b.value, a.value) ? b : a;
  }

  static int64_t finish(Carry best) { return best.index; }

  // The winner of each lane among `rows` vectors, and the row that it came from.
  static auto search_lanes(const T* x, int64_t rows, int64_t stride) {
    Vector<T> best = load(x);
    Vector<LaneInteger<T>> winner{};
    for (LaneInteger<T> row = 1; row < rows; ++row) {
      const Vector<T> value = load(x + row * stride);
      const auto wins = outranks(value, best);
      best = wins ? value : best;
      winner = wins ? splat(row) : winner;
    }
    return std::pair(best, winner);
  }

  static Carry search_line(const T* x, int64_t size, int64_t stride, int64_t first) {
    Carry best{x[0], first};
    int64_t i = 1;
    if (stride == 1 && size >= 2 * kStep) {
      const auto [values, rows] = search_lanes(x, size / kStep, kStep);
      const T value = combine_lanes<Op, T>(values);
      const auto places = ((values == value) | (values != values))
                              ? rows * kStep + lane_numbers<T>()
                              : splat(Minimum::kIdentity<LaneInteger<T>>);
      best = {value, first + combine_lanes<Minimum, LaneInteger<T>>(places)};
      i = size - size % kStep;
    }
    for (; i < size; ++i) {
      const bool wins = outranks(x[i * stride], best.value);
      best = {wins ? x[i * stride] : best.value, wins ? first + i : best.index};
    }
    return best;
  }

  static void add(Carry* best, const T* x, Panel panel, int64_t first) {
    const int64_t block = panel.row_stride == 1 ? 1 << 14 : 64;
    for (int64_t i = 0; i < panel.rows; i += block) {
      const int64_t rows = std::min(block, panel.rows - i);
      const T* start = x + i * panel.row_stride;
      int64_t j = 0;
      for (; panel.column_stride == 1 && j + kStep <= panel.columns; j += kStep) {
        const auto [values, winners] = search_lanes(start + j, rows, panel.row_stride);
        for (int lane = 0; lane < kStep; ++lane) {
          best[j + lane] = merge(best[j + lane], {values[lane], first + i + winners[lane]});
        }
      }
      for (; j < panel.columns; ++j) {
        best[j] = merge(best[j], search_line(start + j * panel.column_stride, rows,
                                             panel.row_stride, first + i));
      }
    }
  }
};

void check_argmax(const Signature& s) {
  const Layout& x = s.inputs[0];
  check_tensor("the output", s.outputs[0], DType::i64, with_size(x.shape, checked_dim(s), 1));
}

void add_kernels(Registry& registry) {
  registry.add("argmax", prepare_reduction<Search, Maximum>, check_argmax);
  registry.add("argmin", prepare_reduction<Search, Minimum>, check_argmax);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
