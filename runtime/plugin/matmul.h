#pragma once

#include <tenon/dltensor.h>

namespace tenon {

// The matmul that the host offers to plug-ins. Throws `Error` unless the matrices are as
// <tenon/plugin.h> requires.
void matmul_for_plugin(const DLTensor* a, const DLTensor* b, const DLTensor* out, int threads);

}  // namespace tenon
