#pragma once

#include "kernel/validation.h"

namespace tenon::TENON_ISA {

// The distance between the pixels of a channels-last tensor, which may be a slice of the channels
// of a wider one. It is 0 for any other layout.
inline int64_t pixel_pitch(const Layout& x) {
  int64_t pitch = x.shape[1];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != 1 && x.shape[axis] > 1) pitch = x.strides[axis];
  }
  if (pitch < x.shape[1]) return 0;
  const Layout wide = Layout::channels_last(x.dtype, with_size(x.shape, 1, pitch));
  return x == Layout{x.dtype, x.shape, wide.strides} ? pitch : 0;
}

}  // namespace tenon::TENON_ISA
