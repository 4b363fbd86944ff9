// Matrices that have one column for each neighbour of an atom, and linear layers on them.
//
// Layout. A panel is row-major, and the neighbours lie along the SIMD lanes. So a sum over features
// or over keys adds whole vectors, and no kernel sums across lanes in its inner loop. Rows are
// allocated up to a multiple of kTileRows. The row stride is an odd number of cache lines, so that
// a column does not fall into a few cache sets.
//
// A dual panel has a second plane with the derivative in one direction. Code that is written for
// both kinds of panel therefore gives its own second derivatives.
#pragma once

#include <type_traits>

#include "../dual.h"
#include "matrix.h"

namespace deepmd {
namespace {

template <class T>
[[gnu::always_inline]] inline Vector<T> splat(T x) {
  return x - Vector<T>{};
}

// These four let one piece of code handle both plain and dual numbers.
template <class V>
V value_of(V x) {
  return x;
}

template <class V>
V value_of(Dual<V> x) {
  return x.value;
}

// Returns f(x), given the value and the derivative of f at `value_of(x)`.
template <class V>
V chain(V, V value, V) {
  return value;
}

template <class V>
Dual<V> chain(Dual<V> x, V value, V slope) {
  return {value, slope * x.slope};
}

// Returns 1 / sqrt(max(x, floor)).
template <class T, class N>
N inverse_root(N x, T floor) {
  const Vector<T> value = value_of(x);
  Vector<T> root = value < floor ? splat(floor) : value;
  for (int i = 0; i < kLanes<T>; ++i) root[i] = std::sqrt(root[i]);
  const Vector<T> inverse = 1 / root;
  return chain(x, inverse, value < floor ? Vector<T>{} : inverse * inverse * inverse / -2);
}

template <class T>
constexpr int64_t padded_columns(int64_t count) {
  return round_up(count, std::max(kLanes<T>, kTileRows));
}

template <class T>
Matrix<T> allocate_plane(ScratchAllocator& allocator, int64_t rows, int64_t columns) {
  constexpr int64_t kLine = 64 / sizeof(T);
  const int64_t stride = (round_up(columns, kLine) / kLine | 1) * kLine;
  return {allocator.take<T>(round_up(rows, kTileRows) * stride), stride};
}

template <class T, bool IsDual>
struct Panel {
  using Number = std::conditional_t<IsDual, Dual<Vector<T>>, Vector<T>>;

  Panel() = default;
  Panel(ScratchAllocator& allocator, int64_t rows, int64_t columns) {
    for (Matrix<T>& plane : planes) plane = allocate_plane<T>(allocator, rows, columns);
  }

  // Returns the vector that starts at a column.
  [[gnu::always_inline]] Number operator()(int64_t row, int64_t column) const {
    return gather([&](Matrix<T> plane) { return load(plane[row] + column); });
  }

  // Returns one element in all lanes.
  [[gnu::always_inline]] Number broadcast(int64_t row, int64_t column) const {
    return gather([&](Matrix<T> plane) { return splat(plane[row][column]); });
  }

  [[gnu::always_inline]] void set(int64_t row, int64_t column, Number x) const {
    store(planes[0][row] + column, value_of(x));
    if constexpr (IsDual) store(planes[1][row] + column, x.slope);
  }

  // Returns the view that starts at a row.
  Panel from(int64_t row) const {
    Panel view = *this;
    for (Matrix<T>& plane : view.planes) plane.data = plane[row];
    return view;
  }

  // The values, and if the panel is dual their derivatives.
  std::array<Matrix<T>, 1 + IsDual> planes;

 private:
  template <class Read>
  [[gnu::always_inline]] Number gather(Read read) const {
    if constexpr (IsDual) {
      return {read(planes[0]), read(planes[1])};
    } else {
      return read(planes[0]);
    }
  }
};

// Writes the transpose of the first `rows` by `columns` elements, with its padding lanes zeroed.
template <class T, bool IsDual>
void transpose(Panel<T, IsDual> x, int64_t rows, int64_t columns, Panel<T, IsDual> out) {
  for (int order = 0; order <= IsDual; ++order) {
    const Matrix<T> from = x.planes[order], to = out.planes[order];
    for (int64_t column = 0; column < columns; column += kTileRows) {
      for (int64_t row = 0; row < rows; ++row) {
        unroll<kTileRows>([&](int i) { to[column + i][row] = from[row][column + i]; });
      }
      for (int64_t row = rows; row < padded_columns<T>(rows); ++row) {
        unroll<kTileRows>([&](int i) { to[column + i][row] = 0; });
      }
    }
  }
}

struct GemmShape {
  int64_t rows, depth, columns;
  bool transposes_left = false, accumulates = false;
};

// Computes out = left * right, or adds that to `out`. Planes before `first_plane` are skipped.
template <class T, bool IsDual>
void multiply(GemmShape shape, Panel<T, IsDual> left, Panel<T, IsDual> right, Panel<T, IsDual> out,
              int first_plane = 0) {
  for (int order = first_plane; order <= IsDual; ++order) {
    const Matrix<T> sums = out.planes[order];
    for (int left_order = 0; left_order <= order; ++left_order) {
      const Matrix<T> a = left.planes[left_order];
      gemm<T>({shape.rows, shape.depth, padded_columns<T>(shape.columns),
               shape.transposes_left ? transposed(a) : StridedMatrix<T>(a),
               right.planes[order - left_order], sums,
               shape.accumulates || left_order ? sums : Matrix<T>()});
    }
  }
}

// A constant left operand. Each tile of rows skips its leading and trailing columns of zeros, so a
// triangular matrix costs half as much.
template <class T>
class ConstantMatrix {
 public:
  ConstantMatrix() = default;
  ConstantMatrix(ScratchAllocator& allocator, int64_t rows, int64_t depth)
      : rows_(rows),
        depth_(depth),
        data_(allocator.take<T>(round_up(rows, kTileRows) * depth)),
        ranges_(allocator.take<DepthRange>(round_up(rows, kTileRows) / kTileRows)) {}

  void load(StridedMatrix<T> from) const {
    for (int64_t first = 0; first < rows_; first += kTileRows) {
      DepthRange range{depth_, 0};
      for (int64_t k = 0; k < depth_; ++k) {
        for (int64_t row = first; row < first + kTileRows; ++row) {
          const T x = row < rows_ ? from.data[row * from.row_stride + k * from.column_stride] : 0;
          data_[row * depth_ + k] = x;
          if (x != 0) range = {std::min(range.begin, k), k + 1};
        }
      }
      ranges_[first / kTileRows] = {std::min(range.begin, range.end), range.end};
    }
  }

  template <bool IsDual>
  void multiply(Panel<T, IsDual> right, int64_t columns, Panel<T, IsDual> out,
                bool accumulates = false, int first_plane = 0) const {
    for (int order = first_plane; order <= IsDual; ++order) {
      const Matrix<T> sums = out.planes[order];
      gemm<T>({rows_,
               depth_,
               padded_columns<T>(columns),
               {data_, depth_, 1},
               right.planes[order],
               sums,
               accumulates ? sums : Matrix<T>(),
               nullptr,
               ranges_});
    }
  }

 private:
  int64_t rows_ = 0, depth_ = 0;
  T* data_ = nullptr;
  DepthRange* ranges_ = nullptr;
};

// A linear layer. Its weights are an (inputs + 1, outputs) matrix whose last row is the bias, so an
// input panel has a last row of ones.
template <class T>
class Linear {
 public:
  Linear() = default;
  Linear(ScratchAllocator& allocator, int64_t inputs, int64_t outputs, bool has_backward,
         bool is_training)
      : inputs_(inputs),
        outputs_(outputs),
        forward_(allocator, outputs, inputs + 1),
        backward_(allocator, has_backward ? inputs : 0, outputs),
        sums_(allocate_plane<T>(allocator, is_training ? outputs : 0, inputs + 1)),
        is_training_(is_training) {}

  int64_t weights() const { return (inputs_ + 1) * outputs_; }
  int64_t outputs() const { return outputs_; }

  void load(const T* weights) const {
    forward_.load({weights, 1, outputs_});
    backward_.load({weights, outputs_, 1});
    if (is_training_) std::fill_n(sums_.data, round_up(outputs_, kTileRows) * sums_.stride, 0);
  }

  template <bool IsDual>
  void forward(Panel<T, IsDual> x, int64_t columns, Panel<T, IsDual> out,
               int first_plane = 0) const {
    forward_.multiply(x, columns, out, false, first_plane);
  }

  // Computes the gradient of the input, or adds it to `grad_x`. In training this also sums the
  // gradient of the weights, or with dual panels its derivative, which needs the input's transpose.
  template <bool IsDual>
  void backward(Panel<T, IsDual> grad, Panel<T, IsDual> x_transpose, int64_t columns,
                Panel<T, IsDual> grad_x, bool accumulates) const {
    backward_.multiply(grad, columns, grad_x, accumulates);
    for (int order = 0; is_training_ && order <= IsDual; ++order) {
      gemm<T>({outputs_, columns, inputs_ + 1, grad.planes[order],
               x_transpose.planes[IsDual - order], sums_, sums_});
    }
  }

  void add_weight_gradient(T* to) const {
    for (int64_t input = 0; input <= inputs_; ++input) {
      for (int64_t output = 0; output < outputs_; ++output) *to++ += sums_[output][input];
    }
  }

 private:
  int64_t inputs_ = 0, outputs_ = 0;
  ConstantMatrix<T> forward_, backward_;
  Matrix<T> sums_;
  bool is_training_ = false;
};

// Elementwise loops over the panels of one atom, which all have `count` columns. The lanes beyond
// those hold finite values, and gradients of zero.
template <class T, bool IsDual>
struct Columns {
  using P = Panel<T, IsDual>;
  using N = typename P::Number;

  // Calls `body(row, column)` for each vector.
  template <class Body>
  [[gnu::always_inline]] void each(int64_t rows, Body body) const {
    const int64_t end = padded_columns<T>(count);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < end; column += kLanes<T>) body(row, column);
    }
  }

  template <class Function>
  [[gnu::always_inline]] void fill(P out, int64_t rows, Function function) const {
    each(rows, [&](int64_t row, int64_t column) { out.set(row, column, function(row, column)); });
  }

  void fill_constant(P out, int64_t rows, T value) const {
    fill(out, rows, [=](int64_t, int64_t) { return N(splat(value)); });
  }

  // Writes the sum over rows of `term(row, column)` to the first row of `out`.
  template <class Term>
  [[gnu::always_inline]] void sum_rows(P out, int64_t rows, Term term) const {
    fill_constant(out, 1, 0);
    each(rows, [&](int64_t row, int64_t i) { out.set(0, i, out(0, i) + term(row, i)); });
  }

  // Adds to `to[row]` the sum over columns of `term`, or for dual numbers of its derivative.
  template <class Term>
  void add_row_sums(T* to, int64_t rows, Term term) const {
    for (int64_t row = 0; row < rows; ++row) {
      N total{};
      each(1, [&](int64_t, int64_t column) { total = total + term(row, column); });
      if constexpr (IsDual) {
        to[row] += reduce_sum<T>(total.slope);
      } else {
        to[row] += reduce_sum<T>(total);
      }
    }
  }

  void scale(P x, int64_t rows, P factors) const {
    fill(x, rows, [&](int64_t row, int64_t i) { return x(row, i) * factors(0, i); });
  }

  // Scales each column to unit length, and writes the factor to `inverse`. A column that is shorter
  // than `min_length` is divided by that instead.
  void normalize(P x, int64_t rows, T min_length, P inverse) const {
    sum_rows(inverse, rows, [&](int64_t row, int64_t i) { return x(row, i) * x(row, i); });
    each(1, [&](int64_t, int64_t i) {
      const T floor = min_length * min_length;
      const N square = inverse(0, i);
      inverse.set(0, i, inverse_root<T>(square, floor));
      // The second row is 1 where the factor depends on the column, and otherwise 0.
      inverse.set(1, i, N(value_of(square) < floor ? Vector<T>{} : splat<T>(1)));
    });
    scale(x, rows, inverse);
  }

  // Turns the gradient of a normalised panel `unit` into that of the original, in place.
  void normalize_backward(P grad, P unit, int64_t rows, P inverse, P along) const {
    sum_rows(along, rows, [&](int64_t row, int64_t i) { return grad(row, i) * unit(row, i); });
    scale(along, 1, inverse.from(1));
    fill(grad, rows, [&](int64_t row, int64_t i) {
      return (grad(row, i) - unit(row, i) * along(0, i)) * inverse(0, i);
    });
  }

  int64_t count;
};

}  // namespace
}  // namespace deepmd
