#pragma once

#include <tenon/dltensor.h>

#include "base/layout.h"

namespace tenon {

DLDataType dlpack_type(DType dtype);
// Throws `Error` for a type that Tenon lacks.
DType from_dlpack(DLDataType type);

// The result points into `layout`.
DLTensor dlpack_tensor(const Layout& layout, void* data);

// Reads a tensor that foreign code describes: sets `layout`, reusing its memory, and returns the
// address of element zero. Throws `Error` unless a kernel could read that tensor.
void* read_tensor(const DLTensor* tensor, Layout& layout);

// Throws `Error` for a negative size, or more elements than can be addressed.
void check_sizes(const Dims& shape);

}  // namespace tenon
