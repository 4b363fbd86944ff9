// The one-dimensional transforms of Winograd's algorithm F(m, r), which computes m outputs of a
// filter with r taps from n = m + r - 1 products (Lavin and Gray, 2016).
//
// The products are values at n interpolation points, in the order 0, +a, -a, +b, -b, ..., infinity.
// The two points of a pair share the even and the odd part of each sum. The Lagrange denominators
// are folded into the weights. One point alone is the identity.
#pragma once

#include <array>

#include "backends/native/vector/simd.h"

namespace tenon::TENON_ISA {

template <int kPoints>
class WinogradTransforms {
 public:
  template <class V>
  using Points = std::array<V, kPoints>;

  template <class V>
  [[gnu::always_inline]] static Points<V> input(const Points<V>& pixels) {
    if constexpr (kPoints == 1) {
      return pixels;
    } else {
      Points<V> points;
      points.front() = every_second<kPairs + 1>(kAllRoots, pixels.data());
      points.back() = every_second<kPairs + 1>(kAllRoots, pixels.data() + 1);
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair) {
        const V odd = every_second<kPairs>(kOtherRoots[pair], pixels.data() + 1);
        const V even = every_second<kPairs>(kOtherRoots[pair], pixels.data() + 2);
        points[2 * pair + 1] = even + kMagnitudes[pair] * odd;
        points[2 * pair + 2] = even - kMagnitudes[pair] * odd;
      }
      return points;
    }
  }

  template <class V, size_t kTaps>
  [[gnu::always_inline]] static Points<V> weight(const std::array<V, kTaps>& taps) {
    if constexpr (kPoints == 1) {
      return taps;
    } else {
      Points<V> points;
      points.front() = taps.front() * (1 / kAllRoots[0]);
      points.back() = taps.back();
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair) {
        V parts[2]{};
#pragma GCC unroll 8
        for (size_t tap = 0; tap < kTaps; ++tap) parts[tap % 2] += kPowers[pair][tap] * taps[tap];
        points[2 * pair + 1] = (parts[0] + parts[1]) * kInverseDenominators[pair];
        points[2 * pair + 2] = (parts[0] - parts[1]) * kInverseDenominators[pair];
      }
      return points;
    }
  }

  template <int kOutputs, class V>
  [[gnu::always_inline]] static std::array<V, kOutputs> output(const Points<V>& points) {
    if constexpr (kPoints == 1) {
      return points;
    } else {
      std::array<V, kOutputs> pixels;
      pixels.front() = points.front();
      pixels.back() = points.back();
#pragma GCC unroll 4
      for (int pair = 0; pair < kPairs; ++pair) {
        const V parts[]{points[2 * pair + 1] + points[2 * pair + 2],
                        points[2 * pair + 1] - points[2 * pair + 2]};
#pragma GCC unroll 8
        for (int i = 0; i < kOutputs; ++i) {
          const V term = kPowers[pair][i] * parts[i % 2];
          pixels[i] = pair == 0 && i > 0 && i < kOutputs - 1 ? term : pixels[i] + term;
        }
      }
      return pixels;
    }
  }

 private:
  static constexpr int kPairs = (kPoints - 1) / 2;
  static constexpr int kMaxPairs = 4;
  // The coefficients of a polynomial in x^2, with the constant term first.
  using Polynomial = std::array<float, kMaxPairs + 1>;

  // These values of a, b, ... minimise the rounding error among short binary fractions.
  static constexpr std::array kMagnitudes = std::array<std::array<float, kMaxPairs>, 5>{
      {{}, {1}, {0.625, 1.5}, {0.5, 1, 2}, {0.375, 0.875, 1.25, 2.25}}}[kPairs];

  // The product of x^2 - a^2 over all pairs but `skipped`.
  static constexpr auto with_roots = [](int skipped) {
    Polynomial product{1};
    for (int pair = 0; pair < kPairs; ++pair) {
      const float root = kMagnitudes[pair] * kMagnitudes[pair];
      for (int i = kMaxPairs; i >= 0 && pair != skipped; --i) {
        product[i] = (i > 0 ? product[i - 1] : 0) - root * product[i];
      }
    }
    return product;
  };
  static constexpr Polynomial kAllRoots = with_roots(-1);
  static constexpr std::array kOtherRoots{with_roots(0), with_roots(1), with_roots(2),
                                          with_roots(3)};

  static constexpr auto kPowers = [] {
    std::array<std::array<float, kPoints>, kMaxPairs> powers{};
    for (int pair = 0; pair < kPairs; ++pair) {
      for (int i = 0; i < kPoints; ++i) {
        powers[pair][i] = i == 0 ? 1 : powers[pair][i - 1] * kMagnitudes[pair];
      }
    }
    return powers;
  }();

  static constexpr auto kInverseDenominators = [] {
    std::array<float, kMaxPairs> inverses{};
    for (int pair = 0; pair < kPairs; ++pair) {
      const double square = kMagnitudes[pair] * kMagnitudes[pair];
      double denominator = 2 * square;
      for (int other = 0; other < kPairs; ++other) {
        if (other != pair) denominator *= square - kMagnitudes[other] * kMagnitudes[other];
      }
      inverses[pair] = static_cast<float>(1 / denominator);
    }
    return inverses;
  }();

  // The sum of coefficients[i] * values[2 * i] over `kTerms` terms. The last coefficient is 1.
  template <int kTerms, class V>
  [[gnu::always_inline]] static V every_second(const Polynomial& coefficients, const V* values) {
    V sum = values[2 * (kTerms - 1)];
#pragma GCC unroll 4
    for (int i = 0; i < kTerms - 1; ++i) sum += coefficients[i] * values[2 * i];
    return sum;
  }
};

// Applies a separable transform to a grid of vectors: `down` to each column, and then `across` to
// each row of the result. `read(y, x)` gives an element, and `write(y, x, value)` takes a result.
template <int kRows, int kColumns>
[[gnu::always_inline]] inline void transform_grid(const auto& read, const auto& down,
                                                  const auto& across, const auto& write) {
  using Column = std::array<Vector<float>, kRows>;
  constexpr int kNewRows = std::tuple_size_v<decltype(down(Column{}))>;
  std::array<Vector<float>, kColumns> rows[kNewRows];
#pragma GCC unroll 10
  for (int x = 0; x < kColumns; ++x) {
    Column column;
#pragma GCC unroll 10
    for (int y = 0; y < kRows; ++y) column[y] = read(y, x);
    const auto transformed = down(column);
#pragma GCC unroll 10
    for (int y = 0; y < kNewRows; ++y) rows[y][x] = transformed[y];
  }
#pragma GCC unroll 10
  for (int y = 0; y < kNewRows; ++y) {
    const auto transformed = across(rows[y]);
#pragma GCC unroll 10
    for (size_t x = 0; x < transformed.size(); ++x) write(y, x, transformed[x]);
  }
}

}  // namespace tenon::TENON_ISA
