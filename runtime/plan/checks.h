// Kernels trust their signatures. These checks stand between them and a graph.
#pragma once

#include "plan/sizes.h"

namespace tenon {

enum class Origin { process, file };

// Whether the executor itself runs this op: `cond`, `loop` or `size`.
bool is_control(std::string_view op);

// Throws unless this process has each op in the version that the graph needs, a graph of this
// origin may write where it does, and each control node has the dtypes and ranks of its op.
void check_ops(const Graph& graph, Origin origin);

// Throws unless the operands and attributes suit the op. Drops attributes that repeat a shape.
void check_node(Signature& signature, const Sizes& sizes);

}  // namespace tenon
