#include "backends/onednn/winograd_transforms.h"

#include <bit>
#include <utility>

#include "backends/onednn/target_clones.h"

namespace tenon::onednn {
namespace {

// The 1-d transforms follow Lavin and Gray's notation: d is the input, g the filter and y the
// output. p is a value at an interpolation point.

// F(4, 3) interpolates at 0, +-a, +-b and infinity. These values of a and b give a much smaller
// rounding error than the usual 1 and 2.
constexpr float kA = 0.625f;
constexpr float kB = 1.5f;
constexpr float kAA = kA * kA;
constexpr float kBB = kB * kB;
// The Lagrange denominators of the points 0, +-a and +-b, which are folded into the weights.
constexpr float kScaleAt0 = 1 / (kAA * kBB);
constexpr float kScaleAtA = 1 / (2 * kAA * (kAA - kBB));
constexpr float kScaleAtB = 1 / (2 * kBB * (kBB - kAA));

constexpr auto input_4 = [](float d0, float d1, float d2, float d3, float d4, float d5) {
  const float even_a = d4 - kBB * d2, odd_a = d3 - kBB * d1;
  const float even_b = d4 - kAA * d2, odd_b = d3 - kAA * d1;
  return std::array{d4 - (kAA + kBB) * d2 + kAA * kBB * d0,
                    even_a + kA * odd_a,
                    even_a - kA * odd_a,
                    even_b + kB * odd_b,
                    even_b - kB * odd_b,
                    d5 - (kAA + kBB) * d3 + kAA * kBB * d1};
};

constexpr auto weight_4 = [](float g0, float g1, float g2) {
  const float even_a = g0 + kAA * g2, even_b = g0 + kBB * g2;
  return std::array{kScaleAt0 * g0,
                    kScaleAtA * (even_a + kA * g1),
                    kScaleAtA * (even_a - kA * g1),
                    kScaleAtB * (even_b + kB * g1),
                    kScaleAtB * (even_b - kB * g1),
                    g2};
};

constexpr auto output_4 = [](float p0, float p1, float p2, float p3, float p4, float p5) {
  const float even_a = p1 + p2, odd_a = p1 - p2, even_b = p3 + p4, odd_b = p3 - p4;
  return std::array{p0 + even_a + even_b, kA * odd_a + kB * odd_b, kAA * even_a + kBB * even_b,
                    p5 + kA * kAA * odd_a + kB * kBB * odd_b};
};

// F(2, 3) interpolates at 0, +-1 and infinity, and is as accurate as the direct convolution.
constexpr auto input_2 = [](float d0, float d1, float d2, float d3) {
  return std::array{d0 - d2, d2 + d1, d2 - d1, d3 - d1};
};

constexpr auto weight_2 = [](float g0, float g1, float g2) {
  return std::array{g0, (g0 + g2 + g1) / 2, (g0 + g2 - g1) / 2, g2};
};

constexpr auto output_2 = [](float p0, float p1, float p2, float p3) {
  return std::array{p0 + p1 + p2, p1 - p2 + p3};
};

constexpr auto output_adjoint_2 = [](float y0, float y1) {
  return std::array{y0, y0 + y1, y0 - y1, y1};
};

constexpr auto weight_adjoint_2 = [](float p0, float p1, float p2, float p3) {
  return std::array{p0 + (p1 + p2) / 2, (p1 - p2) / 2, (p1 + p2) / 2 + p3};
};

// Applies a 1-d transform to one row or column of a grid. `source(i)` and `target(i)` return the
// i-th vector of that row or column.
template <std::size_t... kFrom, std::size_t... kTo>
[[gnu::always_inline]] inline void transform_1d(std::index_sequence<kFrom...>,
                                                std::index_sequence<kTo...>, auto function,
                                                auto source, auto target, int64_t count) {
  const float* const from[]{source(kFrom)...};
  float* const to[]{target(kTo)...};
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const auto values = function(from[kFrom][i]...);
    ((to[kTo][i] = values[kTo]), ...);
  }
}

// Applies a 1-d transform from kFrom to kTo values down each column of the grid, and then along
// each row.
template <int kFrom, int kTo>
[[gnu::always_inline]] inline void transform_2d(auto function, const TileGrid& from,
                                                const TileGrid& to, int64_t count,
                                                float* temporary) {
  const std::make_index_sequence<kFrom> sources;
  const std::make_index_sequence<kTo> targets;
  for (int x = 0; x < kFrom; ++x) {
    transform_1d(
        sources, targets, function, [&](int y) { return from[y * kFrom + x]; },
        [&](int y) { return temporary + (y * kFrom + x) * count; }, count);
  }
  for (int y = 0; y < kTo; ++y) {
    transform_1d(
        sources, targets, function, [&](int x) { return temporary + (y * kFrom + x) * count; },
        [&](int x) { return to[y * kTo + x]; }, count);
  }
}

}  // namespace

TENON_TARGET_CLONES void apply_transform(WinogradTransform transform, int m, const TileGrid& from,
                                         const TileGrid& to, int64_t count, float* temporary) {
  switch (transform) {
    case WinogradTransform::input:
      return m == 4 ? transform_2d<6, 6>(input_4, from, to, count, temporary)
                    : transform_2d<4, 4>(input_2, from, to, count, temporary);
    case WinogradTransform::weight:
      return m == 4 ? transform_2d<3, 6>(weight_4, from, to, count, temporary)
                    : transform_2d<3, 4>(weight_2, from, to, count, temporary);
    case WinogradTransform::output:
      return m == 4 ? transform_2d<6, 4>(output_4, from, to, count, temporary)
                    : transform_2d<4, 2>(output_2, from, to, count, temporary);
    case WinogradTransform::output_adjoint:
      return transform_2d<2, 4>(output_adjoint_2, from, to, count, temporary);
    case WinogradTransform::weight_adjoint:
      return transform_2d<4, 3>(weight_adjoint_2, from, to, count, temporary);
  }
}

TENON_TARGET_CLONES bool apply_winograd_epilogue(float* values, int64_t count,
                                                 WinogradEpilogue epilogue) {
  // x - x is zero for a finite x and NaN otherwise, so any set bit marks a value that is not
  // finite.
  uint32_t non_finite_bits = 0;
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    float value = values[i];
    non_finite_bits |= std::bit_cast<uint32_t>(value - value);
    if (epilogue.bias) value += epilogue.bias[i];
    if (epilogue.residual) value += epilogue.residual[i];
    value = epilogue.low > value ? epilogue.low : value;
    values[i] = epilogue.high < value ? epilogue.high : value;
  }
  return non_finite_bits == 0;
}

}  // namespace tenon::onednn
