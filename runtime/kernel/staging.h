// Staging copies operands to and from scratch memory, for kernels that need particular dtypes or
// strides.
#pragma once

#include "kernel/kernel.h"

namespace tenon {

// Returns a kernel for `signature`, from a `factory` whose kernel needs the layouts in `required`.
// An operand whose dtype or strides differ is copied through scratch. The others cost nothing.
Kernel with_staging(const Signature& signature, const Signature& required,
                    const KernelFactory& factory);

// Returns `signature` with each operand's layout replaced by `change(layout)`.
Signature with_layouts(Signature signature, const std::function<Layout(const Layout&)>& change);

// Prepares the native kernel that copies `from` to `to`, converting the dtype. It needs no scratch.
Kernel make_copy_kernel(const Layout& from, const Layout& to, int threads);

// Runs a kernel that has one input, one output and no scratch, on plain addresses.
inline void run_unary_kernel(const Kernel& kernel, const void* from, void* to) {
  const Operand input{const_cast<void*>(from)}, output{to};
  kernel.run({{&input, 1}, {&output, 1}});
}

}  // namespace tenon
