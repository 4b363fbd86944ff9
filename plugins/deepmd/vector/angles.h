// The kernels of the se_e3 ops, which sum x f(x) over the pairs of an atom's neighbours.
//
// Algorithm. For one atom and one pair of types, the nonzero rows of env are gathered. Each
// neighbour j then gives a *batch*: its dot products x with the neighbours k of the other type, or
// with k >= j if the types are the same. An embedding (a net, a series or a table) takes each batch
// and either adds it to the atom's sums, or returns the derivative of grad . x f(x) for each x.
// Nothing is stored for a pair of neighbours, so the gradient evaluates f again.
//
// Layout. The gathered rows are stored by component, so the loops over k are contiguous.
//
// Blocking. A thread takes a range of atoms, with pairs of types as the outer loop, so one
// embedding stays in cache.
#pragma once

#include <bit>

#include "net.h"
#include "series.h"
#include "table.h"

namespace deepmd {
namespace {

// The sums run over `weights[0] f(x) + weights[1] f'(x)`, with as many terms as there are orders.
template <class T>
struct AngleBatch {
  int64_t size;
  const T* x;
  std::array<T*, 2> weights;
};

// One atom's result and the gradient of that result, padded with zeros to whole SIMD vectors.
template <class T>
struct AngleAtom {
  AngleAtom(ScratchAllocator& allocator, int64_t width)
      : width(width),
        sums(allocator.take<T>(padded<T>(width))),
        grad(allocator.take<T>(padded<T>(width))) {}

  // Returns the dot product of `grad` with a row whose padding is finite.
  T dot(const T* row) const {
    Vector<T> total{};
    for (int64_t k = 0; k < width; k += kLanes<T>) total += load(grad + k) * load(row + k);
    return reduce_sum<T>(total);
  }

  void add_scaled(T* to, T factor, const T* row) const {
    for (int64_t k = 0; k < width; k += kLanes<T>) add(to + k, factor * load(row + k));
  }

  int64_t width;
  T *sums, *grad;
};

// An embedding net, which runs on blocks of a batch.
template <class T>
class AngleNet {
 public:
  AngleNet(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : atom(allocator, NetAttributes(call->attributes).width()),
        call_(call),
        attributes_(call->attributes),
        net_(attributes_, mode >= EmbedMode::weight_gradient, allocator),
        inputs_(allocator.take<T>(4 * kBlockSlots)),
        outputs_{{{allocator, kBlockSlots, atom.width}, {allocator, kBlockSlots, atom.width}}} {}

  void start_pair(int64_t pair, T* grad_weights) {
    const int64_t offset = pair * attributes_.weights();
    net_.load_weights(input<T>(call_, kWeights) + offset);
    grad_weights_ = grad_weights ? grad_weights + offset : nullptr;
  }

  void finish_pair() const {
    if (grad_weights_) net_.store_gradients(grad_weights_);
  }

  void finish_atom() const {}

  template <int NumOrders>
  void accumulate(const AngleBatch<T> batch) {
    for (int64_t done = 0; done < batch.size; done += kBlockSlots) {
      const int64_t size = run_block<NumOrders>(batch, done);
      for (int order = 0; order < NumOrders; ++order) {
        for (int64_t k = 0; k < size; ++k) {
          const T weight = batch.weights[order][done + k];
          atom.add_scaled(atom.sums, weight, outputs_[order][k]);
          if (!grad_weights_) continue;
          T* grad_output = net_.grad_output()[order][k];
          for (int64_t i = 0; i < atom.width; i += kLanes<T>) {
            store(grad_output + i, weight * load(atom.grad + i));
          }
        }
      }
      if (grad_weights_) net_.template backward<NumOrders>(size);
    }
  }

  void differentiate(const AngleBatch<T> batch, T* slopes) {
    for (int64_t done = 0; done < batch.size; done += kBlockSlots) {
      const int64_t size = run_block<2>(batch, done);
      for (int64_t k = 0; k < size; ++k) {
        slopes[done + k] = atom.dot(outputs_[0][k]) + batch.x[done + k] * atom.dot(outputs_[1][k]);
      }
    }
  }

  AngleAtom<T> atom;

 private:
  // Evaluates the net on the block that starts at `done`, and returns the block's size.
  template <int NumOrders>
  int64_t run_block(const AngleBatch<T> batch, int64_t done) {
    const int64_t size = std::min(kBlockSlots, batch.size - done);
    for (int64_t k = 0; k < size; ++k) inputs_[4 * k] = batch.x[done + k];
    net_.template forward<NumOrders>(inputs_, size, outputs_);
    return size;
  }

  const tenon_call* call_;
  NetAttributes attributes_;
  EmbeddingNet<T> net_;
  T* inputs_;
  MatrixByOrder<T> outputs_;
  T* grad_weights_ = nullptr;
};

// A piecewise series. As in series.h, the batches add to the 16 moments of each piece, and the
// coefficients are applied once for each atom.
template <class T>
class AngleSeries {
 public:
  AngleSeries(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : atom(allocator, call->attributes[1].integer),
        call_(call),
        mode_(mode),
        all_pieces_(input<Piece>(call, kPieces), call->inputs[kPieces].shape[0]),
        stride_(call->inputs[kWeights].shape[2]),
        moments_(allocator, all_pieces_.size(), 2 * kTerms),
        lowers_(allocator.take<double>(all_pieces_.size())),
        scales_(allocator.take<double>(all_pieces_.size())),
        indices_(allocator.take<int64_t>(std::ranges::max(integers(call->attributes[0])))),
        positions_(allocator.take<T>(std::ranges::max(integers(call->attributes[0])))) {}

  void start_pair(int64_t pair, T* grad_weights) {
    pieces_ = std::ranges::equal_range(all_pieces_, double(pair), {}, &Piece::type);
    std::ranges::transform(pieces_, lowers_, &Piece::lower);
    std::ranges::transform(pieces_, scales_, [](Piece x) { return 2 / (x.upper - x.lower); });
    const int64_t offset = (pieces_.data() - all_pieces_.data()) * kTerms * stride_;
    coefficients_ = input<T>(call_, kWeights) + offset;
    grad_weights_ = grad_weights ? grad_weights + offset : nullptr;
  }

  void finish_pair() const {}

  void finish_atom() {
    const int64_t end = mode_ == EmbedMode::gradient ? 0 : end_ * kTerms;
    for (int64_t term = begin_ * kTerms; term < end; ++term) {
      const T moment = moments_[term / kTerms][term % kTerms];
      atom.add_scaled(atom.sums, moment, coefficients_ + term * stride_);
      if (grad_weights_) atom.add_scaled(grad_weights_ + term * stride_, moment, atom.grad);
    }
    begin_ = end_ = 0;
  }

  template <int NumOrders>
  [[gnu::noinline]] void accumulate(const AngleBatch<T> batch) {
    if (pieces_.empty()) return;
    locate(batch);
    for (int64_t k = 0; k < batch.size; ++k) {
      T* moments = moments_[indices_[k]];
      if constexpr (NumOrders == 1) {
        const auto [first, stride] = first_powers(positions_[k]);
        Vector<T> terms = batch.weights[0][k] * first;
        unroll<kTermVectors<T>>([&](int i) {
          add(moments + i * kLanes<T>, terms);
          terms *= stride;
        });
      } else {
        const Powers<T> powers(positions_[k]);
        const T direct = batch.weights[0][k];
        const T chained = batch.weights[1][k] * T(scales_[indices_[k]]);
        unroll<kTermVectors<T>>([&](int i) {
          add(moments + i * kLanes<T>, direct * powers.values[i] + chained * powers.slopes[i]);
        });
      }
    }
  }

  // Here `moments_` holds, for each piece, the series of grad . f and then that of its derivative.
  [[gnu::noinline]] void differentiate(const AngleBatch<T> batch, T* slopes) {
    if (pieces_.empty()) return void(std::fill_n(slopes, batch.size, 0));
    locate(batch);
    for (int64_t k = 0; k < batch.size; ++k) {
      const T* series = moments_[indices_[k]];
      const auto [first, stride] = first_powers(positions_[k]);
      Vector<T> total{};
      unroll<kTermVectors<T>>([&](int step) {
        const T* terms = series + kTerms - (step + 1) * kLanes<T>;
        total = total * stride + (load(terms) + batch.x[k] * load(terms + kTerms));
      });
      slopes[k] = reduce_sum<T>(total * first);
    }
  }

  AngleAtom<T> atom;

 private:
  // Returns the powers of u from 0 up, one in each lane, and the next power in all lanes.
  [[gnu::always_inline]] static std::array<Vector<T>, 2> first_powers(T u) {
    const Vector<T> one = Vector<T>{} + 1;
    Vector<T> powers = one, square = u * one;
    unroll<std::bit_width(kLanes<T> - 1u)>([&](int bit) {
      const Vector<T> digit = by_term<T>(0, [=](int k) { return k >> bit & 1; });
      powers = digit != 0 ? powers * square : powers;
      square *= square;
    });
    return {powers, square};
  }

  // Finds each input's piece and its position there. The pieces are searched as in series.h.
  void locate(const AngleBatch<T> batch) {
    const double* lowers = lowers_;
    int64_t* __restrict indices = indices_;
    std::fill_n(indices, batch.size, 0);
    for (size_t remaining = pieces_.size(); remaining > 1; remaining -= remaining / 2) {
      for (int64_t k = 0; k < batch.size; ++k) {
        const int64_t middle = indices[k] + remaining / 2;
        indices[k] = lowers[middle] <= batch.x[k] ? middle : indices[k];
      }
    }
    int64_t first = indices[0], last = first;
    for (int64_t k = 0; k < batch.size; ++k) {
      const int64_t piece = indices[k];
      first = std::min(first, piece);
      last = std::max(last, piece);
      positions_[k] = T(std::clamp((batch.x[k] - lowers[piece]) * scales_[piece] - 1, -1.0, 1.0));
    }
    if (begin_ == end_) begin_ = end_ = first;
    while (begin_ > first) start_piece(--begin_);
    while (end_ <= last) start_piece(end_++);
  }

  void start_piece(int64_t piece) const {
    T* series = moments_[piece];
    std::fill_n(series, 2 * kTerms, 0);
    if (mode_ != EmbedMode::gradient) return;
    for (int term = 0; term < kTerms; ++term) {
      series[term] = atom.dot(coefficients_ + (piece * kTerms + term) * stride_);
      if (term > 0) series[kTerms + term - 1] = term * T(scales_[piece]) * series[term];
    }
  }

  const tenon_call* call_;
  EmbedMode mode_;
  // The pieces of all pairs of types, and those of the current pair.
  std::span<const Piece> all_pieces_, pieces_;
  int64_t stride_;
  Matrix<T> moments_;
  // Each piece's lower bound and du/dx.
  double *lowers_, *scales_;
  // For each input of a batch: its piece, and its u, which runs from -1 to 1 across the piece.
  int64_t* indices_;
  T* positions_;
  const T* coefficients_ = nullptr;
  T* grad_weights_ = nullptr;
  // The range of pieces whose moments are in use for the current atom.
  int64_t begin_ = 0, end_ = 0;
};

// A table of a compressed DeePMD-kit model: coarse intervals, then fine ones, then coarse again.
template <class T>
class AngleTable {
 public:
  AngleTable(const tenon_call* call, EmbedMode, ScratchAllocator& allocator)
      : atom(allocator, call->attributes[1].integer),
        call_(call),
        stride_(call->inputs[kTable].shape[2]) {}

  void start_pair(int64_t pair, T* /*grad_weights*/) {
    const double* bounds = input<double>(call_, kBounds) + 7 * pair;
    const double lower = bounds[0], upper = bounds[1], fine = bounds[3], coarse = bounds[4];
    const double max_interval = call_->inputs[kTable].shape[0] - 1;
    limit_ = bounds[2];
    const double middle = bounds[5] + std::floor((lower + limit_) / coarse);
    segments_ = {{{-limit_, coarse, bounds[5]},
                  {lower, fine, middle},
                  {upper, coarse, middle + std::floor((upper - lower) / fine)}}};
    last_interval_ = clamp_or_low(bounds[6], 0, max_interval);
  }

  void finish_pair() const {}
  void finish_atom() const {}

  template <int NumOrders>
  void accumulate(const AngleBatch<T> batch) const {
    for (int64_t k = 0; k < batch.size; ++k) {
      const auto [polynomials, beyond] = locate(batch.x[k]);
      for (int64_t i = 0; i < atom.width; i += kLanes<T>) {
        const auto [value, slope] = polynomials.evaluate(i, stride_);
        add(atom.sums + i, batch.weights[0][k] * (value + beyond * slope));
      }
    }
  }

  void differentiate(const AngleBatch<T> batch, T* slopes) const {
    for (int64_t k = 0; k < batch.size; ++k) {
      const auto [polynomials, beyond] = locate(batch.x[k]);
      Vector<T> total{};
      for (int64_t i = 0; i < atom.width; i += kLanes<T>) {
        const auto [value, slope] = polynomials.evaluate(i, stride_);
        total += load(atom.grad + i) * (value + (beyond + batch.x[k]) * slope);
      }
      slopes[k] = reduce_sum<T>(total);
    }
  }

  AngleAtom<T> atom;

 private:
  struct Segment {
    double start, step, first;
  };

  // Clamps x. NaN gives `low`, so that no values in a file can cause a read outside the table.
  static double clamp_or_low(double x, double low, double high) {
    return x > low ? std::min(x, high) : low;
  }

  // Returns the polynomials at x clamped to the table's range, and how far x is beyond that range.
  [[gnu::always_inline]] std::pair<Polynomials<T>, T> locate(T x) const {
    const double clamped = clamp_or_low(x, -limit_, limit_);
    const auto [start, step, first] =
        segments_[(clamped >= segments_[1].start) + (clamped >= segments_[2].start)];
    const double unclamped = first + std::floor((clamped - start) / step);
    const int64_t interval = clamp_or_low(unclamped, 0, last_interval_);
    const T* coefficients = input<T>(call_, kTable) + interval * 6 * stride_;
    return {{coefficients, T(clamped - start - (interval - first) * step)}, T(x - clamped)};
  }

  const tenon_call* call_;
  int64_t stride_;
  std::array<Segment, 3> segments_{};
  double limit_ = 0, last_interval_ = 0;
};

// The slots of one atom and one neighbour type whose `u`, the last three columns of env, is not
// zero. `direction` is the input of that name, or in the gradient op the gradient of `u`.
template <class T>
struct AngleSection {
  AngleSection(ScratchAllocator& allocator, int64_t capacity)
      : u(allocator, 3, capacity),
        direction(allocator, 3, capacity),
        weights(allocator.take<T>(capacity)),
        slots(allocator.take<int64_t>(capacity)) {}

  void gather(SlotRange range, const T* env, const T* directions) {
    size = 0;
    for (int64_t slot = range.first; slot < range.first + range.used; ++slot) {
      const T* row = env + 4 * slot + 1;
      if (row[0] == 0 && row[1] == 0 && row[2] == 0) continue;
      for (int a = 0; a < 3; ++a) {
        u[a][size] = row[a];
        direction[a][size] = directions ? directions[4 * slot + 1 + a] : 0;
      }
      const int64_t copies = slot - range.first < range.count ? 1 : range.slots - range.count;
      weights[size] = T(double(copies) / range.slots);
      slots[size++] = slot;
    }
  }

  void scatter_gradient(T* grad_env) const {
    for (int64_t j = 0; j < size; ++j) {
      for (int a = 0; a < 3; ++a) grad_env[4 * slots[j] + 1 + a] += direction[a][j];
    }
  }

  Matrix<T> u, direction;
  T* weights;
  int64_t* slots;
  int64_t size = 0;
};

template <class T, class Embedding>
class AngleWorker {
 public:
  AngleWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        sel_(integers(call->attributes[0])),
        capacity_(std::ranges::max(sel_)),
        embedding_(call, mode, allocator),
        first_(allocator, capacity_),
        second_(allocator, capacity_),
        rows_(allocator, 4, capacity_) {}

  // Runs the atoms from `begin` to `end`. `grad_weights`, if not null, receives this thread's sums.
  void run(int64_t begin, int64_t end, T* grad_weights) {
    if (mode_ != EmbedMode::weight_gradient) {
      const int64_t size = mode_ == EmbedMode::gradient ? 4 * sum(sel_) : embedding_.atom.width;
      std::fill(result() + begin * size, result() + end * size, 0);
    }
    int64_t pair = 0;
    for (size_t a = 0; a < sel_.size(); ++a) {
      for (size_t b = a; b < sel_.size(); ++b) {
        embedding_.start_pair(pair++, grad_weights);
        for (int64_t row = begin; row < end; ++row) run_atom(row, a, b);
        embedding_.finish_pair();
      }
    }
  }

 private:
  // The inputs `grad` and `direction` come after the embedding's own inputs.
  static constexpr int kGradInput = std::is_same_v<Embedding, AngleNet<T>> ? +kGrad : +kSeriesGrad;

  T* result() const { return output<T>(call_, mode_ == EmbedMode::second); }

  void run_atom(int64_t row, size_t a, size_t b) {
    const T* env = input<T>(call_, kEnv);
    const T* directions = mode_ == EmbedMode::second ? input<T>(call_, kGradInput + 1) : nullptr;
    first_.gather(SlotRange(call_, sel_, row, a), env, directions);
    second_.gather(SlotRange(call_, sel_, row, b), env, directions);
    if (!first_.size || !second_.size) return;
    const AngleAtom<T> atom = embedding_.atom;
    std::fill_n(atom.sums, padded<T>(atom.width), 0);
    if (mode_ != EmbedMode::value) {
      std::fill_n(atom.grad, padded<T>(atom.width), 0);
      std::copy_n(input<T>(call_, kGradInput) + row * atom.width, atom.width, atom.grad);
    }
    for (int64_t j = 0; j < first_.size; ++j) run_batch(j, a == b);
    embedding_.finish_atom();
    if (mode_ == EmbedMode::gradient) {
      first_.scatter_gradient(result());
      second_.scatter_gradient(result());
    } else if (mode_ != EmbedMode::weight_gradient) {
      for (int64_t i = 0; i < atom.width; ++i) result()[row * atom.width + i] += atom.sums[i];
    }
  }

  // Computes the dot products of column `j` of `left` with `size` columns of `right` from `start`.
  static void dot_products(Matrix<T> left, int64_t j, Matrix<T> right, int64_t start, int64_t size,
                           T* __restrict to) {
    const T x = left[0][j], y = left[1][j], z = left[2][j];
    for (int64_t k = 0; k < size; ++k) {
      to[k] = x * right[0][start + k] + y * right[1][start + k] + z * right[2][start + k];
    }
  }

  // Pairs neighbour `j` of the first section with the second section.
  void run_batch(int64_t j, bool is_same_type) {
    const int64_t start = is_same_type ? j : 0, size = second_.size - start;
    T *x = rows_[0], *weights = rows_[1];
    const AngleBatch<T> batch{size, x, {weights, rows_[2]}};
    dot_products(first_.u, j, second_.u, start, size, x);
    // Within one type, the pair (j, k) also stands for (k, j).
    const T weight = first_.weights[j] * (is_same_type ? 2 : 1);
    for (int64_t k = 0; k < size; ++k) weights[k] = weight * second_.weights[start + k];
    if (is_same_type) weights[0] /= 2;
    if (mode_ == EmbedMode::gradient) {
      add_gradient(batch, j, start);
    } else if (mode_ == EmbedMode::second) {
      // The derivative of x f(x) along `direction` is (f + x f') times that of x.
      T *chained = rows_[2], *other = rows_[3];
      dot_products(first_.direction, j, second_.u, start, size, chained);
      dot_products(first_.u, j, second_.direction, start, size, other);
      for (int64_t k = 0; k < size; ++k) {
        weights[k] *= chained[k] + other[k];
        chained[k] = weights[k] * x[k];
      }
      embedding_.template accumulate<2>(batch);
    } else {
      for (int64_t k = 0; k < size; ++k) weights[k] *= x[k];
      embedding_.template accumulate<1>(batch);
    }
  }

  void add_gradient(const AngleBatch<T> batch, int64_t j, int64_t start) {
    T* slopes = rows_[2];
    embedding_.differentiate(batch, slopes);
    for (int64_t k = 0; k < batch.size; ++k) slopes[k] *= batch.weights[0][k];
    for (int a = 0; a < 3; ++a) {
      const T own = first_.u[a][j];
      const T* others = second_.u[a] + start;
      T* grad_others = second_.direction[a] + start;
      Vector<T> sums{};
      int64_t k = 0;
      for (; k + kLanes<T> <= batch.size; k += kLanes<T>) {
        sums += load(slopes + k) * load(others + k);
        add(grad_others + k, own * load(slopes + k));
      }
      T total = reduce_sum<T>(sums);
      for (; k < batch.size; ++k) {
        total += slopes[k] * others[k];
        grad_others[k] += own * slopes[k];
      }
      first_.direction[a][j] += total;
    }
  }

  const tenon_call* call_;
  EmbedMode mode_;
  Integers sel_;
  int64_t capacity_;
  Embedding embedding_;
  AngleSection<T> first_, second_;
  // Four temporary values for each pair of a batch.
  Matrix<T> rows_;
};

template <class T>
using AngleNetWorker = AngleWorker<T, AngleNet<T>>;
template <class T>
using AngleSeriesWorker = AngleWorker<T, AngleSeries<T>>;
template <class T>
using AngleTableWorker = AngleWorker<T, AngleTable<T>>;

}  // namespace
}  // namespace deepmd
