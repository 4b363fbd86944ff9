// Runs a float32 convolution with one group on the micro-kernel of convolution_panels.h: its
// phases, the padding of its input, and the division of its work among threads.
#pragma once

#include "backends/native/padded_input.h"
#include "backends/native/vector/convolution_panels.h"
#include "kernel/activation.h"

namespace tenon::TENON_ISA {

// The minimum number of multiplications that is worth a thread.
constexpr int64_t kMinCostPerThread = 1 << 16;
// If each thread would get fewer pixels than this, the threads divide the channels instead, so that
// each reads only a part of the weights.
constexpr int64_t kMinPixelsPerThread = 300;

inline const float* as_floats(const PackedWeight& weight) {
  return reinterpret_cast<const float*>(weight.data);
}

// Runs `compute`, with denormals flushed to zero if any of the weights has one.
void run_on_weights(std::span<const PackedWeight> weights, FunctionRef<> compute);

// The weights that one phase uses, as (filters, inputs, height, width).
Layout phase_weight(const ConvolutionGeometry& g, const ConvPhase& phase);

// The layout in which a dense convolution reads `x`: any layout if it has few channels, and
// otherwise one whose channels are contiguous.
Layout dense_input_layout(const Layout& x);

// The positions of the patches that a convolution reads and of the results that it writes, for the
// pixels [first, first + count).
struct PixelMap {
  PixelGrid patches, results;
  int64_t first, count;
};

// Applies all the panels of a dense convolution to some pixels, in parallel. The tables of the
// workers are `table_step` apart, and each has room for twice `layer.max_pixels()` offsets.
void run_dense_conv(const DenseConv& layer, const ConvOperands& data, const PixelMap& map,
                    const InPlaceActivation& activation, int threads, int64_t* tables,
                    int64_t table_step);

// One phase of a dense convolution whose padded input has the strides `x`.
struct PhaseConv {
  PhaseConv(const Signature& s, const ConvolutionGeometry& g, const ConvPhase& phase,
            const ConvStrides& x, Scratch& scratch);

  DenseConv layer;
  PixelMap map;
  int64_t input_offset, weight_offset, output_offset;
};

// A dense convolution of the op's first input, together with the padding of that input.
struct InputConv {
  InputConv(const Signature& s, Scratch& scratch) : InputConv(s, ConvolutionGeometry(s), scratch) {}
  InputConv(const Signature& s, const ConvolutionGeometry& g, Scratch& scratch);

  const float* input(const KernelArgs& a) const { return static_cast<const float*>(padded(a)); }

  PaddedInput padded;
  // Only a transposed convolution has more than one.
  std::vector<PhaseConv> phases;
};

}  // namespace tenon::TENON_ISA
