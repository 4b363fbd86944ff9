// Estimates how long the native float32 convolutions take, to choose among them and between them
// and oneDNN. A cost depends only on the signature, so a call always gets the same kernel.
//
// The unit is the time of one multiply-add at a core's peak rate.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "kernel/convolution_geometry.h"

namespace tenon {

// The costs of fetching one weight from memory, and of copying one element.
constexpr double kWeightFetchCost = 10;
constexpr double kCopyCost = 4;

// The number of groups that cover `count` positions, if a group is `size` positions `step` apart.
constexpr int64_t count_groups(int64_t count, int64_t size, int64_t step) {
  return count / (size * step) * step + std::min(count % (size * step), step);
}

// The first position of such a group.
constexpr int64_t group_start(int64_t group, int64_t size, int64_t step) {
  return step == 1 ? group * size : group / step * step * size + group % step;
}

// Winograd's algorithm F(outputs, taps) along one axis. F(1, 1) is the direct method.
struct WinogradAxis {
  constexpr int points() const { return outputs + taps - 1; }
  // A tile reads inputs that are a stride apart, so it takes every stride-th tap of the filter.
  int64_t tap_step(const ConvAxis& axis) const { return outputs > 1 ? axis.stride : 1; }
  // The filter is cut into segments of `taps` such taps. Taps beyond its end count as zero.
  int64_t segments(const ConvAxis& axis) const {
    return count_groups(axis.taps, taps, tap_step(axis));
  }
  // The outputs of a tile are as far apart as the filter's taps, so that many tiles interleave.
  int64_t spacing(const ConvAxis& axis) const { return outputs > 1 ? axis.dilation : 1; }
  int64_t tiles(const ConvAxis& axis) const {
    return count_groups(axis.outputs, outputs, spacing(axis));
  }
  bool applies_to(const ConvAxis& axis) const {
    return outputs == 1 || axis.stride == 1 || axis.dilation == 1;
  }

  int outputs = 1, taps = 1;
};

struct WinogradForm {
  constexpr int points() const { return height.points() * width.points(); }

  WinogradAxis height, width;
};

// None of these magnifies rounding errors much more than the usual F(4 x 4, 3 x 3).
constexpr std::array<WinogradForm, 8> kWinogradForms{{{{2, 3}, {2, 3}},
                                                      {{4, 3}, {4, 3}},
                                                      {{3, 2}, {3, 2}},
                                                      {{5, 2}, {5, 2}},
                                                      {{1, 1}, {5, 2}},
                                                      {{1, 1}, {4, 3}},
                                                      {{1, 1}, {4, 5}},
                                                      {{1, 1}, {4, 7}}}};

struct WinogradChoice {
  // An index into `kWinogradForms`.
  size_t form;
  double cost;
};

// Whether the kernels on packed weights take this convolution. It must be forward or transposed, in
// float32, in one or two dimensions, and have one group.
bool runs_on_panels(const Signature& s, const ConvolutionGeometry& g);

// The cost of the direct method on packed weights.
double direct_cost(const ConvolutionGeometry& g);

// The cheapest form of Winograd's method, if any applies and is clearly cheaper than `direct_cost`.
std::optional<WinogradChoice> choose_winograd(const Signature& s, const ConvolutionGeometry& g);

// Whether the transformed weights are kept between runs. Those of a layer that `has_packed_weight`
// are not, unless they are small and transforming them would be much of the layer's work.
bool keeps_winograd_weights(const Signature& s, int64_t tiles);

// Whether a float32 convolution has so few filters that its vectors should hold input channels.
bool has_few_filters(const ConvolutionGeometry& g);

}  // namespace tenon
