// Converts between DLPack's tensors and Tenon's layouts, for plug-ins and for the C API.
#pragma once

#include <tenon/dltensor.h>

#include "base/layout.h"

namespace tenon {

DLDataType dlpack_type(DType dtype);
// Throws `Error` for a type that Tenon lacks.
DType from_dlpack(DLDataType type);

// The result's shape and strides point into `layout`.
DLTensor dlpack_tensor(const Layout& layout, void* data);

// Validates a tensor that foreign code describes, and throws `Error` unless a kernel could read it.
// Sets `layout`, reusing its memory, and returns the address of element zero.
void* read_tensor(const DLTensor* tensor, Layout& layout);

// Throws `Error` for a negative size, or more elements than can be addressed.
void check_sizes(const Dims& shape);

}  // namespace tenon
