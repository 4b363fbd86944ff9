// The end of a layer's epilogue: `activation(x) * scale + shift`, for what a clamp cannot express.
//
// Micro-kernels apply relu and relu6 in registers. Every other activation, and any scale and shift,
// is applied in place to a block of finished outputs, while that block is still in the cache.
#pragma once

#include "kernel/kernel.h"

namespace tenon {

struct InPlaceActivation {
  using Function = void (*)(const InPlaceActivation&, void* values, int64_t rows, int64_t columns,
                            int64_t pitch);

  // Reads the attributes of a layer in float32 or float64.
  explicit InPlaceActivation(const Signature& s);

  // This is false if a clamp is the whole epilogue.
  explicit operator bool() const { return function != nullptr; }
  // The rows are `pitch` elements apart.
  void operator()(void* values, int64_t rows, int64_t columns, int64_t pitch) const {
    if (function) function(*this, values, rows, columns, pitch);
  }

  // `parameter` is the slope of leaky_relu.
  double parameter = 0, scale = 1, shift = 0;
  Function function = nullptr;
};

// Returns a layer's activation, or "none" if the op has no epilogue.
std::string activation_of(const Signature& s);

// Follows a kernel that only clamps with a second pass over its dense output, if one is needed.
Kernel with_activation_pass(const Signature& s, Kernel kernel);

}  // namespace tenon
