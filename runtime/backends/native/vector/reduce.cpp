#include "backends/native/vector/reduce.h"

namespace tenon::TENON_ISA {
namespace {

template <class T, class Op>
struct Total {
  using Carry = typename Accumulator<T, Op>::Carry;
  using Output = T;
  static constexpr Carry kIdentity = Accumulator<T, Op>::kIdentity;
  static constexpr bool kRegroups = Op::kRegroups;

  Total(const Signature& s)
      : divisor(s.op == "mean" ? s.inputs[0].numel() / s.outputs[0].numel() : 1) {}

  static void add(Carry* totals, const T* x, Panel panel, int64_t) {
    Accumulator<T, Op>::add(totals, x, panel);
  }
  static Carry merge(Carry a, Carry b) { return Op::apply(a, b); }
  T finish(Carry total) const { return static_cast<T>(divisor == 1 ? total : total / divisor); }

  int64_t divisor;
};

void add_kernels(Registry& registry) {
  registry.add("sum", prepare_reduction<Total, Sum>);
  registry.add("mean", prepare_reduction<Total, Sum>);
  registry.add("prod", prepare_reduction<Total, Product>);
  registry.add("amax", prepare_reduction<Total, Maximum>);
  registry.add("amin", prepare_reduction<Total, Minimum>);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
