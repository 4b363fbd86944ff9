// What nets and tables share: an atom's sums over its slots, and the gradient at one slot.
#pragma once

#include "../embedding.h"
#include "matrix.h"

namespace deepmd {
namespace {

// An atom's slots of one type. The empty ones are all alike, so the first stands for them all.
struct Section {
  Section(const tenon_call* call, Integers sel, int64_t row, size_t type)
      : slots(sel[type]),
        count(filled(input<int32_t>(call, kCounts)[row * sel.size() + type], slots)),
        used(std::min(count + 1, slots)),
        first(row * call->inputs[kEnv].shape[1] + sum(sel.first(type))),
        unit(1.0 / call->inputs[kEnv].shape[1]) {}

  // A used slot's weight in the mean.
  double share(int64_t slot) const { return slot < count ? unit : (slots - count) * unit; }

  int64_t slots, count, used, first;
  double unit;
};

template <class T>
struct Atom {
  Atom(Parts& parts, int64_t width) : width(width), sums(parts, 4, width), grad(parts, 4, width) {}

  void clear_sums() const { std::fill_n(sums.data, 4 * sums.stride, 0); }

  void store_sums(T* to, bool adds) const {
    for (int a = 0; a < 4; ++a, to += width) {
      if (!adds) std::fill_n(to, width, 0);
      for (int64_t k = 0; k < width; ++k) to[k] += sums[a][k];
    }
  }

  void load_grad(const T* from) const {
    for (int a = 0; a < 4; ++a) {
      store(grad[a] + grad.stride - kLanes<T>, Vector<T>{});
      std::copy_n(from + a * width, width, grad[a]);
    }
  }

  // `embedding(k)` gives a vector of the slot's embedding, and one of its derivative.
  template <class Embedding>
  [[gnu::always_inline]] void gradient(const T* env, T share, Embedding embedding, T* to) const {
    const Matrix<T> own = grad;
    Vector<T> direct[4] = {}, through[4] = {};
    for (int64_t k = 0; k < own.stride; k += kLanes<T>) {
      const std::array<Vector<T>, 2> y = embedding(k);
      unroll<4>([&](int a) {
        const Vector<T> arriving = load(own[a] + k);
        direct[a] += arriving * y[0];
        through[a] += arriving * y[1];
      });
    }
    direct[0] +=
        (env[0] * through[0] + env[1] * through[1]) + (env[2] * through[2] + env[3] * through[3]);
    unroll<4>([&](int a) { to[a] = share * total<T>(direct[a]); });
  }

  int64_t width;
  // (4, width): the result so far, and the gradient at the result.
  Matrix<T> sums, grad;
};

}  // namespace
}  // namespace deepmd
