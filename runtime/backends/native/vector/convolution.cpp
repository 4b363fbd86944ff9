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
    registry.add(op, [](const Signature& s) { return prepare_convolution(as_forward(s)); });
  }
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
