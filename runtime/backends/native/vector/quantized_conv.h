// The algorithms of the 8-bit convolutions. Each takes a channels-last input, output and residual,
// contiguous parameters, and a weight with any strides. The output's pixels may have gaps between
// them.
#pragma once

#include "backends/native/vector/bytes.h"
#include "backends/native/vector/integer_epilogue.h"
#include "kernel/convolution_geometry.h"

namespace tenon::TENON_ISA {

// Finds the operands of `integer_conv`, `quantized_conv` or `requantized_conv` in a run.
class QuantizedConvOperands {
 public:
  // Each op has the first few of these inputs, and may have a residual after them.
  enum Input { kX, kWeight, kXZero, kWeightZero, kXScale, kWeightScale, kBias, kYScale, kYZero };

  explicit QuantizedConvOperands(const Signature& s);

  static size_t residual_index(const Signature& s);

  ZeroPoint x_zero_point(const KernelArgs& a) const { return {x_dtype, *a.input<uint8_t>(kXZero)}; }
  // These are stored values, from the output channel `channel` on.
  PerIndex<uint8_t> weight_zero_points(const KernelArgs& a, int64_t channel) const {
    return PerIndex<uint8_t>{a.input<uint8_t>(kWeightZero), weight_zero_step_}.from(channel);
  }
  // Whether every zero point of the weight is the middle of its dtype's range.
  bool has_symmetric_weight(const KernelArgs& a) const;
  // An epilogue whose row 0 is the output pixel `pixel`, and whose column 0 is `channel`.
  IntegerEpilogue epilogue(const KernelArgs& a, int64_t pixel, int64_t channel) const;

  DType x_dtype, weight_dtype;

 private:
  LayerActivation activation_;
  DType y_dtype_, residual_dtype_;
  size_t residual_;
  int64_t channels_, y_pitch_, weight_zero_step_, weight_scale_step_;
};

// Makes `kernel` call `run` instead whenever `has_symmetric_weight` holds.
void prefer_if_symmetric(const Signature& s, std::function<void(const KernelArgs&)> run,
                         Kernel& kernel);

// Any convolution, as a GEMM on blocks of gathered windows.
Kernel convolve_quantized_by_gemm(const Signature& s);
// Packs the weight of a convolution with one group, for a signature that `has_packed_weight`.
std::shared_ptr<Storage> pack_quantized_conv_weight(const Layout& layout, const void* weight,
                                                    int threads);

// A 3x3 convolution by Winograd's method, or by the GEMM if the weight has zero points or the image
// is small. `layer` needs only the attributes.
bool can_use_quantized_winograd(const Signature& layer, const Layout& weight);
Kernel convolve_quantized_by_winograd(const Signature& s);

// A convolution in one or two dimensions with one input and one output channel in each group.
bool can_use_quantized_depthwise(const ConvolutionGeometry& geometry);
Kernel convolve_quantized_depthwise(const Signature& s);

}  // namespace tenon::TENON_ISA
