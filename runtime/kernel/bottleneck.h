// The op "bottleneck": a convolution of one group, a grouped one, and a pointwise one.
#pragma once

#include <array>

#include "kernel/signature.h"

namespace tenon {

// Whether this is a forward convolution of float32 images, into memory of its own.
bool is_planar_float(const Signature& convolution);

// Whether it is also 3 x 3, undilated and of stride 1 or 2, and each of its groups has as many
// outputs as inputs: a power of two, up to 64.
bool has_narrow_groups(const Signature& convolution);

// A transposed 1 x 1 convolution of stride 1 is a forward one, with its weight's channel axes
// exchanged. Any other signature stays as it is.
Signature as_forward(Signature convolution);

// The three as fused convolutions. The operands' ranks and the attributes must have been checked.
std::array<Signature, 3> bottleneck_layers(const Signature& bottleneck);

}  // namespace tenon
