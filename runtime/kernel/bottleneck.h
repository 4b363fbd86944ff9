// Classifies convolutions for the backends, and splits the op `bottleneck` into its layers: a
// grouped convolution, with an ungrouped one before it, a pointwise one after it, or both.
#pragma once

#include <vector>

#include "kernel/signature.h"

namespace tenon {

// Whether this is a forward 2-D convolution in float32 that does not run in place.
bool is_float32_conv2d(const Signature& convolution);

// Whether this is a float32 2-d convolution with narrow groups, no dilation and a stride of 1 or 2.
// Each group has equally many input and output channels: a power of two, up to 64. The kernel is
// 3 x 3, or also 5 x 5 or 7 x 7 if the convolution is depthwise.
bool has_narrow_groups(const Signature& convolution);

// Rewrites a transposed 1 x 1 convolution of stride 1 as a forward convolution, by swapping the
// weight's channel axes. Any other signature is returned unchanged.
Signature to_forward_convolution(Signature convolution);

// The number of layers, and the index of the grouped one.
size_t count_layers(const Signature& bottleneck);
size_t grouped_layer(const Signature& bottleneck);

// Returns the layers as signatures of `fused_conv`. The inputs' ranks and the attributes must have
// been validated.
std::vector<Signature> bottleneck_layers(const Signature& bottleneck);

}  // namespace tenon
