// Classifies convolutions for the backends, and splits the op `bottleneck` into its three layers: a
// convolution with one group, a grouped convolution, and a pointwise convolution.
#pragma once

#include <array>

#include "kernel/signature.h"

namespace tenon {

// Whether this is a forward 2-D convolution in float32 that does not run in place.
bool is_float32_conv2d(const Signature& convolution);

// Whether `is_float32_conv2d` holds, the kernel is 3 x 3 with no dilation and a stride of 1 or 2,
// and each group has as many output as input channels: a power of two, up to 64.
bool has_narrow_groups(const Signature& convolution);

// Rewrites a transposed 1 x 1 convolution of stride 1 as a forward convolution, by swapping the
// weight's channel axes. Any other signature is returned unchanged.
Signature to_forward_convolution(Signature convolution);

// Returns the three layers as signatures of `fused_conv`. The inputs' ranks and the attributes must
// have been validated.
std::array<Signature, 3> bottleneck_layers(const Signature& bottleneck);

}  // namespace tenon
