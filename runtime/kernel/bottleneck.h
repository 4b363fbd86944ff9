// Splits the op `bottleneck` into its layers: a grouped convolution, with an ungrouped one before
// it, a pointwise one after it, or both.
#pragma once

#include <vector>

#include "kernel/signature.h"

namespace tenon {

// The number of layers, and the index of the grouped one.
size_t count_layers(const Signature& bottleneck);
size_t grouped_layer(const Signature& bottleneck);

// Returns the layers as signatures of `fused_conv`. The inputs' ranks and the attributes must have
// been validated.
std::vector<Signature> bottleneck_layers(const Signature& bottleneck);

}  // namespace tenon
