#include "backends/onednn/cost.h"

#include <cmath>

#include "backends/onednn/offer.h"
#include "backends/onednn/winograd.h"
#include "kernel/convolution_cost.h"

namespace tenon::onednn {
namespace {

// Creating and checking a primitive takes several milliseconds.
constexpr double kCompilationCost = 1e8;
// These stand for differences whose direction is known, but not their size.
constexpr double kNativeIsFaster = -1;
constexpr double kNativeIsMuchSlower = INFINITY;

// The rest were measured with AVX2. The first three are oneDNN's times relative to the direct
// method's multiply-adds.
constexpr double kDirectSlowdown = 1.03;
constexpr double kStridedTransposeSlowdown = 2;
constexpr double kLongDepthwiseSlowdown = 1.3;
// How much longer oneDNN takes for each element of an activation that needs an exponential.
constexpr double kSmoothActivationPenalty = 20;

// With other instruction sets, the two backends count as equally fast on ordinary layers.
bool has_measured_rates() { return instruction_set() == Isa::avx2; }

// The cost of compilation that falls on each call. A size that recurs is compiled only once.
double compilation_cost(const Signature& signature) {
  // The batch size alone takes few values, but the rows of a linear layer count the tokens too.
  const int first_varied_axis = signature.op.ends_with("linear") ? 0 : 1;
  return signature.last_dynamic_axis < first_varied_axis ? 0 : kCompilationCost;
}

bool is_large_image_with_few_channels(const ConvolutionGeometry& g) {
  const Layout& image = g.transposed ? g.output : g.input;
  return std::max(g.input_channels(), g.output_channels()) <= 4 &&
         image.numel() / image.shape[0] / image.shape[1] >= 64 * 64;
}

double multiply_adds(const ConvolutionGeometry& g) {
  const Layout& sliding = g.transposed ? g.input : g.output;
  return static_cast<double>(sliding.numel() / sliding.shape[1]) * g.weight.numel();
}

// The share of the taps along an axis that fall inside the image. oneDNN skips the others.
double fraction_of_taps_inside(const ConvAxis& axis) {
  const auto outside = [&](int64_t overhang) {
    const double reach = std::max<double>(overhang, 0);
    return reach * (reach + axis.stride) / (2.0 * axis.stride * axis.dilation);
  };
  const int64_t end = axis.input(axis.outputs - 1, axis.taps - 1) + 1;
  const double skipped = outside(-axis.start) + outside(end - axis.inputs);
  return std::max(1 - skipped / axis.outputs / axis.taps, 1.0 / axis.taps);
}

// Unlike the native kernels, oneDNN needs a copy of an image that is a slice of wider pixels.
double slice_copy_cost(const Signature& signature) {
  double elements = 0;
  for (const Layout* images : {&signature.inputs[0], &signature.outputs[0]}) {
    if (!images->is_dense() && *images == with_dense_pixels(*images)) elements += images->numel();
  }
  return kCopyCost * elements;
}

// oneDNN's time on a convolution for which `runs_on_panels` holds.
double dense_convolution_cost(const Signature& signature, const ConvolutionGeometry& g) {
  if (const auto cost = estimate_winograd_cost(signature)) return *cost;
  const double padding = static_cast<double>(round_up(g.group_outputs, 8)) / g.group_outputs;
  const double slowdown = g.phases.size() > 1 ? kStridedTransposeSlowdown
                                              : fraction_of_taps_inside(g.phases[0][1]) *
                                                    fraction_of_taps_inside(g.phases[0][2]);
  return slice_copy_cost(signature) +
         kDirectSlowdown * padding *
             (slowdown * multiply_adds(g) + kWeightFetchCost * g.weight.numel());
}

}  // namespace

double default_saving(const Signature& signature) {
  if (signature.inputs[0].dtype == DType::bf16) return kNativeIsMuchSlower;
  const std::string activation = activation_of(signature);
  const bool is_smooth = activation.starts_with("gelu") || activation == "silu" ||
                         activation == "sigmoid" || activation == "tanh";
  return is_smooth && has_measured_rates()
             ? -kSmoothActivationPenalty * signature.outputs[0].numel()
             : 0;
}

double pooling_saving(const Signature& signature) {
  return default_saving(signature) - slice_copy_cost(signature);
}

double convolution_saving(const Signature& original) {
  const Signature signature = to_forward_convolution(original);
  const ConvolutionGeometry g(signature);
  if (is_large_image_with_few_channels(g)) return kNativeIsFaster;
  const double saving = default_saving(signature);
  const bool is_depthwise = g.group_inputs == 1 && g.group_outputs == 1;
  if (g.groups > 1 && has_narrow_groups(signature)) {
    if (!is_depthwise) return kNativeIsFaster;
    const bool is_long = g.taps > 9 && has_measured_rates();
    return saving - (is_long ? (kLongDepthwiseSlowdown - 1) * multiply_adds(g) : 0);
  }
  if (g.input.rank() > 4 || (g.groups > 1 && !is_depthwise)) {
    // The general native kernel runs at about half the peak rate, on whole vectors of filters.
    const double padding = static_cast<double>(round_up(g.group_outputs, 8)) / g.group_outputs;
    return saving + (2 * padding - 1) * multiply_adds(g);
  }
  if (!has_measured_rates() || g.input.dtype != DType::f32) return saving;
  if (has_few_filters(g)) return kNativeIsFaster;
  if (!runs_on_panels(signature, g)) return 0;
  const auto winograd = choose_winograd(signature, g);
  return saving + (winograd ? winograd->cost : direct_cost(g)) -
         dense_convolution_cost(signature, g);
}

double weight_gradient_saving(const Signature& signature) {
  const ConvolutionGeometry g(signature);
  if (is_large_image_with_few_channels(g)) return kNativeIsFaster;
  const bool is_wide_1x1 = g.taps == 1 && std::min(g.group_inputs, g.group_outputs) >= 256;
  const bool is_strided = product(signature.dims("stride")) > 1 && g.group_outputs >= 32;
  const bool is_dense_2d = g.input.dtype == DType::f32 && g.input.rank() == 4 && g.groups == 1;
  const bool is_faster_natively =
      has_measured_rates() && is_dense_2d && (is_wide_1x1 || is_strided);
  return is_faster_natively ? kNativeIsFaster : kNativeIsMuchSlower;
}

const char* why_not_worthwhile(const Signature& signature, double saving) {
  if (signature.ignore_cost) return nullptr;
  if (saving < 0) return "the native kernel is faster on a layer like this";
  if (saving >= compilation_cost(signature)) return nullptr;
  return "the native kernel takes a dynamic size without JIT compilation";
}

}  // namespace tenon::onednn
