// Constant folding: runs the nodes that a graph marks as constant, once, when the model loads.
#pragma once

#include <functional>

#include "format/constant.h"
#include "format/graph.h"
#include "plan/extensions.h"

namespace tenon {

// A graph that is ready for planning: its ops are known, its constant nodes have run, and every
// other node has its `equivalence_class`.
struct FoldedGraph {
  // Its `constants` list is empty, and it has only the nodes that have not run.
  Graph graph;
  // The tensors of the constant values that are still needed, by value index.
  std::map<size_t, Constant> constants;
  std::vector<Extension> extensions;
};

// Supplies the tensors that a graph's constants name, from a file or from memory.
struct TensorSource {
  // Returns null if there is no such tensor.
  std::function<const Layout*(const std::string&)> layout;
  std::function<Constant(const std::string&)> read;
};

// Reads each tensor when it is first needed, and frees it after its last use.
FoldedGraph fold_constants(Graph graph, const TensorSource& tensors, int threads);

}  // namespace tenon
