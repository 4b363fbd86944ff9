// Validates a graph against the op schemas and the kernels' shape checks. Kernels trust their
// signatures, so these checks are all that protects them from a damaged or hostile file.
#pragma once

#include "plan/sizes.h"

namespace tenon {

// Whether this process built the graph, or a file supplied it. Only the former may write its
// inputs.
enum class Origin { process, file };

// Whether the executor runs this op itself, without a kernel: `cond`, `loop` or `size`.
bool is_control(std::string_view op);

// Runs the checks that need no sizes. Throws unless this process has each op in the version that
// the graph needs, the graph's origin permits its in-place writes, and each control node has the
// dtypes and ranks that its op requires.
void check_ops(const Graph& graph, Origin origin);

// Throws unless the inputs, outputs and attributes are valid for the op. Removes the attributes
// that only repeat an output's shape.
void check_node(Signature& signature, const SizeEnvironment& sizes);

}  // namespace tenon
