// The index arithmetic that all native convolution kernels and their cost estimates share.
// Convolutions of rank 1 and 2 are treated as rank 3 with leading axes of size 1. A "tap" is one
// position of the filter's window.
#pragma once

#include <array>
#include <vector>

#include "kernel/signature.h"

namespace tenon {

// One spatial axis of a convolution. Output i is the sum over the taps t of weight t times the
// input at `start + i * stride + t * dilation`. Inputs outside [0, inputs) are zero.
struct ConvAxis {
  int64_t inputs = 1, outputs = 1, taps = 1, start = 0, stride = 1, dilation = 1;
  // Along this axis, tap t is at `first_weight + t * weight_step` in the weight tensor, and output
  // i is at `first_output + i * output_step` in the output tensor.
  int64_t first_weight = 0, weight_step = 1, first_output = 0, output_step = 1;

  int64_t input(int64_t output, int64_t tap) const {
    return start + output * stride + tap * dilation;
  }
  bool contains(int64_t input) const { return input >= 0 && input < inputs; }
};

// A forward convolution along depth, height and width that computes some or all of the outputs.
using ConvPhase = std::array<ConvAxis, 3>;

// The strides of an activation or a weight. `outer` and `channel` are those of axes 0 and 1.
struct ConvStrides {
  explicit ConvStrides(const Layout& layout);

  int64_t outer, channel;
  std::array<int64_t, 3> spatial{};
};

// A convolution, a transposed convolution or a weight gradient, expressed as forward convolutions
// over the op's first input.
struct ConvolutionGeometry {
  explicit ConvolutionGeometry(const Signature& signature);

  int64_t input_channels() const { return groups * group_inputs; }
  int64_t output_channels() const { return groups * group_outputs; }

  bool transposed, weight_gradient;
  // A weight gradient reads `input` and `output`, and writes `weight`.
  Layout input, output, weight;
  int64_t images, groups, group_inputs, group_outputs, taps;
  // A strided transposed convolution is split into phases, one for each remainder of the output
  // position modulo the stride, because the outputs of one phase all use the same taps. A phase may
  // have no taps. The other ops have a single phase.
  std::vector<ConvPhase> phases;
};

// The offsets of the first weight and of the first output that a phase uses.
int64_t first_weight(const ConvPhase& phase, const ConvStrides& weight);
int64_t first_output(const ConvPhase& phase, const ConvStrides& output);

// Returns `images` if each pixel's channels are contiguous, as in a slice of the channels of a
// channels-last tensor, and otherwise the channels-last layout.
Layout with_dense_pixels(const Layout& images);

// A dense layout of `weight` in the order (taps, axis 1, axis 0), with axis 0 innermost.
Layout taps_first(const Layout& weight);

// Whether this is a float32 2-d convolution with narrow groups, no dilation and a stride of 1 or 2.
// Each group has equally many input and output channels: a power of two, up to 64. The kernel is
// 3 x 3, or also 5 x 5 or 7 x 7 if the convolution is depthwise.
bool has_narrow_groups(const Signature& convolution);

// Rewrites a transposed 1 x 1 convolution of stride 1 as a forward convolution, by swapping the
// weight's channel axes. Any other signature is returned unchanged.
Signature to_forward_convolution(Signature convolution);

}  // namespace tenon
