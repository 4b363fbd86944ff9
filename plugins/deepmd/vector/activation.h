// The nets' activation functions on SIMD vectors, each with its first two derivatives.
//
// An activation runs in two phases. For tanh, the common case, `precompute` replaces the values
// with their tanh in place, several vectors at a time, and the derivatives follow from that value.
// For the other activations it does nothing, and `evaluate_activation` does all the work.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "../embedding.h"
#include "matrix.h"

namespace deepmd {
namespace {

// Replaces each x with `finish(a, b)`, where a / b is exp(2 x), after clamping x to `limit`. With
// x = n log(2) / 2 + r, exp(2 x) = 2^n (p + q r) / (p - q r), a Padé approximant that holds for
// |2 r| <= log(2) / 2. Interleaving N vectors hides the latency of each step.
template <class T, int N, class Finish>
[[gnu::always_inline]] inline void with_exp_ratio(Vector<T> (&x)[N], T limit, Finish finish) {
  using V = Vector<T>;
  using Bits = decltype(V{} < V{});
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  // Adding this constant rounds a number to an integer n, and leaves the exponent field of 2^n in
  // the low bits of the sum.
  constexpr T kShift =
      (int64_t{3} << (kMantissaBits - 1)) + std::numeric_limits<T>::max_exponent - 1;
  V shifted[N], numerator[N], denominator[N];
  unroll<N>([&](int i) {
    x[i] = clamp<T>(x[i], limit);
    shifted[i] = x[i] * T(2 * std::numbers::log2e) + kShift;
  });
  unroll<N>([&](int i) { x[i] -= (shifted[i] - kShift) * T(std::numbers::ln2 / 2); });
  unroll<N>([&](int i) {
    const V r = x[i];
    const V s = r * r;
    const V p = kMantissaBits > 23 ? (15 * s + 420) * s + 945 : 6 * s + 15;
    const V q = kMantissaBits > 23 ? (s + 105) * s + 945 : s + 15;
    numerator[i] = p + q * r;
    denominator[i] = p - q * r;
  });
  unroll<N>([&](int i) {
    numerator[i] *= reinterpret_cast<V>(reinterpret_cast<Bits>(shifted[i]) << kMantissaBits);
    x[i] = finish(numerator[i], denominator[i]);
  });
}

// Computes tanh in place, with an absolute error of at most two ulps of 1.
template <class T, int N>
[[gnu::always_inline]] inline void fast_tanh(Vector<T> (&x)[N]) {
  with_exp_ratio<T>(x, 20, [](Vector<T> a, Vector<T> b) { return (a - b) / (a + b); });
}

// Computes exp in place, for the terms of a softmax, of which the largest is 1. A result below
// about 1e-23 becomes zero, which keeps later products from being subnormal.
template <class T, int N>
[[gnu::always_inline]] inline void exp_of_negative(Vector<T> (&x)[N]) {
  unroll<N>([&](int i) { x[i] /= 2; });
  with_exp_ratio<T>(x, 30,
                    [](Vector<T> a, Vector<T> b) { return a < T(1e-20) ? Vector<T>{} : a / b; });
}

template <class T>
Vector<T> fast_tanh(Vector<T> x) {
  Vector<T> one[]{x};
  fast_tanh<T>(one);
  return one[0];
}

template <class T>
struct Derivatives {
  Vector<T> value, slope, curvature;
};

// Runs an activation's first phase in place. `count` is a multiple of kTileRows vectors.
template <class T>
void precompute(Activation activation, T* values, int64_t count) {
  if (activation != Activation::tanh) return;
  for (T* at = values; at < values + count; at += kTileRows * kLanes<T>) {
    Vector<T> x[kTileRows];
    unroll<kTileRows>([&](int i) { x[i] = load(at + i * kLanes<T>); });
    fast_tanh<T>(x);
    unroll<kTileRows>([&](int i) { store(at + i * kLanes<T>, x[i]); });
  }
}

template <class T>
Derivatives<T> evaluate_activation(Activation activation, Vector<T> x) {
  const Vector<T> zero{}, one = zero + 1;
  if (activation == Activation::none) return {x, one, zero};
  if (activation == Activation::relu) return {x < 0 ? zero : x, x > 0 ? one : zero, zero};
  if (activation == Activation::relu6) {
    return {x < 0 ? zero : x > 6 ? 6 * one : x, x > 0 && x < 6 ? one : zero, zero};
  }
  // The other activations are built from sigmoid(u), where u is a cubic in x for gelu, and
  // otherwise x.
  constexpr T kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr T kCubic = 0.044715 * kLinear;
  const Derivatives<T> u = activation == Activation::gelu
                               ? Derivatives<T>{x * (kLinear + kCubic * x * x),
                                                kLinear + 3 * kCubic * x * x, 6 * kCubic * x}
                               : Derivatives<T>{x, one, zero};
  const Vector<T> s = (1 + fast_tanh<T>(u.value / 2)) / 2;
  const Vector<T> sigmoid_slope = s * (1 - s);
  const Derivatives<T> gate{s, sigmoid_slope * u.slope,
                            sigmoid_slope * ((1 - 2 * s) * u.slope * u.slope + u.curvature)};
  if (activation == Activation::sigmoid) return gate;
  if (activation != Activation::softplus) {
    return {x * s, s + x * gate.slope, 2 * gate.slope + x * gate.curvature};
  }
  for (int i = 0; i < kLanes<T>; ++i) {
    x[i] = std::max<T>(x[i], 0) + std::log1p(std::exp(-std::abs(x[i])));
  }
  return {x, s, sigmoid_slope};
}

// Calls `body` with a function that maps a precomputed vector to the activation's Derivatives. For
// tanh that function is inlined.
template <class T, class Body>
void with_activation(Activation activation, Body body) {
  if (activation != Activation::tanh) {
    return body([=](Vector<T> x) { return evaluate_activation<T>(activation, x); });
  }
  body([](Vector<T> t) { return Derivatives<T>{t, 1 - t * t, -2 * t * (1 - t * t)}; });
}

}  // namespace
}  // namespace deepmd
