// The ways to convolve. Each takes float or double operands, a dense bias, and a channels-last
// output and residual. A weight gradient may be written in the layout named here.
#pragma once

#include "backends/native/convolution_geometry.h"
#include "backends/native/vector/epilogue.h"

namespace tenon::TENON_ISA {

// Bounds the elements of a padded image, so that no offset into one overflows.
constexpr double kMaxPaddedElements = 0x1p48;

// The shape check of a convolution, a transposed convolution or a weight gradient.
void check_convolution(const Signature& s);

// Any convolution, as a matrix product over patches that are read in place. A weight gradient is
// `taps_first`, or row-major if it has one tap.
Kernel convolve_by_gemm(const Signature& s);

// One channel to a group, vectorised over the channels. Activations are channels-last, and the
// weight or its gradient is `taps_first`.
Kernel convolve_depthwise(const Signature& s);

// A few channels in all, vectorised along the width. It has no transposed form. The weight or its
// gradient is row-major.
bool suits_few_channels(const ConvolutionGeometry& geometry);
Kernel convolve_few_channels(const Signature& s);

// The forward convolution of float32 images, on packed weights: that of one group, and one that
// `has_narrow_groups`.
bool suits_panels(const Signature& s);
Kernel convolve_by_panels(const Signature& s);
Kernel convolve_by_bands(const Signature& s);

}  // namespace tenon::TENON_ISA
