// The kernels of embed_table and its gradient.
//
// Algorithm. A slot's input selects an interval, and Horner's rule evaluates that interval's
// polynomials for a SIMD vector of columns at once. The values go straight into the atom's sums, so
// the embeddings are never stored. The gradient evaluates the polynomials again, with their
// derivatives.
//
// Layout. An interval is six rows of coefficients, one for each power, padded to 64 bytes.
//
// Blocking. A thread takes a range of atoms, with neighbour types as the outer loop, so one table
// stays in cache. Up to kBatchSlots slots are located first. They are then summed two vectors of
// columns at a time, in eight accumulator registers.
#pragma once

#include <cmath>

#include "atom.h"

namespace deepmd {
namespace {

// One interval's polynomials of degree 5, to be evaluated at the offset `d` into the interval.
template <class T>
struct Polynomials {
  // Returns the values and derivatives at column k. The rows of coefficients are `stride` apart.
  [[gnu::always_inline]] std::array<Vector<T>, 2> evaluate(int64_t k, int64_t stride) const {
    Vector<T> slope = load(coefficients + 5 * stride + k);
    Vector<T> value = slope * d + load(coefficients + 4 * stride + k);
    unroll<4>([&](int i) {
      slope = slope * d + value;
      value = value * d + load(coefficients + (3 - i) * stride + k);
    });
    return {value, slope};
  }

  const T* coefficients;
  T d;
};

// One neighbour type's table: a segment of fine intervals, then a segment of coarse ones.
template <class T>
class PolynomialTable {
 public:
  // `tangent` is scratch for the coefficients of one interval.
  PolynomialTable(const tenon_call* call, int64_t type, T* tangent, int bounds_input = kBounds)
      : stride_(call->inputs[kTable].shape[3]), tangent_(tangent) {
    const int64_t intervals = call->inputs[kTable].shape[1];
    const double* bounds = input<double>(call, bounds_input) + 6 * type;
    const double fine = std::floor((bounds[1] - bounds[0]) / bounds[3]);
    segments_ = {{{bounds[0], bounds[3], 0}, {bounds[1], bounds[4], fine}}};
    limit_ = bounds[2];
    last_interval_ = clamp_or_low(bounds[5] - 1, 0, intervals - 1);
    coefficients_ = input<T>(call, kTable) + type * intervals * 6 * stride_;
  }

  // Returns the polynomials for x. Outside the table's range they are its tangent line, which is
  // stored in `tangent_` and is valid only until the next call.
  [[gnu::always_inline]] Polynomials<T> locate(T x) const {
    const double clamped = clamp_or_low(x, segments_[0].start, limit_);
    const auto [start, step, first] = segments_[clamped >= segments_[1].start];
    const int64_t interval = clamp_or_low(first + (clamped - start) / step, 0, last_interval_);
    const Polynomials<T> polynomials{coefficients_ + interval * 6 * stride_,
                                     T(clamped - start - (interval - first) * step)};
    if (x != clamped) [[unlikely]] {
      return {tangent_at(polynomials), T(x - clamped)};
    }
    return polynomials;
  }

 private:
  struct Segment {
    double start, step, first;
  };

  // Clamps x. NaN gives `low`, so that no values in a file can cause a read outside the table.
  static double clamp_or_low(double x, double low, double high) {
    return x > low ? std::min(x, high) : low;
  }

  [[gnu::noinline]] const T* tangent_at(Polynomials<T> polynomials) const {
    std::fill_n(tangent_, 6 * stride_, 0);
    for (int64_t k = 0; k < stride_; k += kLanes<T>) {
      const auto [value, slope] = polynomials.evaluate(k, stride_);
      store(tangent_ + k, value);
      store(tangent_ + stride_ + k, slope);
    }
    return tangent_;
  }

  const T* coefficients_;
  int64_t stride_;
  T* tangent_;
  std::array<Segment, 2> segments_;
  double limit_, last_interval_;
};

template <class T>
class TableWorker {
 public:
  TableWorker(const tenon_call* call, EmbedMode mode, ScratchAllocator& allocator)
      : call_(call),
        mode_(mode),
        sel_(integers(call->attributes[0])),
        stride_(call->inputs[kTable].shape[3]),
        atom_(allocator, call->attributes[1].integer),
        tangent_(allocator.take<T>(6 * stride_)) {}

  void run(int64_t begin, int64_t end, T* /*grad_weights*/) {
    for (size_t type = 0; type < sel_.size(); ++type) {
      const PolynomialTable<T> table(call_, type, tangent_);
      for (int64_t row = begin; row < end; ++row) {
        const SlotRange section(call_, sel_, row, type);
        if (mode_ == EmbedMode::value) {
          forward(table, section);
          atom_.store_sums(output<T>(call_, 0) + row * 4 * atom_.width, type > 0);
        } else {
          atom_.load_grad(input<T>(call_, kTableGrad) + row * 4 * atom_.width);
          gradient(table, section);
        }
      }
    }
  }

 private:
  static constexpr int kBatchSlots = 32;

  void forward(const PolynomialTable<T>& table, SlotRange section) {
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    atom_.clear_sums();
    for (int64_t slot = 0, size = 0; slot < section.used; ++slot, env += 4) {
      const T weight = section.weight(slot);
      batch_[size] = table.locate(env[0]);
      unroll<4>([&](int a) { weighted_[size][a] = weight * env[a]; });
      // The next `locate` may overwrite a tangent line, so that also ends the batch.
      const bool ends_batch = batch_[size].coefficients == tangent_ || size + 1 == kBatchSlots;
      ++size;
      if (ends_batch || slot + 1 == section.used) accumulate(std::exchange(size, 0));
    }
  }

  void accumulate(int64_t size) const {
    int64_t k = 0;
    for (; k + kLanes<T> < atom_.width; k += 2 * kLanes<T>) accumulate<2>(size, k);
    if (k < atom_.width) accumulate<1>(size, k);
  }

  template <int Vectors>
  void accumulate(int64_t size, int64_t k) const {
    const int64_t stride = stride_;
    Vector<T> sums[4 * Vectors] = {};
    for (int64_t j = 0; j < size; ++j) {
      unroll<Vectors>([&](int i) {
        const Vector<T> value = batch_[j].evaluate(k + i * kLanes<T>, stride)[0];
        unroll<4>([&](int a) { sums[4 * i + a] += weighted_[j][a] * value; });
      });
    }
    unroll<4 * Vectors>([&](int i) { add(atom_.sums[i % 4] + k + i / 4 * kLanes<T>, sums[i]); });
  }

  void gradient(const PolynomialTable<T>& table, SlotRange section) const {
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    T* result = output<T>(call_, 0) + 4 * section.first;
    const int64_t stride = stride_;
    for (int64_t slot = 0; slot < section.used; ++slot) {
      const Polynomials<T> polynomials = table.locate(env[4 * slot]);
      const auto embedding = [=](int64_t k) { return polynomials.evaluate(k, stride); };
      slot_gradient<T>(atom_.grad, env + 4 * slot, section.weight(slot), embedding,
                       result + 4 * slot);
    }
    std::fill(result + 4 * section.used, result + 4 * section.slots, 0);
  }

  const tenon_call* call_;
  EmbedMode mode_;
  Integers sel_;
  int64_t stride_;
  AtomAccumulator<T> atom_;
  T* tangent_;
  Polynomials<T> batch_[kBatchSlots];
  T weighted_[kBatchSlots][4];
};

}  // namespace
}  // namespace deepmd
