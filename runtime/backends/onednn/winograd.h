// Float32 3x3 convolutions of stride 1 by Winograd's method F(m x m, 3x3), for m = 2 or 4 (Lavin
// and Gray, 2016).
//
// Algorithm. The output is cut into tiles of m x m pixels, each of which reads (m + 2) x (m + 2)
// input pixels. Linear transforms map an input tile and a 3x3 filter to (m + 2)^2 "points". At each
// point, the convolution is a plain sum over input channels, so it is one GEMM of (tiles x inputs)
// by (inputs x outputs). A third transform maps the sums back to pixels. This takes 2.25 times
// fewer multiplications than the direct method for m = 2, and 4 times fewer for m = 4. The weight
// gradient uses the adjoint transforms, with m = 2.
//
// Layout. Images are channels-last, so every transform is vectorised over channels. The forward
// pass stores its transformed data as [tile][point][channel]. oneDNN sees that as a row of pixels,
// and runs all the GEMMs as one 1x1 convolution with a group for each point. The transformed
// weights are cached in that primitive's format. The weight gradient stores [point][tile][channel],
// and calls SGEMM for each point.
//
// Blocking. In the forward pass, each thread takes a block of tiles through the input transform,
// the GEMMs and the output transform while the block is in its cache. If there are too few tiles
// for that, all tiles form one block and the threads share each step. The weight gradient
// accumulates over blocks of at most 256 tiles.
#pragma once

#include <optional>

#include "backends/onednn/offer.h"

namespace tenon::onednn {

// Prepares a convolution, a transposed convolution or a weight gradient on channels-last images.
// Returns an empty kernel if the method does not apply, or if the direct convolution is faster.
Kernel prepare_winograd(const Signature& signature);

// The estimated time of that kernel in multiply-adds, if there is one.
std::optional<double> estimate_winograd_cost(const Signature& signature);

}  // namespace tenon::onednn
