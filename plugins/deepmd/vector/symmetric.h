// The kernels of symmetric_descriptor and its gradient.
//
// Each column of D is contiguous, and is a sum of the four rows of T. The columns have different
// lengths and no padding, so each ends with a scalar loop. Threads take at least 8 atoms each.
#pragma once

#include "../embedding.h"
#include "matrix.h"

namespace deepmd {
namespace {

// Writes D[k:, k]. `t` points to T[0, k], and `count` is width - k.
template <class T>
void descriptor_column(const T* t, int64_t width, int64_t count, T* to) {
  const T *t1 = t + width, *t2 = t1 + width, *t3 = t2 + width;
  const T a = *t, b = *t1, c = *t2, d = *t3;
  int64_t m = 0;
  for (; m + kLanes<T> <= count; m += kLanes<T>) {
    store(to + m, a * load(t + m) + b * load(t1 + m) + c * load(t2 + m) + d * load(t3 + m));
  }
  for (; m < count; ++m) to[m] = a * t[m] + b * t1[m] + c * t2[m] + d * t3[m];
}

// Adds the gradient of T that comes from the gradient `grad` of D[k:, k]. `to` is placed like `t`.
template <class T>
void descriptor_column_gradient(const T* t, int64_t width, int64_t count, const T* grad, T* to) {
  const T first[]{t[0], t[width], t[2 * width], t[3 * width]};
  Vector<T> vector_sums[4] = {};
  T sums[4] = {};
  // The scalar part comes first, so that all columns write the same vectors of `to`.
  int64_t m = 0;
  for (; m < count % kLanes<T>; ++m) {
    unroll<4>([&](int a) {
      sums[a] += grad[m] * t[a * width + m];
      to[a * width + m] += grad[m] * first[a];
    });
  }
  for (; m < count; m += kLanes<T>) {
    const Vector<T> g = load(grad + m);
    unroll<4>([&](int a) {
      vector_sums[a] += g * load(t + a * width + m);
      add(to + a * width + m, g * first[a]);
    });
  }
  unroll<4>([&](int a) { to[a * width] += sums[a] + reduce_sum<T>(vector_sums[a]); });
}

template <class T>
int run_symmetric(const tenon_call* call, EmbedMode mode) {
  const int64_t width = call->attributes[0].integer, axis = call->attributes[1].integer;
  const int64_t tail = call->inputs[1].shape[1];
  const int64_t size = width * axis - axis * (axis - 1) / 2 + tail;
  return parallel(call, call->inputs[0].shape[0], 8, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const T* t = input<T>(call, 0) + row * 4 * width;
      if (mode == EmbedMode::value) {
        T* to = output<T>(call, 0) + row * size;
        for (int64_t k = 0; k < axis; to += width - k++) {
          descriptor_column(t + k, width, width - k, to);
        }
        std::copy_n(input<T>(call, 1) + row * tail, tail, to);
        continue;
      }
      const T* grad = input<T>(call, 2) + row * size;
      T* to = output<T>(call, 0) + row * 4 * width;
      std::fill_n(to, 4 * width, 0);
      for (int64_t k = 0; k < axis; grad += width - k++) {
        descriptor_column_gradient(t + k, width, width - k, grad, to + k);
      }
    }
  });
}

constexpr Kernel kSymmetricKernel{[](const tenon_call* call, EmbedMode mode) {
                                    return call->inputs[0].dtype.bits == 32
                                               ? run_symmetric<float>(call, mode)
                                               : run_symmetric<double>(call, mode);
                                  },
                                  [](const tenon_call*, EmbedMode) { return int64_t{0}; }};

}  // namespace
}  // namespace deepmd
