// Packs the weights of wide linear layers when a model loads, so that it keeps one copy of each.
#pragma once

#include "plan/constant_folding.h"

namespace tenon {

// Replaces a weight's memory with its packed form if only linear layers read it and nothing outside
// the graph shares it. Those layers get `Node::has_packed_weight`.
void pack_linear_weights(FoldedGraph& folded, int threads);

}  // namespace tenon
