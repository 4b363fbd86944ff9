#include "kernel/convolution_geometry.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tenon {
namespace {

// Splits the transpose of `forward` into phases. Each is a convolution with stride 1 whose taps are
// reversed.
std::vector<ConvAxis> transpose_into_phases(const ConvAxis& forward) {
  const int64_t stride = forward.stride;
  const int64_t gcd = std::gcd(stride, forward.dilation);
  std::vector<ConvAxis> phases;
  for (int64_t remainder = 0; remainder < std::min(stride, forward.inputs); ++remainder) {
    ConvAxis conv_axis{.inputs = forward.outputs,
                       .outputs = ceil_div(forward.inputs - remainder, stride),
                       .taps = 0,
                       .dilation = forward.dilation / gcd,
                       .weight_step = -stride / gcd,
                       .first_output = remainder,
                       .output_step = stride};
    for (int64_t tap = 0; tap < forward.taps; ++tap) {
      const int64_t distance = remainder - forward.input(0, tap);
      if (distance % stride != 0) continue;
      ++conv_axis.taps;
      conv_axis.first_weight = tap;
      conv_axis.start = distance / stride;
    }
    phases.push_back(conv_axis);
  }
  return phases;
}

}  // namespace

ConvStrides::ConvStrides(const Layout& layout)
    : outer(layout.strides[0]), channel(layout.strides[1]) {
  std::copy_backward(layout.strides.begin() + 2, layout.strides.end(), spatial.end());
}

ConvolutionGeometry::ConvolutionGeometry(const Signature& s)
    : transposed(s.op.ends_with("conv_transpose")),
      weight_gradient(s.op == "conv_weight_gradient"),
      input(s.inputs[0]),
      output(weight_gradient ? s.inputs[1] : s.outputs[0]),
      weight(weight_gradient ? s.outputs[0] : s.inputs[1]),
      images(input.shape[0]),
      groups(s.integer("groups")),
      group_inputs(input.shape[1] / groups),
      group_outputs(output.shape[1] / groups),
      taps(weight.numel() / (weight.shape[0] * weight.shape[1])),
      phases(1) {
  for (int axis = 2; axis < input.rank(); ++axis) {
    const ConvAxis forward{.inputs = (transposed ? output : input).shape[axis],
                           .outputs = (transposed ? input : output).shape[axis],
                           .taps = weight.shape[axis],
                           .start = -s.dims("padding")[axis - 2],
                           .stride = s.dims("stride")[axis - 2],
                           .dilation = s.dims("dilation")[axis - 2]};
    const std::vector<ConvAxis> axis_phases =
        transposed ? transpose_into_phases(forward) : std::vector{forward};
    for (ConvPhase phase : std::exchange(phases, {})) {
      for (const ConvAxis& conv_axis : axis_phases) {
        phase[axis + 3 - input.rank()] = conv_axis;
        phases.push_back(phase);
      }
    }
  }
}

int64_t first_weight(const ConvPhase& phase, const ConvStrides& weight) {
  int64_t offset = 0;
  for (int axis = 0; axis < 3; ++axis) offset += phase[axis].first_weight * weight.spatial[axis];
  return offset;
}

int64_t first_output(const ConvPhase& phase, const ConvStrides& output) {
  int64_t offset = 0;
  for (int axis = 0; axis < 3; ++axis) offset += phase[axis].first_output * output.spatial[axis];
  return offset;
}

Layout with_dense_pixels(const Layout& images) {
  const bool is_dense = images.shape[1] > 1 && images.strides[1] == 1;
  return is_dense ? images : Layout::channels_last(images.dtype, images.shape);
}

Layout taps_first(const Layout& weight) {
  Dims order(weight.rank() - 2);
  std::iota(order.begin(), order.end(), 2);
  order.insert(order.end(), {1, 0});
  return Layout::dense(weight.dtype, weight.shape, order);
}

bool has_narrow_groups(const Signature& s) {
  if (!s.op.ends_with("conv") || s.inputs[0].rank() != 4 || s.inputs[0].dtype != DType::f32 ||
      s.in_place) {
    return false;
  }
  const int64_t width = s.inputs[1].shape[1];
  const int64_t taps = s.inputs[1].shape[2];
  return (taps == 3 || (width == 1 && (taps == 5 || taps == 7))) &&
         s.inputs[1].shape == Dims{s.inputs[0].shape[1], width, taps, taps} && width <= 64 &&
         std::has_single_bit<uint64_t>(width) && s.dims("dilation") == Dims{1, 1} &&
         std::ranges::max(s.dims("stride")) <= 2;
}

Signature to_forward_convolution(Signature s) {
  Layout& weight = s.inputs[1];
  if (!s.op.ends_with("conv_transpose") || weight.numel() != weight.shape[0] * weight.shape[1] ||
      s.integer("groups") > 1 || product(s.dims("stride")) > 1 ||
      std::ranges::max(s.dims("padding")) > 0 ||
      s.inputs[0].numel() / weight.shape[0] != s.outputs[0].numel() / weight.shape[1]) {
    return s;
  }
  s.op = s.op == "conv_transpose" ? "conv" : "fused_conv";
  std::swap(weight.shape[0], weight.shape[1]);
  std::swap(weight.strides[0], weight.strides[1]);
  return s;
}

}  // namespace tenon
