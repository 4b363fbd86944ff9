// prod_env_mat computes the normalised environment matrix of atoms of one type.
//
//   vectors (rows, slots, 3), counts (rows, types), mean and deviation (types, 4)
//   env (rows, slots, 4)   (row - mean) / deviation, with the row that neighbour_pair.h defines
//
// An empty slot has s = 0. A filled slot of an excluded type is zero after normalisation.
//
// Slots are independent, so the kernels are scalar loops, and threads take at least 8 rows each.
// The gradient is written by hand. The second derivative runs the same code on dual numbers.
#include "neighbour_pair.h"
#include "ops.h"

namespace deepmd {
namespace {

// One atom's slots for one neighbour type. The slots from `begin` to `filled_end` are filled.
template <class T>
struct EnvSection {
  int64_t begin, filled_end, end;
  bool is_excluded;
  std::array<T, 4> mean, scale;
  RadialFunction<T> radial;
  const T* vectors;

  NeighbourPair<T> pair(int64_t slot) const {
    const T* x = vectors + 3 * slot;
    return {{x[0], x[1], x[2]}, radial};
  }

  std::array<T, 4> scaled(const T* row) const {
    return {row[0] * scale[0], row[1] * scale[1], row[2] * scale[2], row[3] * scale[3]};
  }

  // The end of the slots whose rows depend on their vectors.
  int64_t active_end() const { return is_excluded ? begin : filled_end; }
};

// Calls `body(section)` in parallel for each atom and neighbour type.
template <class T, class Body>
int for_sections(const tenon_call* call, Body body) {
  const double cutoff = call->attributes[0].real, start = call->attributes[1].real;
  const Integers sel = integers(call->attributes[2]), excluded = integers(call->attributes[3]);
  return parallel(call, call->inputs[0].shape[0], 8, [&](int64_t begin, int64_t end, int) {
    EnvSection<T> section{.end = begin * sum(sel),
                          .radial = {cutoff, start, call->attributes[4].real},
                          .vectors = input<T>(call, 0)};
    for (int64_t i = begin * sel.size(); i < end * std::ssize(sel); ++i) {
      const int64_t type = i % sel.size();
      section.begin = section.end;
      section.filled_end = section.begin + filled_slots(input<int32_t>(call, 1)[i], sel[type]);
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
  return for_sections<T>(call, [=](const EnvSection<T> section) {
    const auto write = [&](int64_t slot, std::array<T, 4> row) {
      for (int k = 0; k < 4; ++k) env[4 * slot + k] = (row[k] - section.mean[k]) * section.scale[k];
    };
    for (int64_t slot = section.begin; slot < section.active_end(); ++slot) {
      write(slot, section.pair(slot).row());
    }
    for (int64_t slot = section.active_end(); slot < section.filled_end; ++slot) {
      write(slot, section.mean);
    }
    for (int64_t slot = section.filled_end; slot < section.end; ++slot) write(slot, {});
  });
}

template <class T>
int backward(const tenon_call* call) {
  const T* grad = input<T>(call, 4);
  T* result = output<T>(call, 0);
  return for_sections<T>(call, [=](const EnvSection<T> section) {
    for (int64_t slot = section.begin; slot < section.active_end(); ++slot) {
      const auto gradient = section.pair(slot).gradient(section.scaled(grad + 4 * slot));
      for (int k = 0; k < 3; ++k) result[3 * slot + k] = gradient[k];
    }
    std::fill(result + 3 * section.active_end(), result + 3 * section.end, 0);
  });
}

// Differentiates `backward`. Its gradients with respect to vectors and grad are the directional
// derivatives of `backward` and of `forward` along `direction`.
template <class T>
int second(const tenon_call* call) {
  const T *grad = input<T>(call, 4), *direction = input<T>(call, 5);
  T *grad_vectors = output<T>(call, 0), *grad_grad = output<T>(call, 1);
  return for_sections<T>(call, [=](const EnvSection<T> section) {
    for (int64_t slot = section.begin; slot < section.active_end(); ++slot) {
      const NeighbourPair<T, Dual<T>> pair(
          moving_along(section.vectors + 3 * slot, direction + 3 * slot), section.radial);
      const auto d = section.scaled(grad + 4 * slot);
      const auto gradient = pair.gradient({d[0], d[1], d[2], d[3]});
      const auto row = pair.row();
      for (int k = 0; k < 3; ++k) grad_vectors[3 * slot + k] = gradient[k].slope;
      for (int k = 0; k < 4; ++k) grad_grad[4 * slot + k] = row[k].slope * section.scale[k];
    }
    std::fill(grad_vectors + 3 * section.active_end(), grad_vectors + 3 * section.end, 0);
    std::fill(grad_grad + 4 * section.active_end(), grad_grad + 4 * section.end, 0);
  });
}

template <int Order>
int shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const Integers sel = rule.sel(2);
  const tenon_attribute* attributes = raw_rule->attributes;
  check_radial_function(rule, attributes[0].real, attributes[1].real, attributes[4].real);
  rule.require(raw_rule->attributes[3].count == std::ssize(sel),
               "excluded has %lld entries. Give one for each of the %zu types.",
               static_cast<long long>(raw_rule->attributes[3].count), sel.size());
  const DLDataType dtype = rule.float_dtype(0);
  const tenon_size rows = rule.size(0, 0), types = rule(std::ssize(sel)), slots = rule(sum(sel));
  const ShapeRule::Sizes vectors{rows, slots, rule(3)}, env{rows, slots, rule(4)};
  rule.input(0, "vectors", dtype, vectors);
  rule.input(1, "counts", kInt32, {rows, types});
  rule.input(2, "mean", dtype, {types, rule(4)});
  rule.input(3, "deviation", dtype, {types, rule(4)});
  if (Order > 0) rule.input(4, "grad", dtype, env);
  if (Order > 1) rule.input(5, "direction", dtype, vectors);
  rule.output(0, dtype, Order > 0 ? vectors : env);
  if (Order > 1) rule.output(1, dtype, env);
  return TENON_OK;
}

constexpr tenon_attribute kAttributes[]{required("cutoff", TENON_REAL),
                                        required("smooth_start", TENON_REAL),
                                        required("sel", TENON_INTEGERS),
                                        required("excluded", TENON_INTEGERS),
                                        {.name = "protection", .kind = TENON_REAL, .real = 0}};

constexpr tenon_op kOps[]{
    {"prod_env_mat", 2, "vectors counts mean deviation", "env", kAttributes, 5, shape<0>,
     dispatch_dtype<forward<float>, forward<double>>, nullptr, nullptr, "prod_env_mat_gradient",
     "vectors counts mean deviation grad:env", "vectors"},
    {"prod_env_mat_gradient", 2, "vectors counts mean deviation grad", "result", kAttributes, 5,
     shape<1>, dispatch_dtype<backward<float>, backward<double>>, nullptr, nullptr,
     "prod_env_mat_second", "vectors counts mean deviation grad grad:result", "vectors grad"},
    {"prod_env_mat_second", 2, "vectors counts mean deviation grad direction", "of_vectors of_grad",
     kAttributes, 5, shape<2>, dispatch_dtype<second<float>, second<double>>}};

}  // namespace

std::span<const tenon_op> environment_ops() { return kOps; }

}  // namespace deepmd
