#pragma once

#include "kernel/signature.h"

namespace tenon {

// A kernel's share of a node, with the places of its operands among the node's.
struct Part {
  Signature signature;
  std::vector<size_t> inputs, outputs;
};

// Kernels take no empty operand. Gives those that compute a checked node without any: the node
// itself as a rule, and none if all of its outputs are empty.
std::vector<Part> without_empties(Signature signature);

}  // namespace tenon
