// The references of each family of ops, and the helpers that they share.
#pragma once

#include <array>
#include <span>

#include "backends/onednn/spot_check/bounded_sum.h"
#include "base/threads.h"

namespace tenon::onednn::spot {

using Inputs = std::vector<TensorView>;
using Elements = std::vector<ExpectedElement>;

// The relative error that oneDNN's exp, tanh and erf, and short float32 formulas, may have.
constexpr double kFormulaError = 2e-5;

Elements elementwise(const Signature& s, const Inputs& in);
Elements matmul(const Signature& s, const Inputs& in);
Elements linear(const Signature& s, const Inputs& in);
Elements convolution(const Signature& s, const Inputs& in);
Elements convolution_weight_gradient(const Signature& s, const Inputs& in);
Elements pooling(const Signature& s, const Inputs& in);
Elements pooling_backward(const Signature& s, const Inputs& in);
Elements batch_norm(const Signature& s, const Inputs& in);
Elements batch_norm_training(const Signature& s, const Inputs& in);
Elements batch_norm_backward(const Signature& s, const Inputs& in);
Elements softmax(const Signature& s, const Inputs& in);

// A few dozen indices into a tensor of `shape`, sorted and without repeats.
std::vector<Dims> sample_indices(const Dims& shape);

// `index` may name only the leading axes. An axis of size 1 is broadcast.
inline int64_t offset_of(const Layout& layout, std::span<const int64_t> index) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (layout.shape[axis] > 1) offset += index[axis] * layout.strides[axis];
  }
  return offset;
}

inline int64_t plane_offset(const Layout& layout, int64_t first, int64_t second) {
  return offset_of(layout, std::array{first, second});
}

inline ExpectedElement element_of(const BoundedSum& sum, const Signature& s) {
  return {sum.value(), sum.tolerance(s.outputs[0].dtype), sum.has_data()};
}

// Evaluates `reference(index)` at each sample of the first output. `cost` is about the number of
// terms in one element, and decides whether to use threads.
template <class Reference>
Elements at_samples(const Signature& s, int64_t cost, const Reference& reference) {
  const std::vector<Dims> indices = sample_indices(s.outputs[0].shape);
  Elements elements(indices.size());
  const auto evaluate = [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) {
      elements[i] = reference(indices[i]);
      elements[i].offset = offset_of(s.outputs[0], indices[i]);
    }
  };
  parallel_for(s.threads, std::ssize(indices), ceil_div(kGrainSize, cost), evaluate);
  return elements;
}

}  // namespace tenon::onednn::spot
