// The dtypes, shapes and attribute values that each family of ops needs. Each throws `Breach`.
#pragma once

#include <span>

#include "plan/rules.h"

namespace tenon::family {

using Check = void(const Signature&);

// In family_elementwise.cpp.
Check elementwise, comparison, gelu, elementwise_group, copy, update;
// In family_axes.cpp.
Check reshape, expand, diagonal, permute, slice, slice_scatter, concat, indexing, nonzero, arange,
    uniform, reduction, accumulation, places, along_axis;
// In family_layers.cpp.
Check normalization, fused_batch_norm, matmul, linear, attention, convolution, bottleneck, pooling;

inline void need_form(const Layout& x, DType dtype, const Dims& shape) {
  need(x.dtype == dtype, "dtypes that agree");
  need(x.shape == shape, "shapes that agree");
}

// The shape to which two broadcast.
Dims broadcast(const Dims& a, const Dims& b);

}  // namespace tenon::family
