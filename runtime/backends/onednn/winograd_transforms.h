// The transforms of Winograd's method F(m x m, 3x3), for m = 2 or 4. winograd.h gives the
// algorithm.
//
// A transform maps one square grid of vectors to another. Each vector holds `count` floats, usually
// the channels of a pixel, and the SIMD lanes run along it. The 2-d transform is separable, so a
// 1-d transform is applied to the grid's columns and then to its rows.
#pragma once

#include <array>
#include <cstdint>

namespace tenon::onednn {

constexpr int kMaxTileSide = 6;

// Pointers to the vectors of a square grid, in row-major order.
using TileGrid = std::array<float*, kMaxTileSide * kMaxTileSide>;

enum class WinogradTransform {
  input,           // From (m + 2)^2 input pixels to as many points.
  weight,          // From 3x3 taps to the points.
  output,          // From the points to m x m output pixels.
  output_adjoint,  // From the gradients of 2x2 output pixels to the points. Needs m = 2.
  weight_adjoint,  // From the points to the gradients of 3x3 taps. Needs m = 2.
};

// Writes only to the vectors of `to` and to `temporary`, which must have room for
// kMaxTileSide * kMaxTileSide * count floats.
void apply_transform(WinogradTransform transform, int m, const TileGrid& from, const TileGrid& to,
                     int64_t count, float* temporary);

struct WinogradEpilogue {
  // Either pointer may be null.
  const float* bias;
  const float* residual;
  // The activation clamps each value to [low, high].
  float low, high;
};

// Adds the bias and the residual to `values`, and clamps them. Returns whether all the values were
// finite beforehand.
bool apply_winograd_epilogue(float* values, int64_t count, WinogradEpilogue epilogue);

}  // namespace tenon::onednn
