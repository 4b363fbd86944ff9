// The weights of wide convolutions, which a model packs when it loads and then holds only once.
#pragma once

#include "backends/native/vector/convolution_panels.h"

namespace tenon::TENON_ISA {

// Returns input 1 of a convolution that `has_packed_weight`, whose layout is `weight`. It is in the
// form that `DenseConv` reads: (panel, height, width, input channel, filter).
PackedWeight model_panels(const KernelArgs& arguments, const Layout& weight);

}  // namespace tenon::TENON_ISA
