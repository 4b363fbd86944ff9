// Kernels do not accept empty tensors. A node with an empty operand is therefore lowered to kernels
// whose operands are not empty, according to the op's `OnEmpty` policy.
#pragma once

#include "kernel/signature.h"

namespace tenon {

// One kernel that computes a node or some of its outputs. `inputs` and `outputs` are the indices of
// its operands among the node's.
struct KernelPart {
  Signature signature;
  std::vector<size_t> inputs, outputs;
};

// Returns the kernels that compute a validated node. Normally that is the node's own kernel. There
// are none if all of the outputs are empty.
std::vector<KernelPart> lower_empty_inputs(Signature signature);

}  // namespace tenon
