// prod_force and prod_virial: from the energy's gradient with respect to each pair's vector.
//
//   pairs and vectors (frames, atoms, slots, 3), index (frames, atoms, slots), -1 where empty
//   force (frames, atoms, 3)    an atom gains each of its pairs' gradients; the neighbour loses it
//   virial (frames, atoms, 9)   the neighbour loses outer(gradient, vector), as in DeePMD-kit
#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

// Calls `body(slot, atom, neighbour)` for the filled slots of some atoms, counted through all
// frames.
template <class Body>
void for_pairs(const tenon_call* call, int64_t begin, int64_t end, Body body) {
  const int64_t atoms = call->inputs[1].shape[1], slots = call->inputs[1].shape[2];
  const int32_t* index = input<int32_t>(call, 1);
  for (int64_t atom = begin; atom < end; ++atom) {
    const int64_t first = atom - atom % atoms;
    for (int64_t slot = atom * slots; slot < (atom + 1) * slots; ++slot) {
      if (index[slot] >= atoms) {
        call->fail(call, "neighbour %d is not an atom. Give neighbour_list's index.", index[slot]);
        return;
      }
      if (index[slot] >= 0) body(slot, atom, first + index[slot]);
    }
  }
}

// Sums into `Width` values for each atom and axis. A thread has whole axes of frames to itself.
template <class T, int Width, class Body>
int scatter(const tenon_call* call, Body body) {
  const int64_t frames = call->inputs[1].shape[0], atoms = call->inputs[1].shape[1];
  double* const scratch = static_cast<double*>(call->scratch);
  return parallel(call, frames * 3, 1, [&](int64_t begin, int64_t end, int worker) {
    double* sums = scratch + worker * atoms * Width;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / 3 * atoms, axis = task % 3;
      std::fill_n(sums, atoms * Width, 0);
      for_pairs(call, first, first + atoms, [&](int64_t slot, int64_t atom, int64_t other) {
        body(slot, input<T>(call, 0)[3 * slot + axis], sums + (atom - first) * Width,
             sums + (other - first) * Width);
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

// Writes the filled slots of `Outputs` tensors of pairs, and clears the others.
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
  return scatter<T, 1>(call, [](int64_t, T gradient, double* own, double* other) {
    *own += gradient;
    *other -= gradient;
  });
}

template <class T>
int force_gradient(const tenon_call* call) {
  const T* grad = input<T>(call, 0);
  T* pairs = output<T>(call, 0);
  return gather<T, 1>(call, [=](int64_t slot, int64_t atom, int64_t other) {
    for (int k = 0; k < 3; ++k) pairs[3 * slot + k] = grad[3 * atom + k] - grad[3 * other + k];
  });
}

template <class T>
int virial(const tenon_call* call) {
  const T* vectors = input<T>(call, 2);
  return scatter<T, 3>(call, [=](int64_t slot, T gradient, double*, double* other) {
    for (int k = 0; k < 3; ++k) other[k] -= gradient * vectors[3 * slot + k];
  });
}

template <class T>
int virial_gradient(const tenon_call* call) {
  const T *pairs = input<T>(call, 0), *vectors = input<T>(call, 2), *grad = input<T>(call, 3);
  T *of_pairs = output<T>(call, 0), *of_vectors = output<T>(call, 1);
  return gather<T, 2>(call, [=](int64_t slot, int64_t, int64_t other) {
    for (int a = 0; a < 3; ++a) {
      for (int b = 0; b < 3; ++b) {
        of_pairs[3 * slot + a] -= grad[9 * other + 3 * a + b] * vectors[3 * slot + b];
        of_vectors[3 * slot + b] -= grad[9 * other + 3 * a + b] * pairs[3 * slot + a];
      }
    }
  });
}

enum class Op { force, force_gradient, virial, virial_gradient };

template <Op op>
int shape(tenon_rule* given) {
  const Rule rule(given);
  const DLDataType real = rule.real(0);
  const tenon_size frames = rule.size(1, 0), atoms = rule.size(1, 1), slots = rule.size(1, 2);
  const Rule::Sizes pairs{frames, atoms, slots, rule(3)};
  const Rule::Sizes result{frames, atoms, rule(op < Op::virial ? 3 : 9)};
  const bool is_gradient = op == Op::force_gradient || op == Op::virial_gradient;
  rule.input(0, "the first input", real, op == Op::force_gradient ? result : pairs);
  rule.input(1, "index", kInt32, {frames, atoms, slots});
  if (op >= Op::virial) rule.input(2, "vectors", real, pairs);
  rule.output(0, real, is_gradient ? pairs : result);
  if (op == Op::virial_gradient) {
    rule.input(3, "grad", real, result);
    rule.output(1, real, pairs);
  }
  return TENON_OK;
}

constexpr tenon_op kOps[]{
    {"prod_force", 1, "pairs index", "force", nullptr, 0, shape<Op::force>,
     by_dtype<force<float>, force<double>>, nullptr, scatter_bytes, "prod_force_gradient",
     "grad:force index", "pairs"},
    {"prod_force_gradient", 1, "grad index", "pairs", nullptr, 0, shape<Op::force_gradient>,
     by_dtype<force_gradient<float>, force_gradient<double>>, nullptr, nullptr, "prod_force",
     "grad:pairs index", "grad"},
    {"prod_virial", 1, "pairs index vectors", "virial", nullptr, 0, shape<Op::virial>,
     by_dtype<virial<float>, virial<double>>, nullptr, scatter_bytes, "prod_virial_gradient",
     "pairs index vectors grad:virial", "pairs vectors"},
    {"prod_virial_gradient", 1, "pairs index vectors grad", "of_pairs of_vectors", nullptr, 0,
     shape<Op::virial_gradient>, by_dtype<virial_gradient<float>, virial_gradient<double>>}};

}  // namespace

std::span<const tenon_op> force_ops() { return kOps; }

}  // namespace deepmd
