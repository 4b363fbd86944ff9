// The native convolution algorithms. Each takes float or double operands, a contiguous bias, and a
// channels-last output and residual. The comments name any further layouts that an algorithm needs.
#pragma once

#include "backends/native/vector/epilogue.h"
#include "kernel/convolution_geometry.h"

namespace tenon::TENON_ISA {

// The maximum number of elements in a padded image, so that no offset overflows.
constexpr double kMaxPaddedElements = 0x1p48;

// The shape check of a convolution, a transposed convolution or a weight gradient.
void check_convolution(const Signature& s);

// Any convolution, as an implicit GEMM that reads the patches in place. A weight gradient must be
// `taps_first`, or row-major if it has one tap.
Kernel convolve_by_gemm(const Signature& s);

// A convolution with one channel per group, vectorised over the channels. The activations must be
// channels-last, and the weight or its gradient `taps_first`.
Kernel convolve_depthwise(const Signature& s);

// A convolution with at most four channels, vectorised along the width. It has no transposed form.
// The weight or its gradient must be row-major.
bool can_use_few_channels(const ConvolutionGeometry& geometry);
Kernel convolve_few_channels(const Signature& s);

// A signature for which `has_few_filters` holds. The input's channels must be contiguous, and the
// weight must be dense with its input channels innermost.
Kernel convolve_few_filters(const Signature& s);

// Signatures for which `runs_on_panels` holds. The channels of the output must be contiguous, and
// so must those of the input, except that "panels" reads any layout. `form` is an index into
// `kWinogradForms`, and `prepare_direct` makes the kernel that runs if a result is not finite.
Kernel convolve_by_panels(const Signature& s);
Kernel convolve_by_winograd(const Signature& s, size_t form,
                            Kernel (*prepare_direct)(const Signature&));

// A signature for which `has_narrow_groups` holds.
Kernel convolve_by_bands(const Signature& s);

}  // namespace tenon::TENON_ISA
