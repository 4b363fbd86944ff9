// Elementary functions of float and double SIMD vectors, accurate to about 2 ulp. Each reduces its
// argument to a small range and evaluates a polynomial, without branches. The polynomials are
// weighted least-squares fits at Chebyshev nodes, and list their constant term first.
#pragma once

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include "backends/native/vector/simd.h"

namespace tenon::TENON_ISA {

// The element type of the vector type V.
template <class V>
using Lane = std::remove_cvref_t<decltype(V{}[0])>;

// A vector of signed integers that are as wide as the lanes of V.
template <class V>
using Bits = decltype(V{} < V{});

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
struct Approximations;

template <>
struct Approximations<float> {
  // log(2) in two parts. The high part has so few bits that its product with an exponent is exact.
  static constexpr float kLog2High = 0x1.62e4p-1f;
  static constexpr float kLog2Low = 1.42860677e-6f;
  // Beyond these arguments, each function rounds to its limit.
  static constexpr float kExpMin = -104;
  static constexpr float kExpMax = 89;
  static constexpr float kTanhMax = 10;
  static constexpr float kErfMax = 4;
  // (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2.
  static constexpr std::array<float, 5> kExp{0.5, 1.66665436e-1, 4.16663672e-2, 8.36653935e-3,
                                             1.39402591e-3};
  // (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 3 - 2 sqrt(2).
  static constexpr std::array<float, 3> kLog{6.66667487e-1, 3.99802842e-1, 2.98087906e-1};
  // erf(x) / x - 1, in x^2, for |x| <= 1.
  static constexpr std::array<float, 7> kErf{1.28379166e-1,  -3.76126269e-1, 1.12835975e-1,
                                             -2.68543288e-2, 5.18931194e-3,  -8.01885499e-4,
                                             7.88249711e-5};
  // log(erfc(x)), in x - 1, for x >= 1.
  static constexpr std::array<float, 7> kErfTail{-1.84960552,    -2.63896621,   -8.43126757e-1,
                                                 -4.14619432e-2, 9.81660523e-3, -1.7650675e-3,
                                                 1.67904428e-4};
  // `kTail` is log2 of the normal distribution's tail probability beyond x, for x up to `kTailMax`.
  // It is fitted so that the probability, and x times the probability, are accurate to 7e-8.
  static constexpr float kTailMax = 5.5;
  static constexpr std::array<float, 8> kTail{-1,
                                              -1.15111169,
                                              -4.59136027e-1,
                                              -5.27536553e-2,
                                              7.47850766e-3,
                                              -4.80084696e-4,
                                              -3.59957161e-5,
                                              6.44576528e-6};
  // 2^r for |r| <= 1/2.
  static constexpr std::array<float, 6> kExp2{
      1, 6.93146978e-1, 2.40222421e-1, 5.55073375e-2, 9.67151297e-3, 1.32647274e-3};
};

template <>
struct Approximations<double> {
  static constexpr double kLog2High = 0x1.62e42feep-1;
  static constexpr double kLog2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kExpMin = -746;
  static constexpr double kExpMax = 710;
  static constexpr double kTanhMax = 20;
  static constexpr double kErfMax = 6;
  static constexpr std::array kExp{
      5.0000000000000045e-1, 1.6666666666666676e-1, 4.1666666666582895e-2, 8.3333333333220037e-3,
      1.3888888929997896e-3, 1.9841269885292368e-4, 2.4801506824062537e-5, 2.7557244963061597e-6,
      2.7625513727975165e-7, 2.5108798571751126e-8};
  static constexpr std::array kLog{
      6.6666666666666854e-1, 3.9999999999703316e-1, 2.8571428683884526e-1, 2.2222204134933355e-1,
      1.8183293473909336e-1, 1.5320598721892295e-1, 1.4733636351966098e-1};
  static constexpr std::array kErf{
      1.2837916709551257e-1,  -3.7612638903183544e-1, 1.128379167094513e-1,
      -2.6866170643256994e-2, 5.2239776072699453e-3,  -8.5483259825432251e-4,
      1.2055295112667001e-4,  -1.4924740785377575e-5, 1.6447471190594618e-6,
      -1.6208829856810201e-7, 1.3721520406351094e-8,  -7.7985438505499469e-10};
  static constexpr std::array kErfTail{
      -1.8496055099332483,    -2.638967514234764,     -8.4310725636005999e-1,
      -4.1561098011380555e-2, 1.00338250307669e-2,    -1.9779002669644573e-3,
      2.3731253482795071e-4,  2.6307198397205491e-5,  -2.7220266493553416e-5,
      9.7013594424551508e-6,  -2.1626909180508672e-6, 2.278954171268742e-7,
      4.5378064830433231e-8,  -2.8421123188881716e-8, 7.1534441531977212e-9,
      -1.0710766206041125e-9, 9.2607993938897409e-11, -3.5751831889003499e-12};
};

template <class V>
constexpr int kFractionBits = std::numeric_limits<Lane<V>>::digits - 1;

template <class V>
inline V constant(double value) {
  return splat(static_cast<Lane<V>>(value));
}

template <class V>
inline Bits<V> bits_of(V x) {
  return reinterpret_cast<Bits<V>>(x);
}

// Applies a scalar function to each lane.
template <class Function, class V, class... Others>
inline V map_lanes(Function function, V x, Others... others) {
  for (int lane = 0; lane < kLanes<Lane<V>>; ++lane) x[lane] = function(x[lane], others[lane]...);
  return x;
}

template <class V, size_t N>
[[gnu::always_inline]] inline V polynomial(V x, const std::array<Lane<V>, N>& coefficients) {
  V result = splat(coefficients[N - 1]);
#pragma GCC unroll 32
  for (size_t i = 2; i <= N; ++i) result = result * x + coefficients[N - i];
  return result;
}

template <class V>
inline V abs(V x) {
  if constexpr (std::is_integral_v<Lane<V>>) {
    return x < 0 ? -x : x;
  } else {
    return reinterpret_cast<V>(bits_of(x) & ~bits_of(constant<V>(-0.0)));
  }
}

template <class V>
inline V copysign(V magnitude, V sign) {
  return reinterpret_cast<V>(bits_of(abs(magnitude)) | (bits_of(sign) ^ bits_of(abs(sign))));
}

// The minimum of `x` and `limit`. A NaN propagates.
template <class V>
inline V clamp_max(V x, Lane<V> limit) {
  return x > limit ? splat(limit) : x;
}

// Rounds to the nearest integer, with ties to even.
template <class V>
inline V round(V x) {
  if constexpr (std::is_integral_v<Lane<V>>) {
    return x;
  } else {
    constexpr Lane<V> first_without_fraction = int64_t{1} << kFractionBits<V>;
    return abs(x) < first_without_fraction
               ? copysign(abs(x) + first_without_fraction - first_without_fraction, x)
               : x;
  }
}

template <class V>
inline V floor(V x) {
  const V nearest = round(x);
  return nearest > x ? nearest - 1 : nearest;
}

template <class V>
inline V sqrt(V x) {
  Lane<V> lanes[kLanes<Lane<V>>];
  store(lanes, x);
#pragma omp simd
  for (int i = 0; i < kLanes<Lane<V>>; ++i) lanes[i] = std::sqrt(lanes[i]);
  return load(lanes);
}

// 2^n, for n within the range of normal exponents.
template <class V>
inline V power_of_two(Bits<V> n) {
  return reinterpret_cast<V>((n << kFractionBits<V>)+bits_of(constant<V>(1)));
}

// The range reduction of exp: exp(x) = 2^exponent * (1 + fraction).
template <class V>
struct SplitExp {
  Bits<V> exponent;
  V real_exponent, fraction;

  [[gnu::always_inline]] explicit SplitExp(V x) {
    using Constants = Approximations<Lane<V>>;
    // Adding this constant rounds to an integer, and leaves that integer in the low bits.
    const V shift = constant<V>(int64_t{3} << (kFractionBits<V> - 1));
    const V shifted = x * std::numbers::log2e_v<Lane<V>> + shift;
    const V n = shifted - shift;
    const V r = x - n * Constants::kLog2High - n * Constants::kLog2Low;
    exponent = bits_of(shifted) - bits_of(shift);
    real_exponent = n;
    fraction = r * r * polynomial(r, Constants::kExp) + r;
  }
};

template <class V>
[[gnu::always_inline]] inline V exp(V x) {
  using Constants = Approximations<Lane<V>>;
  // Below kExpMin this is invalid, and zero is selected instead.
  const SplitExp split(clamp_max(x, Constants::kExpMax));
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<Lane<V>, float>) {
    const auto in_range = _mm512_cmp_ps_mask(x, splat(Constants::kExpMin), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_ps(in_range, 1 + split.fraction, split.real_exponent);
  } else {
    const auto in_range = _mm512_cmp_pd_mask(x, splat(Constants::kExpMin), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_pd(in_range, 1 + split.fraction, split.real_exponent);
  }
#else
  // 2^exponent is applied as two factors, because one could not reach denormals or infinity.
  const auto half = split.exponent >> 1;
  const V scale = power_of_two<V>(half);
  const V result = (split.fraction * scale + scale) * power_of_two<V>(split.exponent - half);
  return x < Constants::kExpMin ? V{} : result;
#endif
}

template <class V>
[[gnu::always_inline]] inline V log(V x) {
  using T = Lane<V>;
  using Constants = Approximations<T>;
  const auto is_denormal = x < std::numeric_limits<T>::min();
  const auto bits = bits_of(is_denormal ? x * T{0x1p60} : x);
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const auto n = (bits - bits_of(constant<V>(std::numbers::sqrt2 / 2))) >> kFractionBits<V>;
  const V f = reinterpret_cast<V>(bits - (n << kFractionBits<V>)) - 1;
  const V exponent = __builtin_convertvector(is_denormal ? n - 60 : n, V);
  const V s = f / (2 + f);
  const V square = s * s;
  const V correction =
      s * (f - square * polynomial(square, Constants::kLog)) - exponent * Constants::kLog2Low;
  const V finite = exponent * Constants::kLog2High + (f - correction);
  const V invalid = x == 0 ? splat(-kInfinity<T>) : splat(std::numeric_limits<T>::quiet_NaN());
  return x > 0 ? (x < kInfinity<T> ? finite : x) : invalid;
}

template <class V>
[[gnu::always_inline]] inline V tanh(V x) {
  const SplitExp split(2 * clamp_max(abs(x), Approximations<Lane<V>>::kTanhMax));
  const V scale = power_of_two<V>(split.exponent);
  const V expm1 = split.fraction * scale + (scale - 1);
  return copysign(expm1 / (expm1 + 2), x);
}

template <class V>
[[gnu::always_inline]] inline V sigmoid(V x) {
  const V small = exp(-abs(x));
  return (x < 0 ? small : constant<V>(1)) / (1 + small);
}

template <class V>
[[gnu::always_inline]] inline V erf(V x) {
  using Constants = Approximations<Lane<V>>;
  const V magnitude = clamp_max(abs(x), Constants::kErfMax);
  const V near = magnitude * polynomial(magnitude * magnitude, Constants::kErf) + magnitude;
  const SplitExp tail(polynomial(magnitude - 1, Constants::kErfTail));
  const V scale = power_of_two<V>(tail.exponent);
  return copysign(magnitude < 1 ? near : (1 - scale) - tail.fraction * scale, x);
}

template <class V>
[[gnu::always_inline]] inline V gelu(V x) {
  using Constants = Approximations<Lane<V>>;
  if constexpr (std::is_same_v<Lane<V>, float>) {
    // Beyond kTailMax this is invalid, and zero is selected instead.
    const V magnitude = abs(x);
    const V power = polynomial(magnitude, Constants::kTail);
    const V shifted = power + 0x1.8p23f;
    const V fraction = polynomial(power - (shifted - 0x1.8p23f), Constants::kExp2);
    const V near = reinterpret_cast<V>(bits_of(fraction) + (bits_of(shifted) << kFractionBits<V>));
    const V tail = magnitude < Constants::kTailMax ? near : V{};
    return x * (bits_of(x) < 0 ? tail : 1 - tail);
  } else {
    return 0.5 * x * (1 + erf(x * (std::numbers::sqrt2 / 2)));
  }
}

// The tanh approximation of GELU. (1 + tanh(u)) / 2 is computed as sigmoid(2u), which does not
// cancel.
template <class V>
[[gnu::always_inline]] inline V gelu_tanh(V x) {
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (constant<V>(slope) + constant<V>(slope * 0.044715) * x * x));
}

}  // namespace tenon::TENON_ISA
