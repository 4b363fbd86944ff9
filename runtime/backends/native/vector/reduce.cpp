// sum, mean, prod, amax and amin. See reduce.h for the driver and accumulate.h for the inner loops.
#include "backends/native/vector/reduce.h"

namespace tenon::TENON_ISA {
namespace {

template <class T, class Op>
struct ValueReducer {
  using State = typename Accumulator<T, Op>::State;
  using Output = T;
  static constexpr State kIdentity = Accumulator<T, Op>::kIdentity;
  static constexpr bool kMayReorder = Op::kMayReorder;

  ValueReducer(const Signature& s)
      : divisor(s.op == "mean" ? s.inputs[0].numel() / s.outputs[0].numel() : 1) {}

  static void add(State* totals, const T* x, StridedMatrix matrix, int64_t) {
    Accumulator<T, Op>::add(totals, x, matrix);
  }
  static State merge(State a, State b) { return Op::apply(a, b); }
  T finish(State total) const { return static_cast<T>(divisor == 1 ? total : total / divisor); }

  int64_t divisor;
};

void check_reduction(const Signature& s) {
  const Layout& x = s.inputs[0];
  check(are_distinct_axes(s.dims("dims"), x.rank()), "dims to be distinct axes of the input");
  Dims shape = x.shape;
  for (const int64_t axis : s.dims("dims")) shape[axis] = 1;
  const bool gives_int64 = (s.op == "sum" || s.op == "prod") && !is_floating(x.dtype);
  check_tensor("the output", s.outputs[0], gives_int64 ? DType::i64 : x.dtype, shape);
}

void add_kernels(Registry& registry) {
  registry.add("sum", prepare_reduction<ValueReducer, Sum>, check_reduction);
  registry.add("mean", prepare_reduction<ValueReducer, Sum>, check_reduction);
  registry.add("prod", prepare_reduction<ValueReducer, Product>, check_reduction);
  registry.add("amax", prepare_reduction<ValueReducer, Maximum>, check_reduction);
  registry.add("amin", prepare_reduction<ValueReducer, Minimum>, check_reduction);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
