#include "backends/native/convolution_geometry.h"

#include <algorithm>
#include <numeric>

namespace tenon {
namespace {

// The slides, each of stride 1 with its taps reversed, that make up the adjoint of `forward`.
std::vector<Slide> adjoint(const Slide& forward) {
  const int64_t stride = forward.stride, common = std::gcd(stride, forward.dilation);
  std::vector<Slide> phases;
  for (int64_t phase = 0; phase < std::min(stride, forward.inputs); ++phase) {
    Slide slide{.inputs = forward.outputs,
                .outputs = ceil_div(forward.inputs - phase, stride),
                .taps = 0,
                .dilation = forward.dilation / common,
                .weight_step = -stride / common,
                .first_output = phase,
                .output_step = stride};
    for (int64_t tap = 0; tap < forward.taps; ++tap) {
      const int64_t distance = phase - forward.input(0, tap);
      if (distance % stride != 0) continue;
      ++slide.taps;
      slide.first_weight = tap;
      slide.start = distance / stride;
    }
    phases.push_back(slide);
  }
  return phases;
}

}  // namespace

Strides::Strides(const Layout& layout) : outer(layout.strides[0]), channel(layout.strides[1]) {
  std::copy_backward(layout.strides.begin() + 2, layout.strides.end(), space.end());
}

ConvolutionGeometry::ConvolutionGeometry(const Signature& s)
    : transposed(s.op == "conv_transpose"),
      weight_gradient(s.op == "conv_weight_gradient"),
      input(s.inputs[0]),
      output(weight_gradient ? s.inputs[1] : s.outputs[0]),
      weight(weight_gradient ? s.outputs[0] : s.inputs[1]),
      images(input.shape[0]),
      groups(s.integer("groups")),
      group_inputs(input.shape[1] / groups),
      group_outputs(output.shape[1] / groups),
      taps(weight.numel() / (weight.shape[0] * weight.shape[1])),
      sweeps(1) {
  for (int axis = 2; axis < input.rank(); ++axis) {
    const Slide forward{.inputs = (transposed ? output : input).shape[axis],
                        .outputs = (transposed ? input : output).shape[axis],
                        .taps = weight.shape[axis],
                        .start = -s.dims("padding")[axis - 2],
                        .stride = s.dims("stride")[axis - 2],
                        .dilation = s.dims("dilation")[axis - 2]};
    const std::vector<Slide> slides = transposed ? adjoint(forward) : std::vector{forward};
    for (Sweep sweep : std::exchange(sweeps, {})) {
      for (const Slide& slide : slides) {
        sweep[axis + 3 - input.rank()] = slide;
        sweeps.push_back(sweep);
      }
    }
  }
}

int64_t first_weight(const Sweep& sweep, const Strides& weight) {
  int64_t offset = 0;
  for (int axis = 0; axis < 3; ++axis) offset += sweep[axis].first_weight * weight.space[axis];
  return offset;
}

int64_t first_output(const Sweep& sweep, const Strides& output) {
  int64_t offset = 0;
  for (int axis = 0; axis < 3; ++axis) offset += sweep[axis].first_output * output.space[axis];
  return offset;
}

Layout taps_first(const Layout& weight) {
  Dims order(weight.rank() - 2);
  std::iota(order.begin(), order.end(), 2);
  order.insert(order.end(), {1, 0});
  return Layout::dense(weight.dtype, weight.shape, order);
}

}  // namespace tenon
