#include "kernel/convolution_cost.h"

#include <algorithm>

#include "base/cpu.h"

namespace tenon {
namespace {

// Each phase of a transposed convolution has packed weights of its own.
constexpr size_t kMaxPackedPhases = 64;
// The micro-kernel computes at least this many pixels.
constexpr int64_t kMinTilePixels = 5;
// The costs of storing an output, and of storing part of a vector.
constexpr double kStoreCost = 2;
constexpr double kPartialStoreCost = 200;
// The cost of transforming one channel of one point, and of storing and loading it.
constexpr double kTransformCost = 8;
// The cost of making one transformed weight.
constexpr double kWeightTransformCost = 12;
// Winograd's method is less accurate, so it must cost at most this share of the direct method.
constexpr double kMaxWinogradCostRatio = 0.85;
// The transformed weights of one layer are at most this many floats.
constexpr double kMaxWinogradWeights = 1 << 26;

int64_t float_lanes() {
  const Isa isa = instruction_set();
  return isa == Isa::avx512 ? 16 : isa == Isa::avx2 ? 8 : 4;
}

// The cost of multiplying `rows` rows by a packed matrix.
double gemm_cost(int64_t rows, int64_t depth, int64_t filters) {
  const double weights = static_cast<double>(depth) * round_up(filters, float_lanes());
  return weights * (std::max(rows, kMinTilePixels) + kWeightFetchCost);
}

std::optional<double> winograd_cost(const Signature& s, const ConvolutionGeometry& g,
                                    const WinogradForm& form) {
  const int64_t inputs = round_up(g.group_inputs, float_lanes());
  const int64_t filters = round_up(g.group_outputs, float_lanes());
  double cost = 0;
  double weights = 0;
  for (const auto& [unused, height, width] : g.phases) {
    if (s.has_packed_weight && form.height.outputs > 1) return {};
    if (!form.height.applies_to(height) || !form.width.applies_to(width)) return {};
    const int64_t depth = form.height.segments(height) * form.width.segments(width) * inputs;
    const int64_t tiles = g.images * form.height.tiles(height) * form.width.tiles(width);
    cost += gemm_cost(tiles, depth, filters) + kTransformCost * tiles * (depth + filters);
    if (!keeps_winograd_weights(s, tiles)) cost += kWeightTransformCost * depth * filters;
    weights += static_cast<double>(depth) * filters;
  }
  if (weights * form.points() > kMaxWinogradWeights) return {};
  return cost * form.points();
}

}  // namespace

bool runs_on_panels(const Signature& s, const ConvolutionGeometry& g) {
  const auto has_taps = [](const ConvPhase& phase) { return phase[1].taps * phase[2].taps > 0; };
  return g.input.dtype == DType::f32 && g.input.rank() <= 4 && !g.weight_gradient && !s.in_place &&
         g.groups == 1 && (g.group_outputs >= float_lanes() || g.transposed) &&
         g.group_inputs * g.taps <= kMaxFloatReductionSize && g.phases.size() <= kMaxPackedPhases &&
         std::ranges::all_of(g.phases, has_taps);
}

double direct_cost(const ConvolutionGeometry& g) {
  const bool has_partial_vector = g.group_outputs % float_lanes() != 0;
  const double pixels = static_cast<double>(g.output.numel() / g.group_outputs);
  double cost = pixels * (kStoreCost * g.group_outputs + has_partial_vector * kPartialStoreCost);
  // The input is copied to pad it.
  if (g.taps > 1) cost += kCopyCost * g.input.numel();
  for (const auto& [unused, height, width] : g.phases) {
    cost += gemm_cost(g.images * height.outputs * width.outputs,
                      height.taps * width.taps * g.group_inputs, g.group_outputs);
  }
  return cost;
}

std::optional<WinogradChoice> choose_winograd(const Signature& s, const ConvolutionGeometry& g) {
  const bool is_training = s.attributes.contains("training") && s.flag("training");
  if (is_training || g.taps == 1 || !runs_on_panels(s, g) || has_few_filters(g)) return {};
  std::optional<WinogradChoice> best;
  const double max_cost = kMaxWinogradCostRatio * direct_cost(g);
  for (size_t form = 0; form < kWinogradForms.size(); ++form) {
    const std::optional<double> cost = winograd_cost(s, g, kWinogradForms[form]);
    if (cost && *cost < (best ? best->cost : max_cost)) best = {form, *cost};
  }
  return best;
}

bool keeps_winograd_weights(const Signature& s, int64_t tiles) {
  constexpr int64_t kMaxBytes = 1 << 20, kMaxTiles = 128;
  return !s.has_packed_weight || (s.inputs[1].bytes() <= kMaxBytes && tiles <= kMaxTiles);
}

bool has_few_filters(const ConvolutionGeometry& g) {
  return g.input.dtype == DType::f32 && !g.weight_gradient && g.groups == 1 &&
         g.group_outputs < float_lanes() / 2 && g.group_inputs >= float_lanes() &&
         g.group_inputs * g.taps <= kMaxFloatReductionSize;
}

}  // namespace tenon
