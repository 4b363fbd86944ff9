#pragma once

#include "backends/native/convolution_geometry.h"
#include "kernel/kernel.h"

namespace tenon {

// A convolution's input with zeros wherever its sweeps reach beyond it, so that every patch has the
// same offsets. It is a channels-last copy in scratch, or the input itself where that will do.
class PaddedInput {
 public:
  PaddedInput(const ConvolutionGeometry& geometry, Scratch& scratch, int threads);

  const Strides& strides() const { return strides_; }
  // Pads the first input, and returns the address of its element zero.
  const void* operator()(const Arguments& arguments) const;

 private:
  void clear_borders(std::byte* padded) const;

  Strides strides_;
  // Along each axis, the input lies in [begin, end) of [0, size).
  std::array<int64_t, 3> begin_{}, end_, size_;
  int64_t images_, pixel_bytes_ = 0;
  int threads_;
  Kernel copy_;
  Scratch::Slot<std::byte> slot_;
};

}  // namespace tenon
