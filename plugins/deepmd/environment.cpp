// prod_env_mat: the normalised environment matrix of atoms of one type, and its two derivatives.
//
//   vectors (rows, slots, 3), counts (rows, types), mean and deviation (types, 4)
//   env (rows, slots, 4)   ((s, s x / r, s y / r, s z / r) - mean) / deviation, s = switch(r) / r
//
// An empty slot has s = 0. A filled one of an excluded type is zero after normalisation.
#include <array>
#include <cmath>

#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

// A number with its derivative in one direction.
template <class T>
struct Dual {
  T value = 0, slope = 0;

  Dual(T value = 0, T slope = 0) : value(value), slope(slope) {}

  friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
  friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.value * b.slope + a.slope * b.value};
  }
  friend Dual operator/(Dual a, Dual b) {
    return {a.value / b.value, (a.slope - a.value / b.value * b.slope) / b.value};
  }
  friend bool operator<(Dual a, Dual b) { return a.value < b.value; }
  friend Dual sqrt(Dual a) { return {std::sqrt(a.value), a.slope / (2 * std::sqrt(a.value))}; }
};

template <class N>
struct Pair {
  std::array<N, 3> vector;
  N inverse, s, slope;

  // The switch falls from 1 to 0 over 1 / `steepness`, from `start` on.
  Pair(std::array<N, 3> x, N start, N steepness) : vector(x) {
    using std::sqrt;
    const N r = sqrt(x[0] * x[0] + x[1] * x[1] + x[2] * x[2]);
    const N u = std::clamp((r - start) * steepness, N(0), N(1)), both = u * (1 - u);
    inverse = 1 / r;
    s = (u * u * u * ((15 - 6 * u) * u - 10) + 1) * inverse;
    slope = (-30 * both * both * steepness - s) * inverse;
  }

  std::array<N, 4> row() const {
    const N q = s * inverse;
    return {s, q * vector[0], q * vector[1], q * vector[2]};
  }

  // With respect to the vector, given that with respect to the row.
  std::array<N, 3> gradient(const std::array<N, 4>& d) const {
    const N q = s * inverse, along = d[1] * vector[0] + d[2] * vector[1] + d[3] * vector[2];
    const N radial = (d[0] * slope + along * (slope - q) * inverse) * inverse;
    return {q * d[1] + radial * vector[0], q * d[2] + radial * vector[1],
            q * d[3] + radial * vector[2]};
  }
};

// One atom's slots of one type. Those from `begin` to `middle` are filled.
template <class T>
struct Section {
  int64_t begin, middle, end;
  bool is_excluded;
  std::array<T, 4> mean, scale;
  T start, steepness;
  const T* vectors;

  Pair<T> pair(int64_t slot) const {
    const T* x = vectors + 3 * slot;
    return {{x[0], x[1], x[2]}, start, steepness};
  }

  std::array<T, 4> scaled(const T* row) const {
    return {row[0] * scale[0], row[1] * scale[1], row[2] * scale[2], row[3] * scale[3]};
  }

  // The slots before this one depend on their vectors.
  int64_t live() const { return is_excluded ? begin : middle; }
};

template <class T, class Body>
int for_sections(const tenon_call* call, Body body) {
  const double cutoff = call->attributes[0].real, start = call->attributes[1].real;
  const Integers sel = integers(call->attributes[2]), excluded = integers(call->attributes[3]);
  return parallel(call, call->inputs[0].shape[0], 8, [&](int64_t begin, int64_t end, int) {
    Section<T> section{.end = begin * sum(sel),
                       .start = T(start),
                       .steepness = T(1 / (cutoff - start)),
                       .vectors = input<T>(call, 0)};
    for (int64_t at = begin * sel.size(); at < end * std::ssize(sel); ++at) {
      const int64_t type = at % sel.size();
      section.begin = section.end;
      section.middle = section.begin + filled(input<int32_t>(call, 1)[at], sel[type]);
      section.end += sel[type];
      section.is_excluded = excluded[type];
      for (int k = 0; k < 4; ++k) {
        section.mean[k] = input<T>(call, 2)[4 * type + k];
        section.scale[k] = 1 / input<T>(call, 3)[4 * type + k];
      }
      body(section);
    }
  });
}

template <class T>
int forward(const tenon_call* call) {
  T* env = output<T>(call, 0);
  return for_sections<T>(call, [=](const Section<T> at) {
    const auto write = [&](int64_t slot, std::array<T, 4> row) {
      for (int k = 0; k < 4; ++k) env[4 * slot + k] = (row[k] - at.mean[k]) * at.scale[k];
    };
    for (int64_t slot = at.begin; slot < at.live(); ++slot) write(slot, at.pair(slot).row());
    for (int64_t slot = at.live(); slot < at.middle; ++slot) write(slot, at.mean);
    for (int64_t slot = at.middle; slot < at.end; ++slot) write(slot, {});
  });
}

template <class T>
int backward(const tenon_call* call) {
  const T* grad = input<T>(call, 4);
  T* result = output<T>(call, 0);
  return for_sections<T>(call, [=](const Section<T> at) {
    for (int64_t slot = at.begin; slot < at.live(); ++slot) {
      const auto gradient = at.pair(slot).gradient(at.scaled(grad + 4 * slot));
      for (int k = 0; k < 3; ++k) result[3 * slot + k] = gradient[k];
    }
    std::fill(result + 3 * at.live(), result + 3 * at.end, 0);
  });
}

// The gradients of `backward`, which are derivatives of it and of `forward` in one direction.
template <class T>
int second(const tenon_call* call) {
  const T *grad = input<T>(call, 4), *direction = input<T>(call, 5);
  T *of_vectors = output<T>(call, 0), *of_grad = output<T>(call, 1);
  return for_sections<T>(call, [=](const Section<T> at) {
    for (int64_t slot = at.begin; slot < at.live(); ++slot) {
      const T *x = at.vectors + 3 * slot, *v = direction + 3 * slot;
      const Pair<Dual<T>> pair({{{x[0], v[0]}, {x[1], v[1]}, {x[2], v[2]}}}, at.start,
                               at.steepness);
      const auto d = at.scaled(grad + 4 * slot);
      const auto gradient = pair.gradient({d[0], d[1], d[2], d[3]});
      const auto row = pair.row();
      for (int k = 0; k < 3; ++k) of_vectors[3 * slot + k] = gradient[k].slope;
      for (int k = 0; k < 4; ++k) of_grad[4 * slot + k] = row[k].slope * at.scale[k];
    }
    std::fill(of_vectors + 3 * at.live(), of_vectors + 3 * at.end, 0);
    std::fill(of_grad + 4 * at.live(), of_grad + 4 * at.end, 0);
  });
}

template <int Order>
int shape(tenon_rule* given) {
  const Rule rule(given);
  const Integers sel = rule.sel(2);
  rule.require(given->attributes[1].real < given->attributes[0].real, "smooth_start < cutoff");
  rule.require(given->attributes[3].count == std::ssize(sel), "one of `excluded` for each type");
  const DLDataType real = rule.real(0);
  const tenon_size rows = rule.size(0, 0), types = rule(std::ssize(sel)), slots = rule(sum(sel));
  const Rule::Sizes vectors{rows, slots, rule(3)}, env{rows, slots, rule(4)};
  rule.input(0, "vectors", real, vectors);
  rule.input(1, "counts", kInt32, {rows, types});
  rule.input(2, "mean", real, {types, rule(4)});
  rule.input(3, "deviation", real, {types, rule(4)});
  if (Order > 0) rule.input(4, "grad", real, env);
  if (Order > 1) rule.input(5, "direction", real, vectors);
  rule.output(0, real, Order > 0 ? vectors : env);
  if (Order > 1) rule.output(1, real, env);
  return TENON_OK;
}

constexpr tenon_attribute kAttributes[]{
    required("cutoff", TENON_REAL), required("smooth_start", TENON_REAL),
    required("sel", TENON_INTEGERS), required("excluded", TENON_INTEGERS)};

constexpr tenon_op kOps[]{
    {"prod_env_mat", 1, "vectors counts mean deviation", "env", kAttributes, 4, shape<0>,
     by_dtype<forward<float>, forward<double>>, nullptr, nullptr, "prod_env_mat_gradient",
     "vectors counts mean deviation grad:env", "vectors"},
    {"prod_env_mat_gradient", 1, "vectors counts mean deviation grad", "result", kAttributes, 4,
     shape<1>, by_dtype<backward<float>, backward<double>>, nullptr, nullptr, "prod_env_mat_second",
     "vectors counts mean deviation grad grad:result", "vectors grad"},
    {"prod_env_mat_second", 1, "vectors counts mean deviation grad direction", "of_vectors of_grad",
     kAttributes, 4, shape<2>, by_dtype<second<float>, second<double>>}};

}  // namespace

std::span<const tenon_op> environment_ops() { return kOps; }

}  // namespace deepmd
