#pragma once

#include <tenon/dltensor.h>

namespace tenon {

// The matmul that plug-ins borrow. Throws `Error` unless the matrices are as plugin.h describes.
void multiply(const DLTensor* a, const DLTensor* b, const DLTensor* out, int threads);

}  // namespace tenon
