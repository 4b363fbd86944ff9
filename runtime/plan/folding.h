#pragma once

#include <functional>

#include "format/constant.h"
#include "format/graph.h"

namespace tenon {

// A graph that is ready to plan: its ops are known, its constant nodes have run, and the others
// have their `kind`.
struct FoldedGraph {
  // It has no `constants` left, and only the nodes that are yet to run.
  Graph graph;
  // By value.
  std::map<size_t, Constant> constants;
};

// The tensors that a graph's constants name.
struct Tensors {
  // Null if there is no such tensor.
  std::function<const Layout*(const std::string&)> layout;
  std::function<Constant(const std::string&)> read;
};

// Reads a tensor when it is first needed, and frees it as soon as it is not.
FoldedGraph fold_constants(Graph graph, const Tensors& tensors, int threads);

}  // namespace tenon
