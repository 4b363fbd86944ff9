// Concatenation in place: finds the values that their producers can write straight into a slice of
// a concatenation's result, which then need not copy them.
#pragma once

#include <unordered_map>

#include "plan/sizes.h"

namespace tenon {

// Where a value lies in the memory of a concatenation's result.
struct Placement {
  // The value index of the outermost concatenation, whose own placement is all of that memory.
  size_t root;
  int64_t offset;
  Layout layout;

  bool operator==(const Placement&) const = default;
};

// By value index.
using Placements = std::unordered_map<size_t, Placement>;

// The nodes need not be valid. The result is meaningful only if they are.
Placements place_concatenations(const Graph& graph, const SizeEnvironment& sizes);

// Returns the part of `whole` that has `size` indices from `start` on, along `dim`.
Placement slice_of(Placement whole, int64_t dim, int64_t start, int64_t size);

}  // namespace tenon
