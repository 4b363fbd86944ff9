// The nets' activations, each with its first two derivatives.
#pragma once

#include <cmath>
#include <limits>
#include <numbers>

#include "../embedding.h"
#include "matrix.h"

namespace deepmd {
namespace {

// To within two roundings of 1, from exp(2 x) = 2^n (p + q) / (p - q). That ratio is Padé's, with
// an even p and an odd q, for |2 r| <= log(2) / 2. Several vectors hide each other's latency.
template <class T, int N>
[[gnu::always_inline]] inline void tanh_of(Vector<T> (&x)[N]) {
  using V = Vector<T>;
  using Bits = decltype(V{} < V{});
  constexpr int kFraction = std::numeric_limits<T>::digits - 1;
  // A sum with this is rounded to an integer, and its low bits are then 2^n's exponent field.
  constexpr T kShift = (int64_t{3} << (kFraction - 1)) + std::numeric_limits<T>::max_exponent - 1;
  V shifted[N], above[N], below[N];
  unroll<N>([&](int i) {
    x[i] = clamp<T>(x[i], 20);
    shifted[i] = x[i] * T(2 * std::numbers::log2e) + kShift;
  });
  unroll<N>([&](int i) { x[i] -= (shifted[i] - kShift) * T(std::numbers::ln2 / 2); });
  unroll<N>([&](int i) {
    const V r = x[i], s = r * r;
    const V p = kFraction > 23 ? (15 * s + 420) * s + 945 : 6 * s + 15;
    const V q = kFraction > 23 ? (s + 105) * s + 945 : s + 15;
    above[i] = p + q * r, below[i] = p - q * r;
  });
  unroll<N>([&](int i) {
    above[i] *= reinterpret_cast<V>(reinterpret_cast<Bits>(shifted[i]) << kFraction);
    x[i] = (above[i] - below[i]) / (above[i] + below[i]);
  });
}

template <class T>
Vector<T> tanh_of(Vector<T> x) {
  Vector<T> one[]{x};
  tanh_of<T>(one);
  return one[0];
}

template <class T>
struct Jet {
  Vector<T> value, slope, curve;
};

// Replaces `count` values, a multiple of kTileRows vectors, with what `expand` starts from.
template <class T>
void prepare(Activation activation, T* values, int64_t count) {
  if (activation != Activation::tanh) return;
  for (T* at = values; at < values + count; at += kTileRows * kLanes<T>) {
    Vector<T> x[kTileRows];
    unroll<kTileRows>([&](int i) { x[i] = load(at + i * kLanes<T>); });
    tanh_of<T>(x);
    unroll<kTileRows>([&](int i) { store(at + i * kLanes<T>, x[i]); });
  }
}

template <class T>
Jet<T> expand(Activation activation, Vector<T> x) {
  const Vector<T> zero{}, one = zero + 1;
  if (activation == Activation::none) return {x, one, zero};
  if (activation == Activation::relu) return {x < 0 ? zero : x, x > 0 ? one : zero, zero};
  if (activation == Activation::relu6) {
    return {x < 0 ? zero : x > 6 ? 6 * one : x, x > 0 && x < 6 ? one : zero, zero};
  }
  // The rest are made of a sigmoid. That of gelu is taken at a cubic.
  constexpr T kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr T kCubic = 0.044715 * kLinear;
  const Jet<T> u =
      activation == Activation::gelu
          ? Jet<T>{x * (kLinear + kCubic * x * x), kLinear + 3 * kCubic * x * x, 6 * kCubic * x}
          : Jet<T>{x, one, zero};
  const Vector<T> s = (1 + tanh_of<T>(u.value / 2)) / 2, bell = s * (1 - s);
  const Jet<T> gate{s, bell * u.slope, bell * ((1 - 2 * s) * u.slope * u.slope + u.curve)};
  if (activation == Activation::sigmoid) return gate;
  if (activation != Activation::softplus) {
    return {x * s, s + x * gate.slope, 2 * gate.slope + x * gate.curve};
  }
  for (int i = 0; i < kLanes<T>; ++i) {
    x[i] = std::max<T>(x[i], 0) + std::log1p(std::exp(-std::abs(x[i])));
  }
  return {x, s, bell};
}

// Calls `body` with a function from a prepared vector to its Jet, which is inline for tanh.
template <class T, class Body>
void with_activation(Activation activation, Body body) {
  if (activation != Activation::tanh) {
    return body([=](Vector<T> x) { return expand<T>(activation, x); });
  }
  body([](Vector<T> t) { return Jet<T>{t, 1 - t * t, -2 * t * (1 - t * t)}; });
}

}  // namespace
}  // namespace deepmd
