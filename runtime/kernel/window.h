#pragma once

#include <vector>

#include "kernel/signature.h"

namespace tenon {

// What one output of a pooling reads along one axis: start, start + step, ... below end, all
// inside the input. The divisor of an average is the product of each axis's.
struct Window {
  int64_t start, end, step, divisor;
};

// The windows along spatial axis `axis` (0 for the first), from `size` inputs to `count` outputs.
// A pooling whose `kernel` attribute is empty is adaptive.
std::vector<Window> pooling_windows(const Signature& signature, int axis, int64_t size,
                                    int64_t count);

}  // namespace tenon
