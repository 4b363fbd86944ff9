#pragma once

#include <algorithm>

#include "base/layout.h"

namespace tenon {

constexpr int64_t kMostAxes = 32;
constexpr int64_t kMostElements = int64_t{1} << 40;
constexpr int64_t kMostHeaderBytes = 100'000'000;

// Whether a tensor may have this shape. No count of its elements or bytes then overflows.
inline bool is_valid_shape(const Dims& shape) {
  int64_t room = kMostElements;
  for (const int64_t size : shape) {
    if (size < 0 || size > room) return false;
    room /= std::max<int64_t>(size, 1);
  }
  return std::ssize(shape) <= kMostAxes;
}

}  // namespace tenon
