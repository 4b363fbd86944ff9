// Kernels trust their signatures. These checks stand between them and a graph.
#pragma once

#include "plan/sizes.h"

namespace tenon {

enum class Origin { process, file };

// Throws unless this process has each op in the version that the graph needs, and a graph of this
// origin may write where it does.
void check_ops(const Graph& graph, Origin origin);

// Throws unless the operands and attributes suit the op. Drops attributes that repeat a shape.
void check_node(Signature& signature, const Sizes& sizes);

}  // namespace tenon
