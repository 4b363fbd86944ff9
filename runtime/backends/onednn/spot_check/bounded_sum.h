// A float64 sum that also bounds the rounding error of the same sum in float32, in any order.
#pragma once

#include <algorithm>
#include <cfloat>

#include "backends/onednn/spot_check/reference.h"

namespace tenon::onednn {

constexpr double kFloat32Roundoff = 0x1p-24, kBFloat16Roundoff = 0x1p-8;
// A kernel's intermediate values may be a few hundred times larger than the sum of its terms.
constexpr double kOverflowRisk = 1e-3 * FLT_MAX;

// The elements of a tensor at `offset`, `offset + stride`, and so on.
struct StridedRange {
  const TensorView& tensor;
  int64_t offset, stride;
};

class BoundedSum {
 public:
  void add(double term) { add_partial(term, std::abs(term), 1); }

  void add(const BoundedSum& other) {
    max_partial_ = std::max(max_partial_, std::abs(value_) + other.max_partial_);
    add_partial(other.value_, other.magnitude_, other.count_);
  }

  // Adds the dot product of the first `count` elements of `a` and `b`, which have the same dtype.
  void add_dot(StridedRange a, StridedRange b, int64_t count) {
    if (a.tensor.layout.dtype == DType::f32) return add_typed_dot<float>(a, b, count);
    add_typed_dot<BFloat16>(a, b, count);
  }

  double value() const { return value_; }
  bool has_data() const { return magnitude_ > 0; }

  // Returns the error bound for a kernel whose output has this `dtype`.
  double tolerance(DType dtype) const {
    if (magnitude_ > kOverflowRisk) return INFINITY;
    const auto count = static_cast<double>(std::max<int64_t>(count_, 1));
    // Independent rounding errors grow as the square root of the number of terms.
    const double random = (32 + 4 * std::sqrt(count)) * magnitude_;
    // Equal terms are all rounded the same way, each by a share of the partial sum.
    const double systematic = count * max_partial_;
    const double underflow = count * FLT_MIN;
    const double in_float32 = kFloat32Roundoff * (random + systematic) + underflow;
    if (dtype != DType::bf16) return in_float32;
    // Some kernels store partial sums in the output, which rounds them.
    return in_float32 + 4 * kBFloat16Roundoff * (max_partial_ + magnitude_ / std::sqrt(count));
  }

 private:
  void add_partial(double sum, double magnitude, int64_t count) {
    value_ += sum;
    magnitude_ += magnitude;
    count_ += count;
    max_partial_ = std::max(max_partial_, std::abs(value_));
  }

  template <class T>
  void add_typed_dot(StridedRange a, StridedRange b, int64_t count) {
    constexpr int64_t kChunkSize = 256;
    const T* first = static_cast<const T*>(a.tensor.data) + a.offset;
    const T* second = static_cast<const T*>(b.tensor.data) + b.offset;
    const auto term = [&](int64_t i) {
      return convert<double>(first[i * a.stride]) * convert<double>(second[i * b.stride]);
    };
    for (int64_t begin = 0; begin < count; begin += kChunkSize) {
      const int64_t end = std::min(begin + kChunkSize, count);
      double sum = 0, magnitude = 0;
      int64_t i = begin;
      // Four terms at a time, so that the additions need not wait for each other.
      for (; i + 4 <= end; i += 4) {
        const double p = term(i), q = term(i + 1), r = term(i + 2), s = term(i + 3);
        sum += (p + q) + (r + s);
        magnitude += (std::abs(p) + std::abs(q)) + (std::abs(r) + std::abs(s));
      }
      for (; i < end; ++i) {
        sum += term(i);
        magnitude += std::abs(term(i));
      }
      add_partial(sum, magnitude, end - begin);
    }
  }

  double value_ = 0, magnitude_ = 0, max_partial_ = 0;
  int64_t count_ = 0;
};

}  // namespace tenon::onednn
