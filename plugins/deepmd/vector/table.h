// An embedding net as polynomials of degree 5, in fine intervals and then in coarse ones.
#pragma once

#include "net.h"

namespace deepmd {
namespace {

template <class T>
class Table {
 public:
  Table() = default;

  Table(const tenon_call* call, int64_t type, int64_t width)
      : width_(width), stride_(call->inputs[kTable].shape[3]) {
    const int64_t intervals = call->inputs[kTable].shape[1];
    if (intervals == 0) return;
    const double* bounds = input<double>(call, kBounds) + 6 * type;
    const double fine = std::floor((bounds[1] - bounds[0]) / bounds[3]);
    parts_ = {{{bounds[0], bounds[3], 0}, {bounds[1], bounds[4], fine}}};
    limit_ = bounds[2];
    last_ = within(bounds[5] - 1, 0, intervals - 1);
    factors_ = input<T>(call, kTable) + type * intervals * 6 * stride_;
  }

  bool covers(T x) const { return factors_ && x >= parts_[0].start && x <= limit_; }

  template <int Count>
  void evaluate(T x, const Orders<T> out, int64_t row) const {
    const double near = within(x, parts_[0].start, limit_);
    const auto [start, step, first] = parts_[near >= parts_[1].start];
    const int64_t interval = within(first + (near - start) / step, 0, last_);
    const T d = near - start - (interval - first) * step;
    const T* factors = factors_ + interval * 6 * stride_;
    if (x == near) return polynomial<Count>(factors, d, out[0][row], out[1][row]);
    polynomial<2>(factors, d, out[0][row], out[1][row]);
    for (int64_t k = 0; k < width_; ++k) out[0][row][k] += out[1][row][k] * T(x - near);
  }

 private:
  struct Part {
    double start, step, first;
  };

  // NaN gives `least`, so that no file leads outside its table.
  static double within(double x, double least, double most) {
    return x > least ? std::min(x, most) : least;
  }

  template <int Count>
  void polynomial(const T* factors, T d, T* values, T* slopes) const {
    const int64_t width = width_, stride = stride_;
    for (int64_t k = 0; k < width; k += kLanes<T>) {
      Vector<T> slope = load(factors + 5 * stride + k);
      Vector<T> value = slope * d + load(factors + 4 * stride + k);
      unroll<4>([&](int i) {
        slope = slope * d + value;
        value = value * d + load(factors + (3 - i) * stride + k);
      });
      store(values + k, value);
      if (Count > 1) store(slopes + k, slope);
    }
  }

  const T* factors_ = nullptr;
  int64_t width_ = 0, stride_ = 0;
  std::array<Part, 2> parts_{};
  double limit_ = 0, last_ = 0;
};

}  // namespace
}  // namespace deepmd
