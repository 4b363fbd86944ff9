// 3 x 3 convolutions of stride 1 in fewer multiplications. Tiles of the image are transformed here,
// and oneDNN multiplies them by the transformed weights.
#pragma once

#include "backends/onednn/offer.h"

namespace tenon::onednn {

// For conv, fused_conv, conv_transpose and conv_weight_gradient, with channels-last activations.
// The result is empty where the direct convolution is faster, or the only one possible.
Kernel winograd_kernel(const Signature& signature);

}  // namespace tenon::onednn
