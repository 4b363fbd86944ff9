// References for single elements of batch norm and softmax. Batch norm's data is channels-last, so
// the stride between one channel's values is the number of channels.
#include "backends/onednn/spot_check/families.h"

namespace tenon::onednn::spot {
namespace {

// (x - mean) / deviation * weight + bias, where the mean and the deviation may each be off by
// `statistics_error` deviations.
ExpectedElement normalize(double x, double mean, double deviation, double weight, double bias,
                          double statistics_error = 0) {
  const double scale = weight / deviation;
  const double value = (x - mean) * scale + bias;
  const double magnitude = (std::abs(x) + std::abs(mean)) * std::abs(scale) + std::abs(bias);
  const double largest = std::max({magnitude, std::abs(x - mean), std::abs(scale), deviation});
  // The square of a tiny deviation underflows in float32.
  if (largest > kOverflowRisk || deviation < 1e-15) return {value, INFINITY};
  const double from_statistics = statistics_error * (magnitude + std::abs(weight));
  const double underflow = FLT_MIN * (std::abs(x - mean) + std::abs(scale));
  return {value, kFormulaError * magnitude + from_statistics + underflow, x != 0};
}

}  // namespace

Elements batch_norm(const Signature& s, const Inputs& in) {
  return at_samples(s, 1, [&](const Dims& index) {
    const int64_t c = index[1];
    const double deviation = std::sqrt(in[2][c] + s.number<float>("eps"));
    return normalize(in[0][offset_of(in[0].layout, index)], in[1][c], deviation, in[3][c],
                     in[4][c]);
  });
}

Elements batch_norm_training(const Signature& s, const Inputs& in) {
  constexpr double kStatisticsError = 2e-4;
  const int64_t channels = s.inputs[0].shape[1], size = s.inputs[0].numel();
  const auto count = static_cast<double>(size / channels);
  Elements elements;
  for (const Dims& index : sample_indices(s.outputs[0].shape)) {
    const int64_t c = index[1], offset = offset_of(s.outputs[0], index);
    double mean = 0, variance = 0;
    for (int64_t i = c; i < size; i += channels) mean += in[0][i] / count;
    for (int64_t i = c; i < size; i += channels) variance += std::pow(in[0][i] - mean, 2) / count;
    const double deviation = std::sqrt(variance + s.number<float>("eps"));

    ExpectedElement y =
        normalize(in[0][offset], mean, deviation, in[1][c], in[2][c], kStatisticsError);
    if (!y.is_comparable()) continue;
    y.offset = offset;
    const double error = kStatisticsError * deviation;
    elements.push_back(y);
    elements.push_back({.value = mean, .tolerance = error, .output = 1, .offset = c});
    elements.push_back(
        {.value = variance, .tolerance = error * deviation, .output = 2, .offset = c});
  }
  return elements;
}

Elements batch_norm_backward(const Signature& s, const Inputs& in) {
  const TensorView &grad = in[0], &x = in[1];
  const int64_t channels = x.layout.shape[1], size = x.layout.numel();
  const auto count = static_cast<double>(size / channels);
  Elements elements;
  for (const Dims& index : sample_indices(s.outputs[0].shape)) {
    const int64_t c = index[1], offset = offset_of(s.outputs[0], index);
    const double mean = in[3][c], deviation = std::sqrt(in[4][c] + s.number<float>("eps"));
    if (!(deviation >= 1e-15 && deviation < 1e15)) continue;
    BoundedSum grads, moments;
    for (int64_t i = c; i < size; i += channels) {
      grads.add(grad[i]);
      moments.add(grad[i] * (x[i] - mean));
    }
    const ExpectedElement of_weight{.value = moments.value() / deviation,
                                    .tolerance = moments.tolerance(DType::f32) / deviation,
                                    .output = 1,
                                    .offset = c};
    const ExpectedElement of_bias{
        .value = grads.value(), .tolerance = grads.tolerance(DType::f32), .output = 2, .offset = c};

    const double standardized = (x[offset] - mean) / deviation, scale = in[2][c] / deviation;
    const double explained = (of_bias.value + standardized * of_weight.value) / count;
    const double from_sums =
        (of_bias.tolerance + std::abs(standardized) * of_weight.tolerance) / count;
    const double underflow = FLT_MIN * (1 + std::abs(x[offset] - mean));
    double error = kFormulaError * std::abs(grad[offset]) + 2 * from_sums + underflow;
    if (std::abs(of_weight.value) > kOverflowRisk * std::min(deviation, 1.0)) error = INFINITY;
    const ExpectedElement of_x{.value = (grad[offset] - explained) * scale,
                               .tolerance = error * std::abs(scale),
                               .has_data = grads.has_data(),
                               .offset = offset};
    elements.insert(elements.end(), {of_x, of_weight, of_bias});
  }
  return elements;
}

// The rows are contiguous. Each costs an exp for every element, so long rows share their samples.
Elements softmax(const Signature& s, const Inputs& in) {
  const TensorView& x = in[0];
  const int64_t length = x.layout.shape[s.integer("dim")], rows = x.layout.numel() / length;
  const int64_t max_rows = std::max<int64_t>(kGrainSize / 2 / length, 2);
  const int64_t sampled_rows = std::min(rows, max_rows);
  int64_t current_row = -1;
  double maximum = 0;
  BoundedSum total;
  Elements elements;
  for (const Dims& index : sample_indices({sampled_rows, length})) {
    const int64_t row = index[0] * (rows - 1) / std::max<int64_t>(sampled_rows - 1, 1);
    const int64_t first = row * length, last = first + length;
    if (std::exchange(current_row, row) != row) {
      maximum = -INFINITY;
      total = {};
      for (int64_t i = first; i < last; ++i) maximum = std::max(maximum, x[i]);
      for (int64_t i = first; i < last; ++i) total.add(std::exp(x[i] - maximum));
    }
    const int64_t offset = first + index[1];
    const double value = std::exp(x[offset] - maximum) / total.value();
    const double error = kFormulaError + total.tolerance(s.outputs[0].dtype) / total.value();
    // oneDNN's exp flushes results near the smallest float32 to zero.
    const double tolerance = error * value + 16 * FLT_MIN;
    elements.push_back(
        {.value = value, .tolerance = tolerance, .has_data = x[offset] != 0, .offset = offset});
  }
  return elements;
}

}  // namespace tenon::onednn::spot
