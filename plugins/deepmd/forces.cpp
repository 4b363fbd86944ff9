// prod_force and prod_virial sum the energy's gradients with respect to the pair vectors.
//
//   pairs and vectors (frames, atoms, slots, 3), index (frames, atoms, slots), -1 where empty
//   force (frames, atoms, 3)    a pair adds its gradient to the atom, and subtracts it from the
//                               neighbour
//   virial (frames, atoms, 9)   a pair subtracts outer(gradient, vector) from the neighbour alone,
//                               as in DeePMD-kit
//
// Both ops scatter. One task covers one Cartesian axis of one frame and accumulates in float64, so
// there are no atomics and the result does not depend on the thread count. Their gradients gather,
// and threads take at least 64 atoms each.
#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

// Calls `body(slot, atom, neighbour)` for the filled slots of the atoms from `begin` to `end`. All
// of these indices run through all frames.
template <class Body>
void for_pairs(const tenon_call* call, int64_t begin, int64_t end, Body body) {
  const int64_t atoms = call->inputs[1].shape[1], slots = call->inputs[1].shape[2];
  const int32_t* index = input<int32_t>(call, 1);
  for (int64_t atom = begin; atom < end; ++atom) {
    const int64_t first = atom - atom % atoms;
    for (int64_t slot = atom * slots; slot < (atom + 1) * slots; ++slot) {
      if (index[slot] >= atoms) {
        call->fail(call,
                   "neighbour %d is not an atom: there are %lld. Pass the index that "
                   "neighbour_list returned.",
                   index[slot], static_cast<long long>(atoms));
        return;
      }
      if (index[slot] >= 0) body(slot, atom, first + index[slot]);
    }
  }
}

// Accumulates `Width` values for each atom and axis. `body` adds one pair's contribution.
template <class T, int Width, class Body>
int scatter(const tenon_call* call, Body body) {
  const int64_t frames = call->inputs[1].shape[0], atoms = call->inputs[1].shape[1];
  double* const scratch = static_cast<double*>(call->scratch);
  return parallel(call, frames * 3, 1, [&](int64_t begin, int64_t end, int worker) {
    double* sums = scratch + worker * atoms * Width;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / 3 * atoms, axis = task % 3;
      std::fill_n(sums, atoms * Width, 0);
      for_pairs(call, first, first + atoms, [&](int64_t slot, int64_t atom, int64_t neighbour) {
        body(slot, input<T>(call, 0)[3 * slot + axis], sums + (atom - first) * Width,
             sums + (neighbour - first) * Width);
      });
      for (int64_t atom = 0; atom < atoms; ++atom) {
        T* to = output<T>(call, 0) + ((first + atom) * 3 + axis) * Width;
        std::copy_n(sums + atom * Width, Width, to);
      }
    }
  });
}

int64_t scatter_bytes(const tenon_call* call) {
  const int64_t* shape = call->inputs[1].shape;
  return std::min<int64_t>(call->threads, 3 * shape[0]) * shape[1] * 3 * sizeof(double);
}

// Zeroes the `Outputs` per-pair outputs, and calls `body` to write their filled slots.
template <class T, int Outputs, class Body>
int gather(const tenon_call* call, Body body) {
  const int64_t* shape = call->inputs[1].shape;
  return parallel(call, shape[0] * shape[1], 64, [&](int64_t begin, int64_t end, int) {
    for (int index = 0; index < Outputs; ++index) {
      std::fill_n(output<T>(call, index) + 3 * begin * shape[2], 3 * (end - begin) * shape[2], 0);
    }
    for_pairs(call, begin, end, body);
  });
}

template <class T>
int force(const tenon_call* call) {
  return scatter<T, 1>(call, [](int64_t, T gradient, double* centre, double* neighbour) {
    *centre += gradient;
    *neighbour -= gradient;
  });
}

template <class T>
int force_gradient(const tenon_call* call) {
  const T* grad = input<T>(call, 0);
  T* pairs = output<T>(call, 0);
  return gather<T, 1>(call, [=](int64_t slot, int64_t atom, int64_t neighbour) {
    for (int k = 0; k < 3; ++k) pairs[3 * slot + k] = grad[3 * atom + k] - grad[3 * neighbour + k];
  });
}

template <class T>
int virial(const tenon_call* call) {
  const T* vectors = input<T>(call, 2);
  return scatter<T, 3>(call, [=](int64_t slot, T gradient, double*, double* neighbour) {
    for (int k = 0; k < 3; ++k) neighbour[k] -= gradient * vectors[3 * slot + k];
  });
}

template <class T>
int virial_gradient(const tenon_call* call) {
  const T *pairs = input<T>(call, 0), *vectors = input<T>(call, 2), *grad = input<T>(call, 3);
  T *grad_pairs = output<T>(call, 0), *grad_vectors = output<T>(call, 1);
  return gather<T, 2>(call, [=](int64_t slot, int64_t, int64_t neighbour) {
    for (int a = 0; a < 3; ++a) {
      for (int b = 0; b < 3; ++b) {
        grad_pairs[3 * slot + a] -= grad[9 * neighbour + 3 * a + b] * vectors[3 * slot + b];
        grad_vectors[3 * slot + b] -= grad[9 * neighbour + 3 * a + b] * pairs[3 * slot + a];
      }
    }
  });
}

enum class ForceOp { force, force_gradient, virial, virial_gradient };

template <ForceOp op>
int shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const DLDataType dtype = rule.float_dtype(0);
  const tenon_size frames = rule.size(1, 0), atoms = rule.size(1, 1), slots = rule.size(1, 2);
  const ShapeRule::Sizes pairs{frames, atoms, slots, rule(3)};
  const ShapeRule::Sizes result{frames, atoms, rule(op < ForceOp::virial ? 3 : 9)};
  const bool is_gradient = op == ForceOp::force_gradient || op == ForceOp::virial_gradient;
  rule.input(0, "the first input", dtype, op == ForceOp::force_gradient ? result : pairs);
  rule.input(1, "index", kInt32, {frames, atoms, slots});
  if (op >= ForceOp::virial) rule.input(2, "vectors", dtype, pairs);
  rule.output(0, dtype, is_gradient ? pairs : result);
  if (op == ForceOp::virial_gradient) {
    rule.input(3, "grad", dtype, result);
    rule.output(1, dtype, pairs);
  }
  return TENON_OK;
}

constexpr tenon_op kOps[]{
    {"prod_force", 1, "pairs index", "force", nullptr, 0, shape<ForceOp::force>,
     dispatch_dtype<force<float>, force<double>>, nullptr, scatter_bytes, "prod_force_gradient",
     "grad:force index", "pairs"},
    {"prod_force_gradient", 1, "grad index", "pairs", nullptr, 0, shape<ForceOp::force_gradient>,
     dispatch_dtype<force_gradient<float>, force_gradient<double>>, nullptr, nullptr, "prod_force",
     "grad:pairs index", "grad"},
    {"prod_virial", 1, "pairs index vectors", "virial", nullptr, 0, shape<ForceOp::virial>,
     dispatch_dtype<virial<float>, virial<double>>, nullptr, scatter_bytes, "prod_virial_gradient",
     "pairs index vectors grad:virial", "pairs vectors"},
    {"prod_virial_gradient", 1, "pairs index vectors grad", "of_pairs of_vectors", nullptr, 0,
     shape<ForceOp::virial_gradient>,
     dispatch_dtype<virial_gradient<float>, virial_gradient<double>>}};

}  // namespace

std::span<const tenon_op> force_ops() { return kOps; }

}  // namespace deepmd
