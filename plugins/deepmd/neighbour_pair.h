// The row of the environment matrix for one atom and one neighbour, and its gradient.
//
// With p = r + protection and s = switch(r) / p, the row is (s, s x / p, s y / p, s z / p).
#pragma once

#include <array>

#include "abi.h"
#include "dual.h"

namespace deepmd {
namespace {

// The switch function falls from 1 at `start` to 0 at `start + 1 / steepness`.
template <class T>
struct RadialFunction {
  RadialFunction(double cutoff, double start, double protection)
      : start(start), steepness(1 / (cutoff - start)), protection(protection) {}

  T start, steepness, protection;
};

inline void check_radial_function(const ShapeRule& rule, double cutoff, double start,
                                  double protection) {
  rule.require(start < cutoff, "smooth_start is %g. Use a distance below the cutoff, %g.", start,
               cutoff);
  rule.require(protection >= 0, "protection is %g. Use a distance of 0 or more.", protection);
}

// N is T or Dual<T>.
template <class T, class N = T>
struct NeighbourPair {
  NeighbourPair(std::array<N, 3> x, RadialFunction<T> radial) : vector(x) {
    using std::sqrt;
    r = sqrt(x[0] * x[0] + x[1] * x[1] + x[2] * x[2]);
    const N u = std::clamp((r - radial.start) * radial.steepness, N(0), N(1));
    const N rest = 1 - u, u_times_rest = u * rest;
    inverse = 1 / (r + radial.protection);
    // In this factored form the switch keeps its relative accuracy, and its sign, near the cutoff.
    switched = rest * rest * rest * ((6 * u + 3) * u + 1);
    switch_slope = -30 * u_times_rest * u_times_rest * radial.steepness;
    s = switched * inverse;
    slope = (switch_slope - s) * inverse;
  }

  std::array<N, 4> row() const {
    const N q = s * inverse;
    return {s, q * vector[0], q * vector[1], q * vector[2]};
  }

  // Returns the gradient with respect to the vector, given the gradient `d` of the row, and the
  // derivative `other` with respect to r of anything else that depends on the vector.
  std::array<N, 3> gradient(const std::array<N, 4>& d, N other = 0) const {
    const N q = s * inverse;
    const N along = d[1] * vector[0] + d[2] * vector[1] + d[3] * vector[2];
    const N radial = (d[0] * slope + along * (slope - q) * inverse + other) / r;
    return {q * d[1] + radial * vector[0], q * d[2] + radial * vector[1],
            q * d[3] + radial * vector[2]};
  }

  std::array<N, 3> vector;
  // `inverse` is 1 / p. The slopes are the derivatives of the switch and of s with respect to r.
  N r, inverse, switched, switch_slope, s, slope;
};

// Returns the vector `x` as dual numbers that move along `direction`.
template <class T>
std::array<Dual<T>, 3> moving_along(const T* x, const T* direction) {
  return {{{x[0], direction[0]}, {x[1], direction[1]}, {x[2], direction[2]}}};
}

}  // namespace
}  // namespace deepmd
