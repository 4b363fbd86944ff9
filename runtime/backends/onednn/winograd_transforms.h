// The transforms of Winograd's F(m x m, 3 x 3), for m of 2 or 4 (Lavin and Gray, 2016). Each acts
// on a square of rows of `count` floats, and on every column of those rows alone.
#pragma once

#include <array>
#include <cstdint>

namespace tenon::onednn {

constexpr int kLargestSide = 6;

// The rows of a square, one line of the square after another.
using Square = std::array<float*, kLargestSide * kLargestSide>;

enum class Transform {
  input,   // From m + 2 pixels a side to as many points.
  weight,  // From 3 taps to the points.
  output,  // From the points to m pixels.
  output_adjoint,
  weight_adjoint,
};

// `spare` holds kLargestSide * kLargestSide * count floats. Only `to` and `spare` are written.
void transform(Transform kind, int m, const Square& from, const Square& to, int64_t count,
               float* spare);

struct Finish {
  // Either may be null.
  const float *bias, *residual;
  float low, high;
};

// Adds to a row and clamps it. False if it held a value that is not finite.
bool finish_row(float* row, int64_t count, Finish finish);

}  // namespace tenon::onednn
