#pragma once

#include "kernel/kernel.h"

namespace tenon {

// A kernel for `signature` made from one that needs its operands laid out as in `wanted`.
// An operand whose dtype or strides differ passes through scratch; the others cost nothing.
Kernel staged(const Signature& signature, const Signature& wanted, const KernelFactory& factory);

// `signature` with each operand's layout replaced by `change(layout)`.
Signature with_layouts(Signature signature, const std::function<Layout(const Layout&)>& change);

// The native kernel that copies `from` to `to`, converting the dtype. It needs no scratch.
Kernel copy_kernel(const Layout& from, const Layout& to, int threads);

// Runs a kernel of one input and one output, which needs no scratch, on bare addresses.
inline void run_on(const Kernel& kernel, const void* from, void* to) {
  const Operand input{const_cast<void*>(from)}, output{to};
  kernel.run({{&input, 1}, {&output, 1}});
}

}  // namespace tenon
