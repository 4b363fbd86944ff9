#include "backends/native/padded_input.h"
#include "backends/native/vector/convolution.h"
#include "backends/native/vector/gemm.h"

namespace tenon::TENON_ISA {
namespace {

// A sweep's loops, with strides through the input, the weight and the output, in that order.
struct SweepLoops {
  SweepLoops(const ConvolutionGeometry& g, const Sweep& sweep, const Strides& input) {
    const Strides weight(g.weight), output(g.output);
    const int64_t per_input = g.transposed ? weight.outer : weight.channel;
    const int64_t per_output = g.transposed ? weight.channel : weight.outer;
    groups = {{g.groups,
               {g.group_inputs * input.channel, g.weight.shape[0] / g.groups * weight.outer,
                g.group_outputs * output.channel}}};
    filters = {{g.group_outputs, {0, per_output, output.channel}}};
    pixels = {{g.images, {input.outer, 0, output.outer}}};
    for (int axis = 0; axis < 3; ++axis) {
      const Slide& slide = sweep[axis];
      const int64_t step = input.space[axis];
      pixels.push_back(
          {slide.outputs, {slide.stride * step, 0, slide.output_step * output.space[axis]}});
      patch.push_back(
          {slide.taps, {slide.dilation * step, slide.weight_step * weight.space[axis], 0}});
      first_input += slide.start * step;
    }
    // A patch is walked in the weight's order, which is the quickest to pack.
    const bool channels_inside = g.taps == 1 || std::abs(per_input) < std::abs(weight.space[2]);
    patch.insert(channels_inside || g.weight_gradient ? patch.end() : patch.begin(),
                 {g.group_inputs, {input.channel, per_input, 0}});
  }

  std::vector<Loop> groups, pixels, filters, patch;
  int64_t first_input = 0;
};

// The loops for a product whose left, right and output are the given three of the convolution's.
LoopNest recast(std::vector<Loop> loops, const std::array<Side, 3>& sides) {
  for (Loop& loop : loops) {
    loop.strides = {loop.strides[sides[0]], loop.strides[sides[1]], loop.strides[sides[2]]};
  }
  return loops;
}

template <class T>
Kernel prepare_sweeps(const Signature& s, const ConvolutionGeometry& g) {
  struct Product {
    Gemm<T> gemm;
    int64_t input, weight, output;
  };
  Kernel kernel;
  const PaddedInput padded(g, kernel.scratch, s.threads);
  std::vector<Product> products;
  int64_t space = 0;
  for (const Sweep& sweep : g.sweeps) {
    const SweepLoops loops(g, sweep, padded.strides());
    products.push_back(
        {{{loops.groups, loops.pixels, loops.filters, loops.patch}, Activation<T>(s), s.threads},
         loops.first_input,
         first_weight(sweep, Strides(g.weight)),
         first_output(sweep, Strides(g.output))});
    space = std::max(space, products.back().gemm.workspace());
  }
  const auto workspace = kernel.scratch.reserve<T>(space);
  kernel.run = [=](const Arguments& a) {
    const auto f = Factors<T>::of(a);
    const T* input = static_cast<const T*>(padded(a));
    for (const Product& p : products) {
      p.gemm({input + p.input, f.right + p.weight, f.out + p.output, f.bias, f.residual},
             workspace(a));
    }
  };
  return kernel;
}

template <class T>
Kernel prepare_weight_gradient(const Signature& s, const ConvolutionGeometry& g) {
  Kernel kernel;
  const PaddedInput padded(g, kernel.scratch, s.threads);
  const SweepLoops loops(g, g.sweeps[0], padded.strides());
  // The columns are whichever the weight has innermost.
  const bool filters_are_rows = g.taps == 1;
  const auto sides =
      filters_are_rows ? std::array{kOut, kLeft, kRight} : std::array{kLeft, kOut, kRight};
  Contraction contraction{recast(loops.groups, sides), recast(loops.patch, sides),
                          recast(loops.filters, sides), recast(loops.pixels, sides)};
  if (filters_are_rows) std::swap(contraction.rows, contraction.columns);
  const Gemm<T> gemm(contraction, {}, s.threads);
  const auto workspace = kernel.scratch.reserve<T>(gemm.workspace());
  kernel.run = [=, first_input = loops.first_input](const Arguments& a) {
    auto factors = Factors<T>::of(a);
    factors.left = static_cast<const T*>(padded(a)) + first_input;
    if (filters_are_rows) std::swap(factors.left, factors.right);
    gemm(factors, workspace(a));
  };
  return kernel;
}

}  // namespace

Kernel convolve_by_gemm(const Signature& s) {
  const ConvolutionGeometry g(s);
  return visit_floating(g.input.dtype, [&]<class T>() {
    return g.weight_gradient ? prepare_weight_gradient<T>(s, g) : prepare_sweeps<T>(s, g);
  });
}

}  // namespace tenon::TENON_ISA
