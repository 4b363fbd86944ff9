// The operands and the epilogue (bias, residual, activation) that the GEMM and convolution kernels
// share.
#pragma once

#include <algorithm>
#include <limits>

#include "backends/native/vector/simd.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {

// The identity, relu or relu6, as a clamp to [low, high]. A NaN passes through.
template <class T>
struct ClampActivation {
  ClampActivation() = default;
  explicit ClampActivation(const Signature& s) {
    if (!s.attributes.contains("activation") || !s.text("activation").starts_with("relu")) return;
    low = 0;
    if (s.text("activation") == "relu6") high = s.number<T>("threshold");
  }

  bool is_identity() const { return low < 0; }
  template <class V>
  V operator()(V value) const {
    const V lowest = low - V{};
    const V highest = high - V{};
    value = value < lowest ? lowest : value;
    return value > highest ? highest : value;
  }

  T low = -std::numeric_limits<T>::infinity();
  T high = std::numeric_limits<T>::infinity();
};

// The pointers of out = activation(left * right + bias + residual). `bias` and `residual` may be
// null. The residual has the layout of `out`, and may be the same memory.
template <class T>
struct GemmOperands {
  const T *left, *right;
  T* out;
  const T* bias = nullptr;
  const T* residual = nullptr;

  static GemmOperands from_arguments(const KernelArgs& a) {
    const auto optional = [&](size_t i) { return i < a.inputs.size() ? a.input<T>(i) : nullptr; };
    return {a.input<T>(0), a.input<T>(1), a.output<T>(), optional(2), optional(3)};
  }
};

// The signature that a GEMM or convolution kernel needs: all operands in the compute dtype, a
// contiguous bias, and the strides of `output` for the output and the residual. The inputs are in
// the order left, right, bias, residual.
inline Signature with_gemm_layouts(Signature s, const Layout& output) {
  const DType dtype = compute_dtype(output.dtype);
  s.outputs[0] = {dtype, output.shape, output.strides};
  for (Layout& input : s.inputs) {
    if (input.dtype != dtype) input = Layout::dense(dtype, input.shape, input.order());
  }
  if (s.inputs.size() > 2) s.inputs[2] = Layout::row_major(dtype, s.inputs[2].shape);
  if (s.inputs.size() > 3) s.inputs[3] = s.outputs[0];
  return s;
}

}  // namespace tenon::TENON_ISA
