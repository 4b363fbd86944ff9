// Dual numbers, for forward-mode differentiation. A kernel that is written for a generic number
// type gives its own directional derivative when it runs on them.
#pragma once

#include <cmath>

namespace deepmd {
// The SIMD kernels include this file once for each instruction set, so it has internal linkage.
namespace {

// A value with its derivative in one direction. T is a floating-point type or a SIMD vector. An
// operand that is not a Dual is a constant.
template <class T>
struct Dual {
  T value, slope;

  Dual(T value = T(), T slope = T()) : value(value), slope(slope) {}

  friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
  friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.value * b.slope + a.slope * b.value};
  }
  friend Dual operator/(Dual a, Dual b) {
    return {a.value / b.value, (a.slope - a.value / b.value * b.slope) / b.value};
  }
  friend Dual operator+(Dual a, T b) { return {a.value + b, a.slope}; }
  friend Dual operator-(Dual a, T b) { return {a.value - b, a.slope}; }
  friend Dual operator*(Dual a, T b) { return {a.value * b, a.slope * b}; }
  friend Dual operator*(T a, Dual b) { return b * a; }
};

template <class T>
bool operator<(Dual<T> a, Dual<T> b) {
  return a.value < b.value;
}

template <class T>
Dual<T> sqrt(Dual<T> a) {
  return {std::sqrt(a.value), a.slope / (2 * std::sqrt(a.value))};
}

}  // namespace
}  // namespace deepmd
