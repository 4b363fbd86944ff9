#pragma once

#include <array>
#include <vector>

#include "kernel/signature.h"

namespace tenon {

// How a filter slides along one axis. Output i is the sum over the taps t of weight t times input
// `start + i * stride + t * dilation`, which is zero outside [0, inputs).
struct Slide {
  int64_t inputs = 1, outputs = 1, taps = 1, start = 0, stride = 1, dilation = 1;
  // Where weight t and output i lie along this axis of their tensors.
  int64_t first_weight = 0, weight_step = 1, first_output = 0, output_step = 1;

  int64_t input(int64_t output, int64_t tap) const {
    return start + output * stride + tap * dilation;
  }
  bool contains(int64_t input) const { return input >= 0 && input < inputs; }
};

// Depth, height and width.
using Sweep = std::array<Slide, 3>;

// The strides of an activation or a weight, as if it had three spatial axes.
struct Strides {
  explicit Strides(const Layout& layout);

  int64_t outer, channel;
  std::array<int64_t, 3> space{};
};

// A convolution, its transpose or its weight gradient, as sweeps over the op's first input.
struct ConvolutionGeometry {
  explicit ConvolutionGeometry(const Signature& signature);

  int64_t input_channels() const { return groups * group_inputs; }
  int64_t output_channels() const { return groups * group_outputs; }

  bool transposed, weight_gradient;
  // A weight gradient reads the second of these and writes the third.
  Layout input, output, weight;
  int64_t images, groups, group_inputs, group_outputs, taps;
  // A transposed convolution has one for each remainder of an output's position by the stride,
  // since those outputs meet the same taps. Some may have no tap. The other ops have one sweep.
  std::vector<Sweep> sweeps;
};

// The offsets of a sweep's first weight and first output.
int64_t first_weight(const Sweep& sweep, const Strides& weight);
int64_t first_output(const Sweep& sweep, const Strides& output);

// `weight` laid out tap by tap, with its first axis innermost.
Layout taps_first(const Layout& weight);

}  // namespace tenon
