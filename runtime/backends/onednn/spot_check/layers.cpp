// References for single elements of matmuls, linear layers, convolutions and activations.
#include <numbers>

#include "backends/onednn/spot_check/families.h"
#include "backends/onednn/weighted_op.h"

namespace tenon::onednn::spot {
namespace {

double activate(const Signature& s, std::string_view name, double x) {
  using namespace std::numbers;
  if (name == "relu") return std::max(x, 0.0);
  if (name == "relu6") return std::min<double>(std::max(x, 0.0), s.number<float>("threshold"));
  if (name == "sigmoid") return 1 / (1 + std::exp(-x));
  if (name == "silu") return x / (1 + std::exp(-x));
  if (name == "hardswish") return x * std::clamp(x + 3, 0.0, 6.0) / 6;
  if (name == "leaky_relu") return x > 0 ? x : x * s.number<float>("threshold");
  if (name == "tanh") return std::tanh(x);
  if (name == "gelu") return x / 2 * (1 + std::erf(x / sqrt2));
  if (name == "gelu_tanh") {
    return x / 2 * (1 + std::tanh(sqrt2 * inv_sqrtpi * (x + 0.044715 * x * x * x)));
  }
  return x;
}

ExpectedElement apply_activation(const Signature& s, std::string_view name, ExpectedElement x) {
  if (name == "none") return x;
  const double value = activate(s, name, x.value);
  const bool is_exact = name.starts_with("relu");
  // The maximum slope of hardswish is 1.5, and that of the other fixed activations at most 1.13.
  const double slope = name == "leaky_relu" ? std::abs(s.number("threshold")) : 0;
  x.tolerance *= name == "hardswish" ? 1.5 : std::max(1.13, slope);
  x.tolerance += is_exact ? 0 : kFormulaError * (1 + std::abs(value));
  if (name.starts_with("gelu")) x.tolerance += kFloat32Roundoff * 16 * std::abs(x.value);
  x.value = value;
  return x;
}

// Adds the bias and the residual to a sum of `term_count` terms, and applies the activation.
ExpectedElement apply_epilogue(const Signature& s, const Inputs& in, const Dims& index,
                               BoundedSum sum, int64_t term_count) {
  const bool has_data = sum.has_data();
  if (in.size() > 2) sum.add(in[2][index[1]]);
  if (in.size() > 3) sum.add(in[3][offset_of(in[3].layout, index)]);
  ExpectedElement element = apply_activation(s, activation_of(s), element_of(sum, s));
  const InPlaceActivation affine(s);
  if (affine.scale != 1 || affine.shift != 0) {
    BoundedSum terms;
    terms.add(element.value * affine.scale);
    terms.add(affine.shift);
    element.value = terms.value();
    element.tolerance =
        element.tolerance * std::abs(affine.scale) + terms.tolerance(s.outputs[0].dtype);
  }
  element.has_data = has_data;
  // The scale magnifies the error of each term.
  element.term_count = term_count * std::clamp(std::ceil(std::abs(affine.scale)), 1.0, 1e6);
  return element;
}

// The offsets of two elements that are multiplied, one in each of two tensors.
using OffsetPairs = std::vector<std::pair<int64_t, int64_t>>;

// Extends each pair along one more axis, by each of `steps`.
OffsetPairs extend(const OffsetPairs& pairs, const OffsetPairs& steps) {
  OffsetPairs result;
  result.reserve(pairs.size() * steps.size());
  for (const auto& [first, second] : pairs) {
    for (const auto& [by_first, by_second] : steps) {
      result.emplace_back(first + by_first, second + by_second);
    }
  }
  return result;
}

// One spatial axis of a convolution. Axes are numbered as in the tensors, from 2.
struct ConvolutionAxis {
  ConvolutionAxis(const Signature& s, int axis)
      : stride(s.dims("stride")[axis - 2]),
        padding(s.dims("padding")[axis - 2]),
        dilation(s.dims("dilation")[axis - 2]) {}

  int64_t input_position(int64_t output, int64_t tap) const {
    return output * stride - padding + tap * dilation;
  }

  // The output whose `tap` reads `input`, or -1.
  int64_t output_position(int64_t input, int64_t tap) const {
    const int64_t scaled = input + padding - tap * dilation;
    return scaled >= 0 && scaled % stride == 0 ? scaled / stride : -1;
  }

  int64_t stride, padding, dilation;
};

// The samples of a weight's gradient. Each reads one channel of every pixel in the batch, which
// costs two cache lines per pixel. So with many pixels there are fewer samples, and they move into
// a few evenly spaced runs of 16 channels, where they share cache lines.
std::vector<Dims> weight_gradient_samples(const Dims& shape, int64_t pixels) {
  constexpr int64_t kMaxTerms = 300'000, kMinSamples = 8, kRunLength = 16;
  const std::vector<Dims> all = sample_indices(shape);
  const int64_t count = std::max(kMaxTerms / pixels, kMinSamples);
  if (count >= std::ssize(all)) return all;

  const int64_t runs = count / 4;
  std::vector<Dims> kept;
  for (int64_t i = 0; i < count; ++i) {
    Dims& index = kept.emplace_back(all[i * (std::ssize(all) - 1) / (count - 1)]);
    for (const int axis : {0, 1}) {
      if (shape[axis] <= runs * kRunLength) continue;
      const int64_t run = index[axis] * runs / shape[axis];
      const int64_t last_run = (shape[axis] - 1) / kRunLength;
      const int64_t start = run * last_run / (runs - 1) * kRunLength;
      index[axis] = std::min(start + index[axis] % kRunLength, shape[axis] - 1);
    }
  }
  return kept;
}

// The rows whose dot products add up to one element of a weight's gradient, within one image.
struct GradientRows {
  GradientRows(const Signature& s, const Dims& index) {
    const Layout &x = s.inputs[0], &grad = s.inputs[1];
    const int64_t group = index[0] / (grad.shape[1] / s.integer("groups"));
    const int64_t channel = group * s.outputs[0].shape[1] + index[1];
    starts = {{plane_offset(x, 0, channel), plane_offset(grad, 0, index[0])}};
    for (int axis = 2; axis < x.rank(); ++axis) {
      const ConvolutionAxis window(s, axis);
      OffsetPairs steps;
      for (int64_t output = 0; output < grad.shape[axis]; ++output) {
        const int64_t position = window.input_position(output, index[axis]);
        if (position < 0 || position >= x.shape[axis]) continue;
        steps.emplace_back(position * x.strides[axis], output * grad.strides[axis]);
      }
      if (axis == x.rank() - 1) {
        length = std::ssize(steps);
        steps.resize(std::min<size_t>(steps.size(), 1));
      }
      starts = extend(starts, steps);
    }
  }

  // Where each row starts in the input and in the output's gradient, and the length of a row.
  OffsetPairs starts;
  int64_t length = 0;
};

}  // namespace

Elements elementwise(const Signature& s, const Inputs& in) {
  return at_samples(s, 1, [&](const Dims& index) {
    BoundedSum sum;
    for (const TensorView& x : in) sum.add(x[offset_of(x.layout, index)]);
    return apply_activation(s, s.op == "add" ? "none" : s.op, element_of(sum, s));
  });
}

Elements matmul(const Signature& s, const Inputs& in) {
  const Layout &a = in[0].layout, &b = in[1].layout;
  const int rows = a.rank() - 2, columns = rows + 1;
  const int64_t depth = a.shape[columns];
  return at_samples(s, depth, [&](const Dims& index) {
    const std::span batch = std::span(index).first(rows);
    const int64_t row = offset_of(a, batch) + index[rows] * a.strides[rows];
    const int64_t column = offset_of(b, batch) + index[columns] * b.strides[columns];
    BoundedSum sum;
    sum.add_dot({in[0], row, a.strides[columns]}, {in[1], column, b.strides[rows]}, depth);
    return apply_epilogue(s, in, index, sum, depth);
  });
}

Elements linear(const Signature& s, const Inputs& in) {
  const Layout &x = in[0].layout, &weight = in[1].layout;
  const int64_t depth = x.shape[1];
  return at_samples(s, depth, [&](const Dims& index) {
    BoundedSum sum;
    sum.add_dot({in[0], index[0] * x.strides[0], x.strides[1]},
                {in[1], index[1] * weight.strides[0], weight.strides[1]}, depth);
    return apply_epilogue(s, in, index, sum, depth);
  });
}

// The reference for conv and conv_transpose. They differ in which input pixel each tap reads, and
// in the order of the weight's two channel axes.
Elements convolution(const Signature& s, const Inputs& in) {
  const Layout &x = in[0].layout, &weight = in[1].layout;
  const bool is_transposed = s.op.ends_with("conv_transpose");
  const int64_t inputs_per_group = x.shape[1] / s.integer("groups");
  const int64_t outputs_per_group = s.outputs[0].shape[1] / s.integer("groups");
  const int64_t term_count = weight.numel() / s.outputs[0].shape[1];
  return at_samples(s, term_count, [&](const Dims& index) {
    const int64_t first_input = index[1] / outputs_per_group * inputs_per_group;
    const int64_t filter = is_transposed
                               ? plane_offset(weight, first_input, index[1] % outputs_per_group)
                               : plane_offset(weight, index[1], 0);
    OffsetPairs taps{{plane_offset(x, index[0], first_input), filter}};
    for (int axis = 2; axis < x.rank(); ++axis) {
      const ConvolutionAxis window(s, axis);
      OffsetPairs steps;
      for (int64_t tap = 0; tap < weight.shape[axis]; ++tap) {
        const int64_t position = is_transposed ? window.output_position(index[axis], tap)
                                               : window.input_position(index[axis], tap);
        if (position < 0 || position >= x.shape[axis]) continue;
        steps.emplace_back(position * x.strides[axis], tap * weight.strides[axis]);
      }
      taps = extend(taps, steps);
    }
    BoundedSum sum;
    for (const auto& [pixel, tap] : taps) {
      sum.add_dot({in[0], pixel, x.strides[1]}, {in[1], tap, weight.strides[!is_transposed]},
                  inputs_per_group);
    }
    return apply_epilogue(s, in, index, sum, term_count);
  });
}

// Each element sums over the whole batch. Rows are the outer loop and samples the inner loop, so
// that the data is read from memory only once.
Elements convolution_weight_gradient(const Signature& s, const Inputs& in) {
  const Layout &x = in[0].layout, &grad = in[1].layout;
  const int64_t x_step = s.dims("stride").back() * x.strides.back();
  const int64_t term_count = grad.numel() / grad.shape[1];
  const std::vector<Dims> indices = weight_gradient_samples(s.outputs[0].shape, term_count);
  std::vector<GradientRows> samples;
  for (const Dims& index : indices) samples.emplace_back(s, index);

  const int64_t rows = term_count / grad.shape.back(), rows_per_image = rows / grad.shape[0];
  const int64_t grain = ceil_div(kGrainSize, grad.shape.back() * std::ssize(samples));
  std::vector<std::vector<BoundedSum>> partial_sums(s.threads);
  parallel_for(s.threads, rows, grain, [&](int64_t begin, int64_t end, int worker) {
    std::vector<BoundedSum> sums(samples.size());
    for (int64_t position = begin; position < end; ++position) {
      const int64_t image = position / rows_per_image, row = position % rows_per_image;
      for (size_t i = 0; i < samples.size(); ++i) {
        if (row >= std::ssize(samples[i].starts)) continue;
        const auto [x_row, grad_row] = samples[i].starts[row];
        sums[i].add_dot({in[0], image * x.strides[0] + x_row, x_step},
                        {in[1], image * grad.strides[0] + grad_row, grad.strides.back()},
                        samples[i].length);
      }
    }
    partial_sums[worker] = std::move(sums);
  });

  Elements elements;
  for (size_t i = 0; i < samples.size(); ++i) {
    BoundedSum total;
    for (const std::vector<BoundedSum>& sums : partial_sums) {
      if (!sums.empty()) total.add(sums[i]);
    }
    ExpectedElement& element = elements.emplace_back(element_of(total, s));
    element.term_count = term_count;
    element.offset = offset_of(s.outputs[0], indices[i]);
  }
  return elements;
}

}  // namespace tenon::onednn::spot
