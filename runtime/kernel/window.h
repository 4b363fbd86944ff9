// The geometry of pooling windows, which the backends share.
#pragma once

#include <vector>

#include "kernel/signature.h"

namespace tenon {

// The input indices that one pooling output reads along one axis: start, start + step, and so on
// below end. All are inside the input. An average divides by the product of the divisors of all
// axes.
struct Window {
  int64_t start, end, step, divisor;
};

// Returns the windows along the spatial axis `axis` (0 for the first), which has `size` inputs and
// `count` outputs. Pooling is adaptive if the `kernel` attribute is empty.
std::vector<Window> pooling_windows(const Signature& signature, int axis, int64_t size,
                                    int64_t count);

}  // namespace tenon
