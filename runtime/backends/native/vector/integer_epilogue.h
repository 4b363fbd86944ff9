// Turns the int32 sums of a quantised layer into its output:
//   y = activation(sum * row_scale * column_scale + bias + residual) * scale + shift
// which is stored as float32, or quantised again to 8 bits. An int32 output takes the plain sums.
#pragma once

#include "backends/native/vector/epilogue.h"
#include "backends/native/vector/integer_simd.h"
#include "kernel/activation.h"

namespace tenon::TENON_ISA {

// The width of the integer GEMM's panels.
constexpr int kIntegerPanelVectors = kVectorRegisters / 8;

// A parameter with a value for each row or column (`step` is 1), or one for all (`step` is 0).
template <class T>
struct PerIndex {
  T operator[](int64_t index) const { return data[index * step]; }
  PerIndex from(int64_t index) const { return {data + index * step, step}; }

  const T* data = nullptr;
  int64_t step = 0;
};

// The activation of a quantised layer, with its scale and shift.
struct LayerActivation {
  explicit LayerActivation(const Signature& s) : clamp(s), in_place(s) {}

  ClampActivation<float> clamp;
  InPlaceActivation in_place;
};

// A matrix of float32, int32, uint8 or int8, whose rows are `pitch` elements apart.
template <class Pointer>
struct QuantizedMatrix {
  Pointer data = nullptr;
  DType dtype = DType::f32;
  int64_t pitch = 0;
  // Only an 8-bit matrix has these.
  float scale = 1;
  int32_t zero_point = 0;
};

// Rows are numbered from the start of the block, and columns from the start of the weight.
struct IntegerEpilogue {
  // Writes the outputs for a tile of sums that starts at (row, column), and may overwrite the sums.
  // The tile is at most a panel wide, and its rows are a panel apart.
  void operator()(int32_t* sums, int64_t row, int64_t rows, int64_t column, int64_t columns) const;

  QuantizedMatrix<void*> out;
  // An int32 output needs nothing below.
  PerIndex<float> row_scales, column_scales;
  // The bias and the residual's data may be null.
  const float* bias = nullptr;
  QuantizedMatrix<const void*> residual;
  const LayerActivation* activation = nullptr;
};

}  // namespace tenon::TENON_ISA
