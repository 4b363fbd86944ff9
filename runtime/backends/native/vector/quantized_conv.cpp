// Validates the 8-bit convolutions, chooses an algorithm for each (see quantized_conv.h), and
// stages the operands into the layouts that it needs.
#include "backends/native/vector/quantized_conv.h"

#include "backends/native/quantization_checks.h"
#include "backends/native/vector/convolution.h"
#include "backends/native/vector/integer_gemm.h"
#include "backends/native/vector/pixel_pitch.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

using ConvInput = QuantizedConvOperands::Input;

Kernel prepare_quantized_conv(const Signature& s) {
  Signature required = with_layouts(s, [](const Layout& layout) {
    return layout.rank() > 1 ? Layout::channels_last(layout.dtype, layout.shape)
                             : Layout::row_major(layout.dtype, layout.shape);
  });
  required.inputs[ConvInput::kWeight] = s.inputs[ConvInput::kWeight];
  if (pixel_pitch(s.outputs[0])) required.outputs[0] = s.outputs[0];
  if (can_use_quantized_depthwise(ConvolutionGeometry(s)))
    return with_staging(s, required, convolve_quantized_depthwise);
  if (can_use_quantized_winograd(s, s.inputs[ConvInput::kWeight]) && !s.has_packed_weight)
    return with_staging(s, required, convolve_quantized_by_winograd);
  return with_staging(s, required, convolve_quantized_by_gemm);
}

// The shapes and the window must be those of a float convolution.
void check_quantized_window(const Signature& s) {
  Signature as_float{"conv", {s.inputs[0], s.inputs[1]}, s.outputs, s.attributes};
  as_float.inputs[0].dtype = as_float.inputs[1].dtype = as_float.outputs[0].dtype = DType::f32;
  check_convolution(as_float);
}

void check_quantized_residual(const Signature& s) {
  const size_t index = QuantizedConvOperands::residual_index(s);
  if (s.inputs.size() <= index) return;
  const Layout& residual = s.inputs[index];
  const bool is_float = s.inputs.size() == index + 1;
  check_tensor("the residual", residual, is_float ? DType::f32 : residual.dtype,
               s.outputs[0].shape);
  if (is_float) return;
  check(s.inputs.size() == index + 3, "both a scale and a zero point for the residual");
  check_quantized(s, "the residual", residual, index + 1);
}

void check_quantized_conv(const Signature& s) {
  check_quantized_window(s);
  const Layout& weight = s.inputs[ConvInput::kWeight];
  const Layout& y = s.outputs[0];
  const int64_t channels = y.shape[1];
  check_bytes("the weight", weight);
  check(product(with_size(weight.shape, 0, 1)) <= kMaxIntegerDepth,
        "at most 32768 weights for each output channel");
  check_tensor("the input's zero point", s.inputs[ConvInput::kXZero], s.inputs[0].dtype, {});
  check_scalar_or_vector("the weight's zero point", s.inputs[ConvInput::kWeightZero], weight.dtype,
                         channels);
  if (s.op == "integer_conv") return check_tensor("the output", y, DType::i32, y.shape);

  check_tensor("the input's scale", s.inputs[ConvInput::kXScale], DType::f32, {});
  check_scalar_or_vector("the weight's scale", s.inputs[ConvInput::kWeightScale], DType::f32,
                         channels);
  check_tensor("the bias", s.inputs[ConvInput::kBias], DType::f32, {channels});
  check_quantized_residual(s);
  if (s.op == "quantized_conv") return check_tensor("the output", y, DType::f32, y.shape);
  check_quantized(s, "the output", y, ConvInput::kYScale);
}

// Whether only the GEMM reads this layer's weight, and as a single matrix.
bool can_pack_conv_weight(const Signature& layer) {
  const Layout& weight = layer.inputs[0];
  const bool is_valid = is_8bit(weight.dtype) && weight.rank() > 2 && weight.numel() > 0 &&
                        weight.numel() / weight.shape[0] <= kMaxIntegerDepth;
  return is_valid && layer.attributes.contains("groups") && layer.integer("groups") == 1 &&
         !can_use_quantized_winograd(layer, weight);
}

void add_kernels(Registry& registry) {
  for (const char* op : {"integer_conv", "quantized_conv", "requantized_conv"}) {
    registry.add(op, prepare_quantized_conv, check_quantized_conv);
    registry.slice_writers.insert(op);
    registry.weight_packings[op] = {can_pack_conv_weight, pack_quantized_conv_weight};
  }
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace

void prefer_if_symmetric(const Signature& s, std::function<void(const KernelArgs&)> run,
                         Kernel& kernel) {
  kernel.run = [operands = QuantizedConvOperands(s), symmetric = std::move(run),
                general = std::move(kernel.run)](const KernelArgs& a) {
    (operands.has_symmetric_weight(a) ? symmetric : general)(a);
  };
}

QuantizedConvOperands::QuantizedConvOperands(const Signature& s)
    : x_dtype(s.inputs[kX].dtype),
      weight_dtype(s.inputs[kWeight].dtype),
      activation_(s),
      y_dtype_(s.outputs[0].dtype),
      residual_dtype_(s.inputs.back().dtype),
      residual_(residual_index(s)),
      channels_(s.outputs[0].shape[1]),
      y_pitch_(pixel_pitch(s.outputs[0])),
      weight_zero_step_(s.inputs[kWeightZero].rank()),
      weight_scale_step_(s.inputs.size() > kWeightScale ? s.inputs[kWeightScale].rank() : 0) {}

size_t QuantizedConvOperands::residual_index(const Signature& s) {
  return s.op == "requantized_conv" ? kYZero + 1 : kBias + 1;
}

bool QuantizedConvOperands::has_symmetric_weight(const KernelArgs& a) const {
  const uint8_t* zero_points = a.input<uint8_t>(kWeightZero);
  const uint8_t middle = weight_dtype == DType::i8 ? 0 : 128;
  uint8_t differences = 0;
  for (int64_t c = 0; c < (weight_zero_step_ ? channels_ : 1); ++c)
    differences |= zero_points[c] ^ middle;
  return differences == 0;
}

IntegerEpilogue QuantizedConvOperands::epilogue(const KernelArgs& a, int64_t pixel,
                                                int64_t channel) const {
  std::byte* y = a.output() + (pixel * y_pitch_ + channel) * item_size(y_dtype_);
  IntegerEpilogue result{.out = {y, y_dtype_, y_pitch_}};
  if (y_dtype_ == DType::i32) return result;
  result.row_scales = {a.input<float>(kXScale), 0};
  result.column_scales =
      PerIndex<float>{a.input<float>(kWeightScale), weight_scale_step_}.from(channel);
  result.bias = a.input<float>(kBias) + channel;
  result.activation = &activation_;
  if (y_dtype_ != DType::f32) {
    result.out.scale = *a.input<float>(kYScale);
    result.out.zero_point = *a.input<uint8_t>(kYZero);
  }
  if (a.inputs.size() > residual_) {
    const int64_t offset = pixel * channels_ + channel;
    const std::byte* residual = a.input(residual_) + offset * item_size(residual_dtype_);
    result.residual = {residual, residual_dtype_, channels_};
  }
  if (a.inputs.size() > residual_ + 1) {
    result.residual.scale = *a.input<float>(residual_ + 1);
    result.residual.zero_point = *a.input<uint8_t>(residual_ + 2);
  }
  return result;
}

}  // namespace tenon::TENON_ISA
