// Any convolution as an implicit GEMM: the patches are read in place from the padded input, through
// the loop nests of contraction.h, so there is no im2col buffer. gemm.cpp does the blocking.
//
// - Forward and transposed: the batch is the groups, the rows are the output pixels, the columns
//   are the filters, and the depth is the patch. Each phase of a transposed convolution is one
//   GEMM.
// - Weight gradient: the depth is the output pixels, and the rows and columns are the patch and the
//   filters.
#include "backends/native/padded_input.h"
#include "backends/native/vector/convolution.h"
#include "backends/native/vector/gemm.h"

namespace tenon::TENON_ISA {
namespace {

// The loops of one phase. Their strides are those of the input, the weight and the output, in that
// order.
struct PhaseLoops {
  PhaseLoops(const ConvolutionGeometry& g, const ConvPhase& phase, const ConvStrides& input) {
    const ConvStrides weight(g.weight), output(g.output);
    const int64_t input_channel_stride = g.transposed ? weight.outer : weight.channel;
    const int64_t output_channel_stride = g.transposed ? weight.channel : weight.outer;
    groups = {{g.groups,
               {g.group_inputs * input.channel, g.weight.shape[0] / g.groups * weight.outer,
                g.group_outputs * output.channel}}};
    filters = {{g.group_outputs, {0, output_channel_stride, output.channel}}};
    pixels = {{g.images, {input.outer, 0, output.outer}}};
    for (int axis = 0; axis < 3; ++axis) {
      const ConvAxis& conv_axis = phase[axis];
      const int64_t step = input.spatial[axis];
      pixels.push_back(
          {conv_axis.outputs,
           {conv_axis.stride * step, 0, conv_axis.output_step * output.spatial[axis]}});
      patch.push_back(
          {conv_axis.taps,
           {conv_axis.dilation * step, conv_axis.weight_step * weight.spatial[axis], 0}});
      first_input += conv_axis.start * step;
    }
    // A patch is traversed in the weight's memory order, which makes the weight fastest to pack.
    const bool has_channels_innermost =
        g.taps == 1 || std::abs(input_channel_stride) < std::abs(weight.spatial[2]);
    patch.insert(has_channels_innermost || g.weight_gradient ? patch.end() : patch.begin(),
                 {g.group_inputs, {input.channel, input_channel_stride, 0}});
  }

  std::vector<GemmLoop> groups, pixels, filters, patch;
  int64_t first_input = 0;
};

// Permutes the strides of `loops`. `operands` says which of the convolution's tensors is the GEMM's
// left, right and output.
LoopNest permute_operands(std::vector<GemmLoop> loops, const std::array<GemmOperand, 3>& operands) {
  for (GemmLoop& loop : loops) {
    loop.strides = {loop.strides[operands[0]], loop.strides[operands[1]],
                    loop.strides[operands[2]]};
  }
  return loops;
}

template <class T>
Kernel prepare_phases(const Signature& s, const ConvolutionGeometry& g) {
  struct PhaseGemm {
    Gemm<T> gemm;
    int64_t input, weight, output;
  };
  Kernel kernel;
  const PaddedInput padded(g, kernel.scratch, s.threads);
  std::vector<PhaseGemm> gemms;
  int64_t workspace_size = 0;
  for (const ConvPhase& phase : g.phases) {
    const PhaseLoops loops(g, phase, padded.strides());
    gemms.push_back({{{loops.groups, loops.pixels, loops.filters, loops.patch},
                      ClampActivation<T>(s),
                      s.threads},
                     loops.first_input,
                     first_weight(phase, ConvStrides(g.weight)),
                     first_output(phase, ConvStrides(g.output))});
    workspace_size = std::max(workspace_size, gemms.back().gemm.workspace());
  }
  const auto workspace = kernel.scratch.reserve<T>(workspace_size);
  kernel.run = [=](const KernelArgs& a) {
    const auto operands = GemmOperands<T>::from_arguments(a);
    const T* input = static_cast<const T*>(padded(a));
    for (const PhaseGemm& p : gemms) {
      p.gemm({input + p.input, operands.right + p.weight, operands.out + p.output, operands.bias,
              operands.residual ? operands.residual + p.output : nullptr},
             workspace(a));
    }
  };
  return kernel;
}

template <class T>
Kernel prepare_weight_gradient(const Signature& s, const ConvolutionGeometry& g) {
  Kernel kernel;
  const PaddedInput padded(g, kernel.scratch, s.threads);
  const PhaseLoops loops(g, g.phases[0], padded.strides());
  // The GEMM's columns must be the weight's innermost axis.
  const bool filters_are_rows = g.taps == 1;
  const auto operands =
      filters_are_rows ? std::array{kOut, kLeft, kRight} : std::array{kLeft, kOut, kRight};
  Contraction contraction{
      permute_operands(loops.groups, operands), permute_operands(loops.patch, operands),
      permute_operands(loops.filters, operands), permute_operands(loops.pixels, operands)};
  if (filters_are_rows) std::swap(contraction.rows, contraction.columns);
  const Gemm<T> gemm(contraction, {}, s.threads);
  const auto workspace = kernel.scratch.reserve<T>(gemm.workspace());
  kernel.run = [=, first_input = loops.first_input](const KernelArgs& a) {
    auto pointers = GemmOperands<T>::from_arguments(a);
    pointers.left = static_cast<const T*>(padded(a)) + first_input;
    if (filters_are_rows) std::swap(pointers.left, pointers.right);
    gemm(pointers, workspace(a));
  };
  return kernel;
}

}  // namespace

Kernel convolve_by_gemm(const Signature& s) {
  const ConvolutionGeometry g(s);
  return visit_floating(g.input.dtype, [&]<class T>() {
    return g.weight_gradient ? prepare_weight_gradient<T>(s, g) : prepare_phases<T>(s, g);
  });
}

}  // namespace tenon::TENON_ISA
