// The per-atom steps that the net, series and table kernels share: accumulating the (4, width)
// result over an atom's slots, and computing the gradient of one slot's row of env.
#pragma once

#include "../embedding.h"
#include "matrix.h"

namespace deepmd {
namespace {

// One atom's slots for one neighbour type. The empty slots are identical, so only the first of them
// is used, weighted by their number.
struct SlotRange {
  SlotRange(const tenon_call* call, Integers sel, int64_t row, size_t type)
      : slots(sel[type]),
        count(filled_slots(input<int32_t>(call, kCounts)[row * sel.size() + type], slots)),
        used(std::min(count + 1, slots)),
        first(row * call->inputs[kEnv].shape[1] + sum(sel.first(type))),
        unit_weight(1.0 / call->inputs[kEnv].shape[1]) {}

  // Returns a used slot's weight in the mean over slots.
  double weight(int64_t slot) const {
    return slot < count ? unit_weight : (slots - count) * unit_weight;
  }

  // The total, filled and used slot counts, and the index in env of the first slot.
  int64_t slots, count, used, first;
  // The weight of one slot.
  double unit_weight;
};

// Writes the gradient of one slot's row of env, given the gradient `grad` of the sum over slots of
// outer(env, f(env[0])). `function(k)` returns the SIMD vectors of f and of its derivative at
// column k. Column 0 of env is also the input of f, so it gets a second term by the chain rule.
template <class T, class Function>
[[gnu::always_inline]] inline void slot_gradient(const Matrix<T> grad, const T* env, T weight,
                                                 Function function, T* to) {
  Vector<T> direct[4] = {}, chained[4] = {};
  for (int64_t k = 0; k < grad.stride; k += kLanes<T>) {
    const std::array<Vector<T>, 2> y = function(k);
    unroll<4>([&](int a) {
      const Vector<T> grad_output = load(grad[a] + k);
      direct[a] += grad_output * y[0];
      chained[a] += grad_output * y[1];
    });
  }
  direct[0] +=
      (env[0] * chained[0] + env[1] * chained[1]) + (env[2] * chained[2] + env[3] * chained[3]);
  unroll<4>([&](int a) { to[a] = weight * reduce_sum<T>(direct[a]); });
}

template <class T>
struct AtomAccumulator {
  AtomAccumulator(ScratchAllocator& allocator, int64_t width)
      : width(width), sums(allocator, 4, width), grad(allocator, 4, width) {}

  void clear_sums() const { std::fill_n(sums.data, 4 * sums.stride, 0); }

  void store_sums(T* to, bool accumulate) const {
    for (int a = 0; a < 4; ++a, to += width) {
      if (!accumulate) std::fill_n(to, width, 0);
      for (int64_t k = 0; k < width; ++k) to[k] += sums[a][k];
    }
  }

  void load_grad(const T* from) const {
    for (int a = 0; a < 4; ++a) {
      store(grad[a] + grad.stride - kLanes<T>, Vector<T>{});
      std::copy_n(from + a * width, width, grad[a]);
    }
  }

  int64_t width;
  // Both have the shape (4, width): the result so far, and the gradient of the result.
  Matrix<T> sums, grad;
};

}  // namespace
}  // namespace deepmd
