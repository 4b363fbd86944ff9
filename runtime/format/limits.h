// The limits that docs/format.md sets on a model file.
#pragma once

#include <algorithm>

#include "base/layout.h"

namespace tenon {

constexpr int64_t kMaxRank = 32;
constexpr int64_t kMaxElements = int64_t{1} << 40;
constexpr int64_t kMaxHeaderBytes = 100'000'000;

// The rule of `is_valid_shape`, for error messages.
constexpr const char* kValidShapeRule =
    "a shape of at most 32 axes and 2^40 elements, with no negative size";

// Whether a tensor may have this shape. If so, no count of its elements or bytes overflows.
inline bool is_valid_shape(const Dims& shape) {
  int64_t max_size = kMaxElements;
  for (const int64_t size : shape) {
    if (size < 0 || size > max_size) return false;
    max_size /= std::max<int64_t>(size, 1);
  }
  return std::ssize(shape) <= kMaxRank;
}

}  // namespace tenon
