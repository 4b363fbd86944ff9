// A float32 convolution, forward or transposed, with one group and too few filters to fill a
// vector, as in the last layer of a segmentation network or a vocoder.
//
// Layout: the input is channels-last and padded in memory, and the weight is (filter, tap,
// channel). The SIMD lanes are input channels, so each output is a sum across the lanes.
//
// Blocking: a task is a segment of one output row in each phase. It is computed in tiles of
// `kTilePixels` pixels, which share the weights that they load.
#include "backends/native/padded_input.h"
#include "backends/native/vector/convolution.h"
#include "kernel/activation.h"

namespace tenon::TENON_ISA {
namespace {

using Floats = Vector<float>;

constexpr int kTilePixels = 8;
constexpr int64_t kSegmentPixels = 16 * kTilePixels;

class PhaseRows {
 public:
  PhaseRows(const Signature& s, const ConvolutionGeometry& g, const ConvPhase& phase,
            const ConvStrides& input)
      : phase_(phase),
        input_(input),
        output_(g.output),
        channels_(g.group_inputs),
        filters_(g.group_outputs),
        filter_step_(g.weight.strides[g.transposed]),
        segments_per_row_(ceil_div(phase[2].outputs, kSegmentPixels)),
        segments_(g.images * phase[0].outputs * phase[1].outputs * segments_per_row_),
        clamp_(s),
        activation_(s) {
    const ConvStrides weight(g.weight);
    for (int64_t tap = 0; tap < phase[0].taps * phase[1].taps * phase[2].taps; ++tap) {
      Tap& offsets = taps_.emplace_back(Tap{0, first_weight(phase, weight)});
      for (int64_t axis = 2, rest = tap; axis >= 0; rest /= phase[axis--].taps) {
        offsets.input += phase[axis].input(0, rest % phase[axis].taps) * input.spatial[axis];
        offsets.weight += rest % phase[axis].taps * phase[axis].weight_step * weight.spatial[axis];
      }
    }
  }

  int64_t segments() const { return segments_; }

  void operator()(const GemmOperands<float>& operands, int64_t segment) const {
    const auto& [depth, height, width] = phase_;
    const int64_t row = segment / segments_per_row_;
    const int64_t plane = row / height.outputs;
    const std::array position{plane % depth.outputs, row % height.outputs,
                              segment % segments_per_row_ * kSegmentPixels};
    const float* input = operands.left + plane / depth.outputs * input_.outer;
    int64_t first = first_output(phase_, output_) + plane / depth.outputs * output_.outer;
    for (int axis = 0; axis < 3; ++axis) {
      input += position[axis] * phase_[axis].stride * input_.spatial[axis];
      first += position[axis] * phase_[axis].output_step * output_.spatial[axis];
    }
    const int64_t pixels = std::min(kSegmentPixels, width.outputs - position[2]);
    const int64_t input_step = width.stride * input_.spatial[2];
    const int64_t output_step = width.output_step * output_.spatial[2];
    for (int64_t filter = 0; filter < filters_; ++filter) {
      const float* weights = operands.right + filter * filter_step_;
      const float bias = operands.bias ? operands.bias[filter] : 0;
      float sums[kSegmentPixels];
      int64_t x = 0;
      for (; x + kTilePixels <= pixels; x += kTilePixels) {
        multiply<kTilePixels>(input + x * input_step, input_step, weights, sums + x);
      }
      for (; x < pixels; ++x) multiply<1>(input + x * input_step, input_step, weights, sums + x);
      for (x = 0; operands.residual && x < pixels; ++x) {
        sums[x] += operands.residual[first + x * output_step + filter];
      }
      for (x = 0; x < pixels; ++x) sums[x] = clamp_(sums[x] + bias);
      activation_(sums, 1, pixels, 0);
      for (x = 0; x < pixels; ++x) operands.out[first + x * output_step + filter] = sums[x];
    }
  }

 private:
  // The offsets of a tap in the input and in the weight.
  struct Tap {
    int64_t input, weight;
  };

  template <int kPixels>
  void multiply(const float* input, int64_t step, const float* weights, float* results) const {
    Floats sums[kPixels]{};
    for (const Tap& tap : taps_) {
      const auto add = [&](int64_t c, int64_t count) __attribute__((always_inline)) {
        const Floats weight = load_up_to(weights + tap.weight + c, count);
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) {
          sums[i] += weight * load_up_to(input + tap.input + i * step + c, count);
        }
      };
      int64_t c = 0;
      for (; c + kLanes<float> <= channels_; c += kLanes<float>) add(c, kLanes<float>);
      if (c < channels_) add(c, channels_ - c);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) results[i] = sum_lanes_pairwise(sums[i]);
  }

  ConvPhase phase_;
  ConvStrides input_, output_;
  int64_t channels_, filters_, filter_step_, segments_per_row_, segments_;
  ClampActivation<float> clamp_;
  InPlaceActivation activation_;
  std::vector<Tap> taps_;
};

}  // namespace

Kernel convolve_few_filters(const Signature& s) {
  const ConvolutionGeometry g(s);
  Kernel kernel{.note = "few filters"};
  const PaddedInput padded(g, kernel.scratch, s.threads);
  std::vector<PhaseRows> phases;
  for (const ConvPhase& phase : g.phases) phases.emplace_back(s, g, phase, padded.strides());
  // The first phase has the most outputs.
  const int64_t segments = phases[0].segments();
  const int64_t grain = ceil_div(4 * kGrainSize, kSegmentPixels * g.weight.numel());
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    auto operands = GemmOperands<float>::from_arguments(a);
    operands.left = static_cast<const float*>(padded(a));
    parallel_for(threads, segments, grain, [&](int64_t segment, int64_t end, int) {
      // The phases advance together, because they read the same inputs.
      for (; segment < end; ++segment) {
        for (const PhaseRows& phase : phases) {
          if (segment < phase.segments()) phase(operands, segment);
        }
      }
    });
  };
  return kernel;
}

}  // namespace tenon::TENON_ISA
