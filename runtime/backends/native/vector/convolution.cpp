#include "backends/native/vector/convolution.h"

#include <cmath>

#include "kernel/bottleneck.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

template <class T>
bool all_finite(const T* values, int64_t count) {
  Vector<T> poison{};
  for (int64_t i = 0; i < count; i += kLanes<T>) poison += load_up_to(values + i, count - i) * T{0};
  return sum_lanes(poison) == 0;
}

// One output of a transposed convolution, from the taps that meet its input and no others.
template <class T>
T sum_without_padding(const ConvolutionGeometry& g, const Sweep& sweep, const T* image,
                      const T* weights, const std::array<int64_t, 3>& position, int64_t channel) {
  const Strides input(g.input), weight(g.weight);
  const int64_t first = channel / g.group_outputs * g.group_inputs;
  weights += first_weight(sweep, weight) + channel % g.group_outputs * weight.channel;
  double total = 0;
  for (int64_t tap = 0; tap < sweep[0].taps * sweep[1].taps * sweep[2].taps; ++tap) {
    int64_t from = 0, by = 0;
    bool inside = true;
    for (int64_t axis = 0, rest = tap; axis < 3; rest /= sweep[axis++].taps) {
      const Slide& slide = sweep[axis];
      const int64_t place = slide.input(position[axis], rest % slide.taps);
      inside &= slide.contains(place);
      from += place * input.space[axis];
      by += rest % slide.taps * slide.weight_step * weight.space[axis];
    }
    for (int64_t c = first; inside && c < first + g.group_inputs; ++c) {
      total += image[from + c * input.channel] * weights[by + c * weight.outer];
      if (std::isnan(total)) return static_cast<T>(total);
    }
  }
  return static_cast<T>(total);
}

// A transposed convolution has no padding, but its sweeps multiply zeros beyond the input's edges.
// That shows only with a weight that is not finite, as NaNs, which are then worked out again.
template <class T>
void redo_nans(const ConvolutionGeometry& g, const Factors<T>& f) {
  const Strides output(g.output);
  for (const Sweep& sweep : g.sweeps) {
    const int64_t pixels = g.images * sweep[0].outputs * sweep[1].outputs * sweep[2].outputs;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      std::array<int64_t, 3> position;
      T* out = f.out + first_output(sweep, output);
      int64_t image = pixel;
      for (int axis = 2; axis >= 0; image /= sweep[axis--].outputs) {
        position[axis] = image % sweep[axis].outputs;
        out += position[axis] * sweep[axis].output_step * output.space[axis];
      }
      out += image * output.outer;
      const T* input = f.left + image * g.input.strides[0];
      for (int64_t c = 0; c < g.output_channels(); ++c) {
        if (!std::isnan(out[c])) continue;
        out[c] = sum_without_padding(g, sweep, input, f.right, position, c);
        if (f.bias) out[c] += f.bias[c];
      }
    }
  }
}

// The weight is dense.
Kernel without_padding(const Signature& s, Kernel kernel) {
  visit_floating(s.outputs[0].dtype, [&]<class T>() {
    kernel.run = [g = ConvolutionGeometry(s), count = s.inputs[1].numel(),
                  convolve = std::move(kernel.run)](const Arguments& a) {
      convolve(a);
      if (!all_finite(a.input<T>(1), count)) redo_nans(g, Factors<T>::of(a));
    };
  });
  return kernel;
}

Layout channels_last(const Layout& layout) {
  return Layout::channels_last(layout.dtype, layout.shape);
}

Kernel prepare_convolution(const Signature& s) {
  const ConvolutionGeometry g(s);
  Signature wanted = widened_factors(s, channels_last(s.outputs[0]));
  Layout& weight = g.weight_gradient ? wanted.outputs[0] : wanted.inputs[1];
  const Layout row_major_weight = Layout::row_major(weight.dtype, weight.shape);

  if (suits_few_channels(g)) {
    weight = row_major_weight;
    return staged(s, wanted, convolve_few_channels);
  }
  if (suits_panels(wanted)) return staged(s, wanted, convolve_by_panels);
  if (has_narrow_groups(wanted)) return staged(s, wanted, convolve_by_bands);
  const bool depthwise = g.group_inputs == 1 && g.group_outputs == 1;
  if (depthwise) {
    wanted.inputs[0] = channels_last(wanted.inputs[0]);
    weight = taps_first(weight);
  } else if (g.weight_gradient) {
    weight = g.taps == 1 ? row_major_weight : taps_first(weight);
  } else if (g.transposed && !weight.is_dense()) {
    weight = row_major_weight;
  }
  if (g.weight_gradient && depthwise) wanted.inputs[1] = channels_last(wanted.inputs[1]);
  return staged(s, wanted, [&](const Signature& ready) {
    const Kernel kernel = depthwise ? convolve_depthwise(ready) : convolve_by_gemm(ready);
    return g.transposed ? without_padding(ready, kernel) : kernel;
  });
}

void add_kernels(Registry& registry) {
  for (const char* op : {"conv", "fused_conv", "conv_transpose", "conv_weight_gradient"}) {
    registry.add(
        op, [](const Signature& s) { return prepare_convolution(as_forward(s)); },
        check_convolution);
  }
}

const KernelFile file(kIsa, add_kernels);

}  // namespace

// All three ops relate the same three tensors: the image, weight and result of the forward op.
void check_convolution(const Signature& s) {
  const bool is_transposed = s.op == "conv_transpose";
  const bool is_weight_gradient = s.op == "conv_weight_gradient";
  const Layout& image = is_transposed ? s.outputs[0] : s.inputs[0];
  const Layout& result = is_transposed        ? s.inputs[0]
                         : is_weight_gradient ? s.inputs[1]
                                              : s.outputs[0];
  const Layout& weight = is_weight_gradient ? s.outputs[0] : s.inputs[1];
  check_same_dtype(s);
  check_images(image, result);
  check(weight.rank() == image.rank(), "a weight with as many axes as the input");
  const int64_t groups = s.integer("groups");
  check(groups >= 1 && image.shape[1] % groups == 0 && result.shape[1] % groups == 0 &&
            weight.shape[0] == result.shape[1] && weight.shape[1] == image.shape[1] / groups,
        "channel counts that agree with the weight and groups");
  check_epilogue(s, s.outputs[0].shape[1]);

  const int axes = image.rank() - 2;
  const Dims& stride = checked_window(s, "stride", axes, 1);
  const Dims& padding = checked_window(s, "padding", axes, 0);
  const Dims& dilation = checked_window(s, "dilation", axes, 1);
  double padded_elements = static_cast<double>(image.shape[0] * image.shape[1]);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t taps = weight.shape[axis + 2], count = result.shape[axis + 2];
    check(taps >= 1 && taps <= kMaxWindowExtent && count >= 1,
          "a kernel size from 1 to 2^30, and a result that is not empty");
    const int64_t span = (taps - 1) * dilation[axis] + 1;
    const int64_t reach = (count - 1) * stride[axis] + span;
    // The padding after the image follows from the sizes. It is negative if the end is not read.
    const int64_t after = reach - padding[axis] - image.shape[axis + 2];
    check(after > -std::max(stride[axis], dilation[axis]) && after <= padding[axis] + taps,
          "a result whose size follows from its window");
    padded_elements *= static_cast<double>(reach + stride[axis] + dilation[axis]);
  }
  check(padded_elements <= kMaxPaddedElements, "a padded input of at most 2^48 elements");
}

}  // namespace tenon::TENON_ISA
