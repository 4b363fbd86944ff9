#include "backends/onednn/winograd_transforms.h"

#include <bit>
#include <utility>

#include "backends/onednn/clones.h"

namespace tenon::onednn {
namespace {

// The points are 0, +-a, +-b and infinity. These lose far fewer digits than +-1 and +-2.
constexpr float kA = 0.625f, kB = 1.5f, kAA = kA * kA, kBB = kB * kB;
constexpr float kAt0 = 1 / (kAA * kBB), kAtA = 1 / (2 * kAA * (kAA - kBB)),
                kAtB = 1 / (2 * kBB * (kBB - kAA));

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
  return std::array{kAt0 * g0,
                    kAtA * (even_a + kA * g1),
                    kAtA * (even_a - kA * g1),
                    kAtB * (even_b + kB * g1),
                    kAtB * (even_b - kB * g1),
                    g2};
};

constexpr auto output_4 = [](float p0, float p1, float p2, float p3, float p4, float p5) {
  const float even_a = p1 + p2, odd_a = p1 - p2, even_b = p3 + p4, odd_b = p3 - p4;
  return std::array{p0 + even_a + even_b, kA * odd_a + kB * odd_b, kAA * even_a + kBB * even_b,
                    p5 + kA * kAA * odd_a + kB * kBB * odd_b};
};

// With the points 0, +-1 and infinity, the result is as accurate as a direct sum.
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

template <std::size_t... kFrom, std::size_t... kTo>
[[gnu::always_inline]] inline void line(std::index_sequence<kFrom...>, std::index_sequence<kTo...>,
                                        auto function, auto source, auto target, int64_t count) {
  const float* const from[]{source(kFrom)...};
  float* const to[]{target(kTo)...};
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    const auto values = function(from[kFrom][i]...);
    ((to[kTo][i] = values[kTo]), ...);
  }
}

// Applies `function` down each column of the square, and then along each line.
template <int kFrom, int kTo>
[[gnu::always_inline]] inline void both_axes(auto function, const Square& from, const Square& to,
                                             int64_t count, float* spare) {
  const std::make_index_sequence<kFrom> sources;
  const std::make_index_sequence<kTo> targets;
  for (int x = 0; x < kFrom; ++x) {
    line(
        sources, targets, function, [&](int y) { return from[y * kFrom + x]; },
        [&](int y) { return spare + (y * kFrom + x) * count; }, count);
  }
  for (int y = 0; y < kTo; ++y) {
    line(
        sources, targets, function, [&](int x) { return spare + (y * kFrom + x) * count; },
        [&](int x) { return to[y * kTo + x]; }, count);
  }
}

}  // namespace

TENON_FOR_EACH_CPU void transform(Transform kind, int m, const Square& from, const Square& to,
                                  int64_t count, float* spare) {
  switch (kind) {
    case Transform::input:
      return m == 4 ? both_axes<6, 6>(input_4, from, to, count, spare)
                    : both_axes<4, 4>(input_2, from, to, count, spare);
    case Transform::weight:
      return m == 4 ? both_axes<3, 6>(weight_4, from, to, count, spare)
                    : both_axes<3, 4>(weight_2, from, to, count, spare);
    case Transform::output:
      return m == 4 ? both_axes<6, 4>(output_4, from, to, count, spare)
                    : both_axes<4, 2>(output_2, from, to, count, spare);
    case Transform::output_adjoint:
      return both_axes<2, 4>(output_adjoint_2, from, to, count, spare);
    case Transform::weight_adjoint:
      return both_axes<4, 3>(weight_adjoint_2, from, to, count, spare);
  }
}

TENON_FOR_EACH_CPU bool finish_row(float* row, int64_t count, Finish finish) {
  uint32_t poison = 0;
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    float value = row[i];
    poison |= std::bit_cast<uint32_t>(value - value);
    if (finish.bias) value += finish.bias[i];
    if (finish.residual) value += finish.residual[i];
    value = finish.low > value ? finish.low : value;
    row[i] = finish.high < value ? finish.high : value;
  }
  return poison == 0;
}

}  // namespace tenon::onednn
