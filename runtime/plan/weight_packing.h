// Packs the weights of wide layers when a model loads, so that it keeps one copy of each.
#pragma once

#include "plan/constant_folding.h"

namespace tenon {

// Replaces a weight's memory with its packed form if all of its readers have one `WeightPacking`
// and nothing outside the graph shares it. Those layers get `Node::has_packed_weight`.
//
// An embedding table that is, or equals, the weight of a linear layer is kept only in that layer's
// packed form. Its `take` nodes get the flag too.
void pack_weights(FoldedGraph& folded, int threads);

}  // namespace tenon
