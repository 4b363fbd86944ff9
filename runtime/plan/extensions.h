// Finds the outputs that are an input with more rows, as a decoder's keys and values are.
#pragma once

#include "format/graph.h"

namespace tenon {

// An output that begins with all of an input, along one axis. A plan with a `cache_capacity` writes
// only the new rows, into the memory that follows the input's.
struct Extension {
  size_t output, input;
  int64_t axis;
};

// The nodes need not be valid. A graph with control nodes or updates has no extensions.
std::vector<Extension> find_extensions(const Graph& graph);

}  // namespace tenon
