#include "backends/onednn/spot_check/reference.h"

#include <random>

#include "backends/onednn/spot_check/families.h"

namespace tenon::onednn {

std::vector<Dims> spot::sample_indices(const Dims& shape) {
  constexpr int64_t kEdgeSamples = 12, kSpreadSamples = 24;
  std::minstd_rand random;
  std::vector<Dims> indices(kEdgeSamples + kSpreadSamples, Dims(shape.size()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    // Sample 0 is the first element, and sample 1 the last.
    indices[1][axis] = size - 1;
    for (int64_t i = 2; i < kEdgeSamples; ++i) {
      const std::array choices{int64_t{0}, size - 1, static_cast<int64_t>(random()) % size};
      indices[i][axis] = choices[random() % choices.size()];
    }
    // The others are a Latin hypercube: each axis is cut into equal parts, with one sample in each.
    for (int64_t i = 0; i < kSpreadSamples; ++i) {
      const int64_t jitter = static_cast<int64_t>(random()) % size;
      int64_t& coordinate = indices[kEdgeSamples + i][axis];
      coordinate = (i * size + jitter) / kSpreadSamples;
      std::swap(coordinate, indices[kEdgeSamples + random() % (i + 1)][axis]);
    }
  }
  std::ranges::sort(indices);
  indices.erase(std::ranges::unique(indices).begin(), indices.end());
  return indices;
}

std::vector<ExpectedElement> expected_elements(const Signature& signature,
                                               const std::vector<TensorView>& inputs) {
  using spot::Elements, spot::Inputs;
  using Reference = Elements (*)(const Signature&, const Inputs&);
  // It is never destroyed, since a daemon thread may read it while the process exits.
  static const auto& references = *new std::map<std::string_view, Reference>{
      {"add", spot::elementwise},
      {"relu", spot::elementwise},
      {"relu6", spot::elementwise},
      {"sigmoid", spot::elementwise},
      {"tanh", spot::elementwise},
      {"matmul", spot::matmul},
      {"linear", spot::linear},
      {"fused_linear", spot::linear},
      {"conv", spot::convolution},
      {"fused_conv", spot::convolution},
      {"conv_transpose", spot::convolution},
      {"fused_conv_transpose", spot::convolution},
      {"conv_weight_gradient", spot::convolution_weight_gradient},
      {"max_pool", spot::pooling},
      {"avg_pool", spot::pooling},
      {"max_pool_backward", spot::pooling_backward},
      {"avg_pool_backward", spot::pooling_backward},
      {"batch_norm", spot::batch_norm},
      {"batch_norm_training", spot::batch_norm_training},
      {"batch_norm_backward", spot::batch_norm_backward},
      {"softmax", spot::softmax},
  };
  Elements elements = references.at(signature.op)(signature, inputs);
  for (ExpectedElement& element : elements) {
    // The result is rounded to the output's dtype, where it may overflow or underflow.
    const bool is_bfloat16 = signature.outputs[element.output].dtype == DType::bf16;
    const double roundoff = is_bfloat16 ? kBFloat16Roundoff : kFloat32Roundoff;
    element.tolerance += 2 * roundoff * std::abs(element.value) + FLT_MIN;
    if (std::abs(element.value) > kOverflowRisk) element.tolerance = INFINITY;
  }
  return elements;
}

}  // namespace tenon::onednn
