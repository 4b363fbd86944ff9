// The table ops. A slot's embedding goes from its polynomial into the sums in registers.
#pragma once

#include <cmath>

#include "atom.h"

namespace deepmd {
namespace {

// A polynomial of degree 5 at `d`. Its rows of factors are `stride` apart.
template <class T>
struct Point {
  [[gnu::always_inline]] std::array<Vector<T>, 2> at(int64_t k, int64_t stride) const {
    Vector<T> slope = load(factors + 5 * stride + k);
    Vector<T> value = slope * d + load(factors + 4 * stride + k);
    unroll<4>([&](int i) {
      slope = slope * d + value;
      value = value * d + load(factors + (3 - i) * stride + k);
    });
    return {value, slope};
  }

  const T* factors;
  T d;
};

// One neighbour type's polynomials, in fine intervals and then in coarse ones.
template <class T>
class Table {
 public:
  // `tangent` has room for one polynomial.
  Table(const tenon_call* call, int64_t type, T* tangent)
      : stride_(call->inputs[kTable].shape[3]), tangent_(tangent) {
    const int64_t intervals = call->inputs[kTable].shape[1];
    const double* bounds = input<double>(call, kBounds) + 6 * type;
    const double fine = std::floor((bounds[1] - bounds[0]) / bounds[3]);
    parts_ = {{{bounds[0], bounds[3], 0}, {bounds[1], bounds[4], fine}}};
    limit_ = bounds[2];
    last_ = within(bounds[5] - 1, 0, intervals - 1);
    factors_ = input<T>(call, kTable) + type * intervals * 6 * stride_;
  }

  // Beyond the table, the point is on the tangent, and holds only until the next call.
  [[gnu::always_inline]] Point<T> locate(T x) const {
    const double near = within(x, parts_[0].start, limit_);
    const auto [start, step, first] = parts_[near >= parts_[1].start];
    const int64_t interval = within(first + (near - start) / step, 0, last_);
    const Point<T> point{factors_ + interval * 6 * stride_,
                         T(near - start - (interval - first) * step)};
    if (x != near) [[unlikely]] {
      return {tangent_at(point), T(x - near)};
    }
    return point;
  }

 private:
  struct Part {
    double start, step, first;
  };

  // NaN gives `least`, so that no file leads outside its table.
  static double within(double x, double least, double most) {
    return x > least ? std::min(x, most) : least;
  }

  [[gnu::noinline]] const T* tangent_at(Point<T> point) const {
    std::fill_n(tangent_, 6 * stride_, 0);
    for (int64_t k = 0; k < stride_; k += kLanes<T>) {
      const auto [value, slope] = point.at(k, stride_);
      store(tangent_ + k, value);
      store(tangent_ + stride_ + k, slope);
    }
    return tangent_;
  }

  const T* factors_;
  int64_t stride_;
  T* tangent_;
  std::array<Part, 2> parts_;
  double limit_, last_;
};

template <class T>
class TableWorker {
 public:
  TableWorker(const tenon_call* call, Parts& parts)
      : call_(call),
        sel_(integers(call->attributes[0])),
        stride_(call->inputs[kTable].shape[3]),
        atom_(parts, call->attributes[1].integer),
        tangent_(parts.take<T>(6 * stride_)) {}

  // One table serves all the atoms before the next is read, so that it stays in the cache.
  void run(Job job, int64_t begin, int64_t end) {
    for (size_t type = 0; type < sel_.size(); ++type) {
      const Table<T> table(call_, type, tangent_);
      for (int64_t row = begin; row < end; ++row) {
        const Section section(call_, sel_, row, type);
        if (job == Job::value) {
          value(table, section);
          atom_.store_sums(output<T>(call_, 0) + row * 4 * atom_.width, type > 0);
        } else {
          atom_.load_grad(input<T>(call_, kTableGrad) + row * 4 * atom_.width);
          gradient(table, section);
        }
      }
    }
  }

 private:
  static constexpr int kSlots = 32;

  void value(const Table<T>& table, Section section) {
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    atom_.clear_sums();
    for (int64_t slot = 0, size = 0; slot < section.used; ++slot, env += 4) {
      const T share = section.share(slot);
      points_[size] = table.locate(env[0]);
      unroll<4>([&](int a) { weighted_[size][a] = share * env[a]; });
      const bool is_full = points_[size].factors == tangent_ || size + 1 == kSlots;
      ++size;
      if (is_full || slot + 1 == section.used) add_up(std::exchange(size, 0));
    }
  }

  void add_up(int64_t size) const {
    int64_t k = 0;
    for (; k + kLanes<T> < atom_.width; k += 2 * kLanes<T>) add_up<2>(size, k);
    if (k < atom_.width) add_up<1>(size, k);
  }

  template <int Vectors>
  void add_up(int64_t size, int64_t k) const {
    const int64_t stride = stride_;
    Vector<T> sums[4 * Vectors] = {};
    for (int64_t j = 0; j < size; ++j) {
      unroll<Vectors>([&](int i) {
        const Vector<T> value = points_[j].at(k + i * kLanes<T>, stride)[0];
        unroll<4>([&](int a) { sums[4 * i + a] += weighted_[j][a] * value; });
      });
    }
    unroll<4 * Vectors>([&](int i) { add(atom_.sums[i % 4] + k + i / 4 * kLanes<T>, sums[i]); });
  }

  void gradient(const Table<T>& table, Section section) const {
    const T* env = input<T>(call_, kEnv) + 4 * section.first;
    T* result = output<T>(call_, 0) + 4 * section.first;
    const int64_t stride = stride_;
    for (int64_t slot = 0; slot < section.used; ++slot) {
      const Point<T> point = table.locate(env[4 * slot]);
      const auto embedding = [=](int64_t k) { return point.at(k, stride); };
      atom_.gradient(env + 4 * slot, section.share(slot), embedding, result + 4 * slot);
    }
    std::fill(result + 4 * section.used, result + 4 * section.slots, 0);
  }

  const tenon_call* call_;
  Integers sel_;
  int64_t stride_;
  Atom<T> atom_;
  T* tangent_;
  Point<T> points_[kSlots];
  T weighted_[kSlots][4];
};

template <class T>
int64_t table_scratch(const tenon_call* call) {
  Parts parts;
  const TableWorker<T> worker(call, parts);
  return parts.bytes();
}

template <class T>
int run_table(const tenon_call* call, Job job) {
  const int64_t bytes = table_scratch<T>(call);
  return parallel(call, call->inputs[kEnv].shape[0], 2,
                  [&](int64_t begin, int64_t end, int worker) {
                    Parts parts(static_cast<char*>(call->scratch) + worker * bytes);
                    TableWorker<T>(call, parts).run(job, begin, end);
                  });
}

}  // namespace
}  // namespace deepmd
