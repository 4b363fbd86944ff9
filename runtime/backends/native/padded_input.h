#pragma once

#include "kernel/convolution_geometry.h"
#include "kernel/kernel.h"

namespace tenon {

// A convolution's input with its zero padding in memory, so that the elements of every patch have
// the same relative offsets. It is a channels-last copy in scratch memory, or the input itself if
// no copy is needed.
class PaddedInput {
 public:
  PaddedInput(const ConvolutionGeometry& geometry, Scratch& scratch, int threads);

  const ConvStrides& strides() const { return strides_; }
  // Pads the op's first input, and returns the address of the first element that is not padding.
  const void* operator()(const KernelArgs& arguments) const;

 private:
  void clear_borders(std::byte* padded) const;

  ConvStrides strides_;
  // Along each axis the padded tensor has `size_` positions, and the input fills [begin_, end_).
  std::array<int64_t, 3> begin_{}, end_, size_;
  int64_t images_, pixel_bytes_ = 0;
  int threads_;
  Kernel copy_;
  Scratch::Slot<std::byte> slot_;
};

}  // namespace tenon
