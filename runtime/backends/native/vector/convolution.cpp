// Chooses the algorithm for each convolution op (see convolution.h), and stages the operands into
// the layouts that it needs.
#include "backends/native/vector/convolution.h"

#include <cmath>
#include <numeric>

#include "backends/native/vector/convolution_dense.h"
#include "kernel/convolution_cost.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

// Multiplying by zero gives NaN for an infinity or a NaN, and zero for any other value.
template <class T>
bool all_finite(const T* values, int64_t count) {
  Vector<T> nan_if_special{};
  for (int64_t i = 0; i < count; i += kLanes<T>)
    nan_if_special += load_up_to(values + i, count - i) * T{0};
  return sum_lanes(nan_if_special) == 0;
}

// Computes one output of a transposed convolution from only the taps that fall inside the input.
template <class T>
T sum_without_padding(const ConvolutionGeometry& g, const ConvPhase& phase, const T* image,
                      const T* weights, const std::array<int64_t, 3>& position, int64_t channel) {
  const ConvStrides input(g.input), weight(g.weight);
  const int64_t first = channel / g.group_outputs * g.group_inputs;
  weights += first_weight(phase, weight) + channel % g.group_outputs * weight.channel;
  double total = 0;
  for (int64_t tap = 0; tap < phase[0].taps * phase[1].taps * phase[2].taps; ++tap) {
    int64_t input_offset = 0, weight_offset = 0;
    bool inside = true;
    for (int64_t axis = 0, remaining = tap; axis < 3; remaining /= phase[axis++].taps) {
      const ConvAxis& conv_axis = phase[axis];
      const int64_t input_index = conv_axis.input(position[axis], remaining % conv_axis.taps);
      inside &= conv_axis.contains(input_index);
      input_offset += input_index * input.spatial[axis];
      weight_offset += remaining % conv_axis.taps * conv_axis.weight_step * weight.spatial[axis];
    }
    for (int64_t c = first; inside && c < first + g.group_inputs; ++c) {
      total += image[input_offset + c * input.channel] * weights[weight_offset + c * weight.outer];
      if (std::isnan(total)) return static_cast<T>(total);
    }
  }
  return static_cast<T>(total);
}

// A transposed convolution has no padding, but its phases multiply zeros beyond the edges of the
// input. With an infinite or NaN weight, that gives spurious NaNs. This recomputes every NaN output
// without those zeros.
template <class T>
void recompute_nans(const ConvolutionGeometry& g, const GemmOperands<T>& operands,
                    const ClampActivation<T>& clamp, const InPlaceActivation& activation) {
  const ConvStrides output(g.output);
  for (const ConvPhase& phase : g.phases) {
    const int64_t pixels = g.images * phase[0].outputs * phase[1].outputs * phase[2].outputs;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      std::array<int64_t, 3> position;
      T* out = operands.out + first_output(phase, output);
      int64_t image = pixel;
      for (int axis = 2; axis >= 0; image /= phase[axis--].outputs) {
        position[axis] = image % phase[axis].outputs;
        out += position[axis] * phase[axis].output_step * output.spatial[axis];
      }
      out += image * output.outer;
      const T* input = operands.left + image * g.input.strides[0];
      for (int64_t c = 0; c < g.output_channels(); ++c) {
        if (!std::isnan(out[c])) continue;
        out[c] = sum_without_padding(g, phase, input, operands.right, position, c);
        if (operands.bias) out[c] += operands.bias[c];
        if (operands.residual) out[c] += operands.residual[out + c - operands.out];
        out[c] = clamp(out[c]);
        activation(out + c, 1, 1, 0);
      }
    }
  }
}

// Prepares an algorithm. If the convolution is transposed, its weight must be dense, and the kernel
// recomputes NaNs when a weight is not finite.
template <Kernel (*convolve)(const Signature&)>
Kernel with_nan_repair(const Signature& s) {
  Kernel kernel = convolve(s);
  if (!s.op.ends_with("conv_transpose")) return kernel;
  visit_floating(s.outputs[0].dtype, [&]<class T>() {
    kernel.run = [g = ConvolutionGeometry(s), count = s.inputs[1].numel(),
                  clamp = ClampActivation<T>(s), activation = InPlaceActivation(s),
                  run = std::move(kernel.run)](const KernelArgs& a) {
      run(a);
      if (all_finite(a.input<T>(1), count)) return;
      recompute_nans(g, GemmOperands<T>::from_arguments(a), clamp, activation);
    };
  });
  return kernel;
}

Layout channels_last(const Layout& layout) {
  return Layout::channels_last(layout.dtype, layout.shape);
}

// Adds the rest of the epilogue to an algorithm that only clamps.
template <Kernel (*convolve)(const Signature&)>
Kernel then_activate(const Signature& s) {
  return with_activation_pass(s, convolve(s));
}

// Lets the output be a slice of the channels of a channels-last tensor, as in a concatenation. A
// residual needs the same strides, so it rules that out.
void allow_sliced_output(const Signature& s, Signature& required) {
  if (s.inputs.size() > 3 || s.outputs[0].dtype != required.outputs[0].dtype) return;
  required.outputs[0] = with_dense_pixels(s.outputs[0]);
}

// The layout of a weight in the order (filter, taps, input channel).
Layout inputs_innermost(const Layout& weight, bool transposed) {
  Dims order(weight.rank());
  std::iota(order.begin(), order.end(), 1);
  order.front() = transposed ? 1 : 0;
  order.back() = transposed ? 0 : 1;
  return Layout::dense(weight.dtype, weight.shape, order);
}

Kernel prepare_convolution(const Signature& s) {
  const ConvolutionGeometry g(s);
  Signature required = with_gemm_layouts(s, channels_last(s.outputs[0]));
  Layout& weight = g.weight_gradient ? required.outputs[0] : required.inputs[1];
  const Layout row_major_weight = Layout::row_major(weight.dtype, weight.shape);

  if (can_use_few_channels(g)) {
    weight = row_major_weight;
    return with_staging(s, required, then_activate<convolve_few_channels>);
  }
  if (g.transposed && !weight.is_dense()) weight = row_major_weight;
  const ConvolutionGeometry staged(required);
  if (has_few_filters(staged) && !s.in_place) {
    required.inputs[0] = with_dense_pixels(required.inputs[0]);
    weight = inputs_innermost(weight, g.transposed);
    return with_staging(s, required, with_nan_repair<convolve_few_filters>);
  }
  if (runs_on_panels(required, staged)) {
    allow_sliced_output(s, required);
    if (const auto winograd = choose_winograd(required, staged)) {
      required.inputs[0] = with_dense_pixels(required.inputs[0]);
      return with_staging(s, required, [&](const Signature& dense) {
        return convolve_by_winograd(dense, winograd->form, with_nan_repair<convolve_by_panels>);
      });
    }
    required.inputs[0] = dense_input_layout(required.inputs[0]);
    return with_staging(s, required, with_nan_repair<convolve_by_panels>);
  }
  if (has_narrow_groups(required)) return with_staging(s, required, convolve_by_bands);
  const bool depthwise = g.group_inputs == 1 && g.group_outputs == 1;
  if (depthwise) {
    required.inputs[0] = channels_last(required.inputs[0]);
    weight = taps_first(weight);
  } else if (g.weight_gradient) {
    weight = g.taps == 1 ? row_major_weight : taps_first(weight);
  }
  if (g.weight_gradient && depthwise) required.inputs[1] = channels_last(required.inputs[1]);
  return with_staging(s, required,
                      depthwise ? with_nan_repair<convolve_depthwise>
                                : with_nan_repair<then_activate<convolve_by_gemm>>);
}

void add_kernels(Registry& registry) {
  for (const char* op :
       {"conv", "fused_conv", "conv_transpose", "fused_conv_transpose", "conv_weight_gradient"}) {
    registry.add(
        op, [](const Signature& s) { return prepare_convolution(to_forward_convolution(s)); },
        check_convolution);
  }
  for (auto* ops : {&registry.slice_writers, &registry.slice_readers}) {
    ops->insert({"conv", "fused_conv", "conv_transpose", "fused_conv_transpose"});
  }
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace

// All three ops relate the same three tensors: the image, weight and result of the forward op.
void check_convolution(const Signature& s) {
  const bool is_transposed = s.op.ends_with("conv_transpose");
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
    const int64_t taps = weight.shape[axis + 2];
    const int64_t count = result.shape[axis + 2];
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
