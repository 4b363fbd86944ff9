// prod_env_mat_mixed computes the normalised environment matrix in the mixed layout, and each
// slot's weight w.
//
//   vectors (rows, slots, 3), neighbour_types (rows, slots), atom_types (rows)
//   mean and deviation (types, 4)   indexed by the centre atom's type
//   excluded (types, types)         int32; nonzero for an excluded pair of centre and neighbour
//   env (rows, slots, 5)            (row - mean) / deviation, then w
//
// neighbour_pair.h defines the row. An empty slot has a row of zeros, and w = 0. In a filled slot,
// `weight` selects w:
//
//   "one"      1
//   "switch"   switch(r)
//   "cubic"    1 - clamp(1 - weight_radius s, 0, 1)^3
//
// `exclusion` selects what an excluded slot has after normalisation:
//
//   "zero"     zeros in all five columns
//   "mean"     mean[0] in the first four columns, and w = 0
//   "row"      zeros in the first four columns, and its usual w
//
// The vectors and the arithmetic are float64, since attention normalises the tiny rows near the
// cutoff. The other floats are all float32 or all float64.
//
// Slots are independent, so the kernels are scalar loops, and threads take at least 8 rows each.
#include "mixed.h"
#include "neighbour_pair.h"
#include "ops.h"

namespace deepmd {
namespace {

enum { kVectors, kSlotTypes, kRowTypes, kMean, kDeviation, kExcluded, kEnvGrad, kEnvDirection };
enum { kCutoff, kSmoothStart, kProtection, kWeightName, kWeightRadius, kExclusionName };

enum class Weight { one, switched, cubic };
enum class Exclusion { zero, mean, row };
using Names = std::array<std::string_view, 3>;
constexpr Names kWeightNames{"one", "switch", "cubic"}, kExclusionNames{"zero", "mean", "row"};

// Returns the enumerator that a text attribute names, or one past the last.
template <class Enum>
Enum named(const Names& names, const tenon_attribute& attribute) {
  return static_cast<Enum>(std::ranges::find(names, attribute.text) - names.begin());
}

enum class SlotState { empty, excluded, active };

// What the slots of one row share.
struct EnvRow {
  // Returns w, and its derivative with respect to r.
  template <class N>
  std::array<N, 2> weight(const NeighbourPair<double, N>& pair) const {
    if (form == Weight::one) return {N(1), N(0)};
    if (form == Weight::switched) return {pair.switched, pair.switch_slope};
    const N x = pair.s * weight_radius;
    if (x < N(0) || N(1) < x) return {N(N(1) < x), N(0)};
    return {((x - 3) * x + 3) * x, (1 - x) * (1 - x) * (3 * weight_radius) * pair.slope};
  }

  template <class N, class T>
  std::array<N, 3> gradient(const NeighbourPair<double, N>& pair, const T* grad) const {
    return pair.gradient(
        {grad[0] * scale[0], grad[1] * scale[1], grad[2] * scale[2], grad[3] * scale[3]},
        weight(pair)[1] * double(grad[4]));
  }

  NeighbourPair<double> pair(const double* x) const { return {{x[0], x[1], x[2]}, radial}; }

  RadialFunction<double> radial;
  Weight form;
  double weight_radius;
  Exclusion exclusion;
  std::array<double, 4> mean, scale;
};

// Calls `body(row, slot, state)` in parallel for each slot, which is counted through all rows.
template <class T, class Body>
int for_slots(const tenon_call* call, Body body) {
  const tenon_attribute* attributes = call->attributes;
  const int64_t slots = call->inputs[kVectors].shape[1], types = call->inputs[kMean].shape[0];
  return parallel(call, call->inputs[kVectors].shape[0], 8, [&](int64_t begin, int64_t end, int) {
    EnvRow shared{
        {attributes[kCutoff].real, attributes[kSmoothStart].real, attributes[kProtection].real},
        named<Weight>(kWeightNames, attributes[kWeightName]),
        attributes[kWeightRadius].real,
        named<Exclusion>(kExclusionNames, attributes[kExclusionName])};
    for (int64_t row = begin; row < end; ++row) {
      const int64_t centre = input<int32_t>(call, kRowTypes)[row];
      if (!check_type(call, centre, types)) return;
      for (int k = 0; k < 4; ++k) {
        shared.mean[k] = input<T>(call, kMean)[4 * centre + k];
        shared.scale[k] = 1.0 / input<T>(call, kDeviation)[4 * centre + k];
      }
      const int32_t* excluded = input<int32_t>(call, kExcluded) + centre * types;
      for (int64_t slot = row * slots; slot < (row + 1) * slots; ++slot) {
        const int32_t type = input<int32_t>(call, kSlotTypes)[slot];
        if (type >= 0 && !check_type(call, type, types)) return;
        if (type >= 0 && excluded[type] && shared.exclusion == Exclusion::row) {
          EnvRow without_row = shared;
          without_row.scale = {};
          body(without_row, slot, SlotState::active);
          continue;
        }
        body(shared, slot,
             type < 0         ? SlotState::empty
             : excluded[type] ? SlotState::excluded
                              : SlotState::active);
      }
    }
  });
}

template <class T>
int forward(const tenon_call* call) {
  const double* vectors = input<double>(call, kVectors);
  T* env = output<T>(call, 0);
  return for_slots<T>(call, [=](const EnvRow& shared, int64_t slot, SlotState state) {
    T* to = env + kMixedColumns * slot;
    to[4] = 0;
    if (state == SlotState::excluded) {
      std::fill_n(to, 4, shared.exclusion == Exclusion::mean ? shared.mean[0] : 0);
      return;
    }
    std::array<double, 4> row{};
    if (state == SlotState::active) {
      const NeighbourPair<double> pair = shared.pair(vectors + 3 * slot);
      row = pair.row();
      to[4] = shared.weight(pair)[0];
    }
    for (int k = 0; k < 4; ++k) to[k] = (row[k] - shared.mean[k]) * shared.scale[k];
  });
}

template <class T>
int backward(const tenon_call* call) {
  const double* vectors = input<double>(call, kVectors);
  const T* grad = input<T>(call, kEnvGrad);
  double* result = output<double>(call, 0);
  return for_slots<T>(call, [=](const EnvRow& shared, int64_t slot, SlotState state) {
    std::array<double, 3> gradient{};
    if (state == SlotState::active) {
      gradient = shared.gradient(shared.pair(vectors + 3 * slot), grad + kMixedColumns * slot);
    }
    for (int k = 0; k < 3; ++k) result[3 * slot + k] = gradient[k];
  });
}

// Differentiates `backward`, as prod_env_mat_second does.
template <class T>
int second(const tenon_call* call) {
  const double* vectors = input<double>(call, kVectors);
  const T* grad = input<T>(call, kEnvGrad);
  const double* direction = input<double>(call, kEnvDirection);
  return for_slots<T>(call, [=](const EnvRow& shared, int64_t slot, SlotState state) {
    double* grad_vectors = output<double>(call, 0) + 3 * slot;
    T* grad_grad = output<T>(call, 1) + kMixedColumns * slot;
    std::fill_n(grad_vectors, 3, 0);
    std::fill_n(grad_grad, kMixedColumns, 0);
    if (state != SlotState::active) return;
    const NeighbourPair<double, Dual<double>> pair(
        moving_along(vectors + 3 * slot, direction + 3 * slot), shared.radial);
    const auto gradient = shared.gradient(pair, grad + kMixedColumns * slot);
    const auto row = pair.row();
    for (int k = 0; k < 3; ++k) grad_vectors[k] = gradient[k].slope;
    for (int k = 0; k < 4; ++k) grad_grad[k] = row[k].slope * shared.scale[k];
    grad_grad[4] = shared.weight(pair)[0].slope;
  });
}

template <int Order>
int shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const tenon_attribute* attributes = raw_rule->attributes;
  check_radial_function(rule, attributes[kCutoff].real, attributes[kSmoothStart].real,
                        attributes[kProtection].real);
  rule.require(named<Weight>(kWeightNames, attributes[kWeightName]) <= Weight::cubic,
               "weight is %s. Use one, switch or cubic.", attributes[kWeightName].text);
  rule.require(named<Exclusion>(kExclusionNames, attributes[kExclusionName]) <= Exclusion::row,
               "exclusion is %s. Use zero, mean or row.", attributes[kExclusionName].text);
  const DLDataType dtype = rule.float_dtype(kMean);
  const tenon_size rows = rule.size(kVectors, 0), slots = rule.size(kVectors, 1);
  const tenon_size types = rule.size(kMean, 0);
  const ShapeRule::Sizes vectors{rows, slots, rule(3)}, env{rows, slots, rule(kMixedColumns)};
  rule.input(kVectors, "vectors", kFloat64, vectors);
  rule.input(kSlotTypes, "neighbour_types", kInt32, {rows, slots});
  rule.input(kRowTypes, "atom_types", kInt32, {rows});
  rule.input(kMean, "mean", dtype, {types, rule(4)});
  rule.input(kDeviation, "deviation", dtype, {types, rule(4)});
  rule.input(kExcluded, "excluded", kInt32, {types, types});
  if (Order > 0) rule.input(kEnvGrad, "grad", dtype, env);
  if (Order > 1) rule.input(kEnvDirection, "direction", kFloat64, vectors);
  rule.output(0, Order > 0 ? kFloat64 : dtype, Order > 0 ? vectors : env);
  if (Order > 1) rule.output(1, dtype, env);
  return TENON_OK;
}

template <int (*Float32Kernel)(const tenon_call*), int (*Float64Kernel)(const tenon_call*)>
int with_dtype_of_mean(const tenon_call* call) {
  return call->inputs[kMean].dtype.bits == 32 ? Float32Kernel(call) : Float64Kernel(call);
}

constexpr tenon_attribute kAttributes[]{
    required("cutoff", TENON_REAL),        required("smooth_start", TENON_REAL),
    required("protection", TENON_REAL),    required("weight", TENON_TEXT),
    required("weight_radius", TENON_REAL), required("exclusion", TENON_TEXT)};

#define INPUTS "vectors neighbour_types atom_types mean deviation excluded"
constexpr tenon_op kOps[]{
    {"prod_env_mat_mixed", 1, INPUTS, "env", kAttributes, 6, shape<0>,
     with_dtype_of_mean<forward<float>, forward<double>>, nullptr, nullptr,
     "prod_env_mat_mixed_gradient", INPUTS " grad:env", "vectors"},
    {"prod_env_mat_mixed_gradient", 1, INPUTS " grad", "result", kAttributes, 6, shape<1>,
     with_dtype_of_mean<backward<float>, backward<double>>, nullptr, nullptr,
     "prod_env_mat_mixed_second", INPUTS " grad grad:result", "vectors grad"},
    {"prod_env_mat_mixed_second", 1, INPUTS " grad direction", "of_vectors of_grad", kAttributes, 6,
     shape<2>, with_dtype_of_mean<second<float>, second<double>>}};
#undef INPUTS

}  // namespace

std::span<const tenon_op> mixed_environment_ops() { return kOps; }

}  // namespace deepmd
