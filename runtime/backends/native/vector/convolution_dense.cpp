#include "backends/native/vector/convolution_dense.h"

#include "backends/native/vector/convolution.h"
#include "backends/native/vector/convolution_packing.h"
#include "base/caches.h"
#include "kernel/float_mode.h"

namespace tenon::TENON_ISA {
namespace {

// A block is not divided among threads below this many pixels.
constexpr int64_t kMinBlockPixels = 20;

// Applies an activation to `filters` results of each pixel, one evenly spaced run at a time.
void activate_pixels(const InPlaceActivation& activation, float* output,
                     const PixelOffsets& offsets, int64_t step, int64_t filters) {
  const int64_t* targets = offsets.targets;
  for (int64_t begin = 0, end = 1; begin < offsets.count; begin = end++) {
    while (end < offsets.count && targets[end] == targets[end - 1] + step) ++end;
    activation(output + targets[begin], end - begin, filters, step);
  }
}

// The number of parts into which the pixels of each phase are cut. The phases of a transposed
// convolution read the same inputs and write adjacent outputs, so they take turns on small parts,
// unless the cache cannot hold the weights of all of them.
int64_t count_parts(const InputConv& conv, const Signature& s) {
  const PhaseConv& phase = conv.phases[0];
  const int64_t parts = phase.map.count / phase.layer.max_pixels();
  const bool takes_turns = conv.phases.size() > 1 && s.inputs[1].bytes() <= l2_cache_bytes() / 2;
  return takes_turns && parts >= s.threads ? round_up(parts + 1, s.threads) : 1;
}

}  // namespace

void run_on_weights(std::span<const PackedWeight> weights, FunctionRef<> compute) {
  if (std::ranges::any_of(weights, [](const PackedWeight& w) { return w.traits.denormal; })) {
    run_flushing_denormals(compute);
  } else {
    compute();
  }
}

Layout phase_weight(const ConvolutionGeometry& g, const ConvPhase& phase) {
  const auto& [depth, height, width] = phase;
  const ConvStrides weight(g.weight);
  return {
      DType::f32,
      {g.group_outputs, g.group_inputs, height.taps, width.taps},
      {g.transposed ? weight.channel : weight.outer, g.transposed ? weight.outer : weight.channel,
       height.weight_step * weight.spatial[1], width.weight_step * weight.spatial[2]}};
}

Layout dense_input_layout(const Layout& x) { return x.shape[1] <= 4 ? x : with_dense_pixels(x); }

void run_dense_conv(const DenseConv& layer, const ConvOperands& data, const PixelMap& map,
                    const InPlaceActivation& activation, int threads, int64_t* tables,
                    int64_t table_step) {
  const int64_t pixels = map.count;
  const int64_t panels = layer.panels.count;
  int64_t blocks = ceil_div(pixels, layer.max_pixels());
  if (pixels >= kMinPixelsPerThread * threads || (panels % threads && panels < 8 * threads)) {
    blocks = std::min(round_up(blocks, threads), std::max(blocks, pixels / kMinBlockPixels));
  }
  // A task is one panel for one block of pixels. Tasks are ordered by (range of panels, block,
  // panel). If the blocks do not divide among the threads, each thread gets its own range.
  const bool splits_by_panel = blocks % threads != 0 && panels % threads == 0;
  const int64_t group_size = splits_by_panel ? panels / threads : panels;
  const int64_t grain = ceil_div(kMinCostPerThread * blocks, pixels * layer.panels.size);
  parallel_for(threads, blocks * panels, grain, [&](int64_t task, int64_t end, int worker) {
    int64_t* const table = tables + worker * table_step;
    while (task < end) {
      const int64_t block = task / group_size % blocks;
      const int64_t start = pixels * block / blocks;
      const int64_t group = task / group_size / blocks;
      const int64_t first = group * group_size + task % group_size;
      const int64_t count = std::min(group_size - task % group_size, end - task);
      const PixelOffsets offsets{table, table + layer.max_pixels(),
                                 pixels * (block + 1) / blocks - start};
      map.patches.fill(map.first + start, offsets.count, offsets.sources);
      map.results.fill(map.first + start, offsets.count, offsets.targets);
      for (int64_t i = 0; i < offsets.count; ++i) offsets.targets[i] += first * kPanelFilters;
      layer(data, offsets, {first, first + count}, first);
      if (activation) {
        const int64_t filters =
            std::min(count * kPanelFilters, layer.filters() - first * kPanelFilters);
        activate_pixels(activation, data.output, offsets, map.results.pixel_step, filters);
      }
      task += count;
    }
  });
}

PhaseConv::PhaseConv(const Signature& s, const ConvolutionGeometry& g, const ConvPhase& phase,
                     const ConvStrides& x, Scratch& scratch)
    : layer(phase_weight(g, phase), x, {phase[1].dilation, phase[2].dilation},
            ClampActivation<float>(s), scratch, s.threads) {
  const auto& [depth, height, width] = phase;
  const ConvStrides y(g.output);
  map = {.patches = {height.outputs, width.outputs, x.outer, height.stride * x.spatial[1],
                     width.stride * x.spatial[2]},
         .results = {height.outputs, width.outputs, y.outer, height.output_step * y.spatial[1],
                     width.output_step * y.spatial[2]},
         .first = 0,
         .count = g.images * height.outputs * width.outputs};
  input_offset = height.start * x.spatial[1] + width.start * x.spatial[2];
  weight_offset = first_weight(phase, ConvStrides(g.weight));
  output_offset = first_output(phase, y);
}

InputConv::InputConv(const Signature& s, const ConvolutionGeometry& g, Scratch& scratch)
    : padded(g, scratch, s.threads) {
  for (const ConvPhase& phase : g.phases) {
    phases.emplace_back(s, g, phase, padded.strides(), scratch);
  }
}

Kernel convolve_by_panels(const Signature& s) {
  Kernel kernel{.note = "panels"};
  const InputConv conv(s, kernel.scratch);
  int64_t max_pixels = 0;
  for (const PhaseConv& phase : conv.phases) {
    max_pixels = std::max(max_pixels, phase.layer.max_pixels());
  }
  const auto tables = kernel.scratch.reserve<int64_t>(2 * max_pixels, s.threads);
  const InPlaceActivation activation(s);
  kernel.run = [=, parts = count_parts(conv, s), threads = s.threads, weight = s.inputs[1],
                is_packed = s.has_packed_weight](const KernelArgs& a) {
    const auto operands = GemmOperands<float>::from_arguments(a);
    const float* input = conv.input(a);
    std::vector<PackedWeight> weights;
    for (const PhaseConv& phase : conv.phases) {
      weights.push_back(is_packed ? model_panels(a, weight)
                                  : phase.layer.panels(a, 1, phase.weight_offset));
    }
    const auto run_parts = [&](int64_t part, int64_t end, int worker) {
      for (; part < end; ++part) {
        for (size_t i = 0; i < weights.size(); ++i) {
          const PhaseConv& phase = conv.phases[i];
          const float* residual =
              operands.residual ? operands.residual + phase.output_offset : nullptr;
          const ConvOperands data{input + phase.input_offset, as_floats(weights[i]), operands.bias,
                                  residual, operands.out + phase.output_offset};
          PixelMap map = phase.map;
          map.first = phase.map.count * part / parts;
          map.count = phase.map.count * (part + 1) / parts - map.first;
          if (map.count == 0) continue;
          run_dense_conv(phase.layer, data, map, activation, parts > 1 ? 1 : threads,
                         tables(a, worker), tables.stride / sizeof(int64_t));
        }
      }
    };
    run_on_weights(weights, [&] { parallel_for(threads, parts, 1, run_parts); });
  };
  return kernel;
}

}  // namespace tenon::TENON_ISA
