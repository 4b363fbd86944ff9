// Convolutions on channels-last data: forward, transposed, and the gradient of the weight. Each op
// tries Winograd's method first, and then oneDNN's direct convolution.
#include <algorithm>
#include <cmath>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/special_values.h"
#include "backends/onednn/switches.h"
#include "backends/onednn/weighted_op.h"
#include "backends/onednn/winograd.h"

namespace tenon::onednn {
namespace {

constexpr auto kDirect = dnnl::algorithm::convolution_direct;
// The number of float32 lanes in the widest SIMD vector.
constexpr int64_t kVectorLanes = 16;

int64_t pixels_per_image(const Layout& images) {
  return images.numel() / images.shape[0] / images.shape[1];
}

// Reshapes a weight to (groups, outputs per group, inputs per group, ...), as oneDNN expects.
Layout split_groups(Layout weight, int64_t groups) {
  if (groups == 1) return weight;
  weight.shape[0] /= groups;
  weight.strides.insert(weight.strides.begin(), weight.shape[0] * weight.strides[0]);
  weight.shape.insert(weight.shape.begin(), groups);
  return weight;
}

// Stacks a batch of channels-last images into one tall image, which has the same memory.
Layout stack_into_one_image(Layout images) {
  images.shape[2] *= images.shape[0];
  images.shape[0] = 1;
  return channels_last(images);
}

// The `count` positions 0, step, 2 * step, and so on.
struct EvenPositions {
  int64_t count, step;
};

// Whether, for every start, at least one `start + offset` falls on data and not on padding. The
// axis has `padding` positions of padding, followed by `size` positions of data.
bool all_reach_data(EvenPositions starts, EvenPositions offsets, int64_t padding, int64_t size) {
  for (int64_t i = 0; i < starts.count; ++i) {
    const int64_t start = i * starts.step - padding;
    const int64_t offsets_in_padding = start < 0 ? ceil_div(-start, offsets.step) : 0;
    const int64_t first_past_padding = start + offsets_in_padding * offsets.step;
    if (offsets_in_padding >= offsets.count || first_past_padding >= size) return false;
  }
  return true;
}

// The convolution from `x` to `y`, in oneDNN's terms. A transposed convolution and a weight
// gradient are both gradients of a forward convolution, so they use that convolution's geometry.
struct ConvGeometry {
  ConvGeometry(const Signature& signature, const Layout& x, const Layout& kernel, const Layout& y)
      : src(to_memory_desc(x)),
        dst(to_memory_desc(y)),
        weight(split_groups(kernel, signature.integer("groups"))),
        stride(signature.dims("stride")),
        padding_before(signature.dims("padding")) {
    for (size_t axis = 0; axis < stride.size(); ++axis) {
      const int64_t size = x.shape[axis + 2];
      const int64_t dilation = signature.dims("dilation")[axis];
      const int64_t span = (kernel.shape[axis + 2] - 1) * dilation + 1;
      const int64_t last_window_end =
          (y.shape[axis + 2] - 1) * stride[axis] + span - padding_before[axis];
      dilation_gaps.push_back(dilation - 1);
      padding_after.push_back(std::max<int64_t>(last_window_end - size, 0));
      require(padding_before[axis] >= 0, "oneDNN has no negative padding");
      is_padded |= padding_before[axis] > 0 || padding_after[axis] > 0;
      const EvenPositions taps{kernel.shape[axis + 2], dilation};
      const EvenPositions windows{y.shape[axis + 2], stride[axis]};
      has_empty_window |= !all_reach_data(windows, taps, padding_before[axis], size);
      has_unused_tap |= !all_reach_data(taps, windows, padding_before[axis], size);
    }
    // oneDNN processes one image at a time, which is slow for small images. In a pointwise
    // convolution the pixels are independent, so the whole batch can be treated as one image.
    const bool is_pointwise = kernel.numel() == kernel.shape[0] * kernel.shape[1] && !is_padded &&
                              product(stride) == 1 &&
                              x.numel() / x.shape[1] == y.numel() / y.shape[1];
    if (is_pointwise && pixels_per_image(x) <= 8 * 8) {
      src = to_memory_desc(stack_into_one_image(x));
      dst = to_memory_desc(stack_into_one_image(y));
    }
  }

  dnnl::convolution_forward::primitive_desc forward(
      dnnl::prop_kind kind = dnnl::prop_kind::forward_training, const MemoryDesc& bias = {},
      const dnnl::primitive_attr& options = make_attributes()) const {
    return {engine(),
            kind,
            kDirect,
            src,
            any_format_desc(merge_groups(weight, merged_groups)),
            bias,
            dst,
            stride,
            dilation_gaps,
            padding_before,
            padding_after,
            options};
  }

  // oneDNN has no SIMD code for groups narrower than a vector, so this merges several such groups
  // into one block-diagonal group that fills a vector.
  void merge_narrow_groups() {
    const bool is_grouped = weight.rank() > src.get_ndims();
    if (!is_grouped || weight.dtype != DType::f32) return;
    const int64_t width = std::max(weight.shape[1], weight.shape[2]);
    if (width > 1 && kVectorLanes % width == 0 && weight.shape[0] % (kVectorLanes / width) == 0) {
      merged_groups = kVectorLanes / width;
    }
  }

  MemoryDesc src, dst;
  int64_t merged_groups = 1;
  Layout weight;
  Dims stride, padding_before, padding_after;
  // oneDNN counts the gaps between taps, which is the dilation minus one.
  Dims dilation_gaps;
  bool is_padded = false;
  // Whether some output's window covers only padding.
  bool has_empty_window = false;
  // Whether some tap of the kernel only ever reads padding.
  bool has_unused_tap = false;
};

Signature conv_layouts(Signature signature) {
  const Layout weight = make_dense(signature.inputs[1]);
  signature = all_channels_last(std::move(signature));
  signature.inputs[1] = weight;
  return signature;
}

Signature weight_gradient_layouts(Signature signature) {
  signature = all_channels_last(std::move(signature));
  signature.outputs[0] = row_major(signature.outputs[0]);
  return signature;
}

bool is_implementation(const dnnl::primitive_desc& descriptor, std::string_view name) {
  return descriptor.impl_info_str() == name;
}

Kernel prepare_conv(const Signature& signature) {
  if (Kernel kernel = prepare_winograd(signature)) return kernel;
  ConvGeometry conv(signature, signature.inputs[0], signature.inputs[1], signature.outputs[0]);
  conv.merge_narrow_groups();
  const auto make_descriptor = [&] {
    return conv.forward(dnnl::prop_kind::forward_inference, bias_desc(signature),
                        make_epilogue_attributes(signature, conv.dst));
  };
  auto descriptor = make_descriptor();
  // With AVX2, oneDNN's older 1x1 implementation is about 10% faster than its first choice.
  if (is_implementation(descriptor, "brgconv_1x1:avx2")) {
    for (auto other = make_descriptor(); other.next_impl();) {
      if (!is_implementation(other, "jit_1x1:avx2")) continue;
      descriptor = other;
      break;
    }
  }
  return make_weighted_kernel(signature, {.descriptor = avoid_convolution_bugs(descriptor),
                                          .weight = conv.weight,
                                          .needs_finite_weights = conv.is_padded,
                                          .merged_groups = conv.merged_groups});
}

Kernel prepare_conv_transpose(const Signature& signature) {
  if (Kernel kernel = prepare_winograd(signature)) return kernel;
  ConvGeometry conv(signature, signature.outputs[0], signature.inputs[1], signature.inputs[0]);
  const MemoryDesc bias = bias_desc(signature);
  if (bias.is_zero()) {
    conv.merge_narrow_groups();
    // Without a bias, the op is the input gradient of a convolution. oneDNN keeps a raw pointer to
    // `forward` and reads it in `next_impl`, so `forward` must outlive the choice of
    // implementation.
    const auto forward = conv.forward();
    auto lock = lock_descriptor_creation();
    const dnnl::convolution_backward_data::primitive_desc descriptor(
        engine(), kDirect, conv.src, any_format_desc(merge_groups(conv.weight, conv.merged_groups)),
        conv.dst, conv.stride, conv.dilation_gaps, conv.padding_before, conv.padding_after, forward,
        make_attributes());
    lock = {};  // Releases the lock.
    return make_weighted_kernel(signature, {.descriptor = avoid_convolution_bugs(descriptor),
                                            .weight = conv.weight,
                                            .needs_finite_weights = true,
                                            .input_arg_id = DNNL_ARG_DIFF_DST,
                                            .output_arg_id = DNNL_ARG_DIFF_SRC,
                                            .merged_groups = conv.merged_groups});
  }
  // With a bias, the op is oneDNN's deconvolution, whose weight has the two channel axes swapped.
  Layout weight = conv.weight;
  const int axis = signature.integer("groups") > 1 ? 1 : 0;
  std::swap(weight.shape[axis], weight.shape[axis + 1]);
  std::swap(weight.strides[axis], weight.strides[axis + 1]);
  auto lock = lock_descriptor_creation();
  const dnnl::deconvolution_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::deconvolution_direct, conv.dst,
      any_format_desc(weight), bias, conv.src, conv.stride, conv.dilation_gaps, conv.padding_before,
      conv.padding_after, make_epilogue_attributes(signature, conv.src));
  lock = {};  // Releases the lock.
  const dnnl::primitive_desc chosen = avoid_convolution_bugs(descriptor);
  // oneDNN's generic deconvolution applies an epilogue in scalar code, some 50 times slower.
  const bool is_generic = std::string_view(chosen.impl_info_str()).starts_with("conv:any");
  require_for_speed(signature, !is_generic || chosen.get_primitive_attr().get_post_ops().len() == 0,
                    "oneDNN has only slow code for the epilogue of this transposed convolution");
  return make_weighted_kernel(
      signature, {.descriptor = chosen, .weight = weight, .needs_finite_weights = true});
}

Kernel prepare_conv_weight_gradient(const Signature& signature) {
  if (Kernel kernel = prepare_winograd(signature)) return kernel;
  const ConvGeometry conv(signature, signature.inputs[0], signature.outputs[0],
                          signature.inputs[1]);
  require(!conv.has_empty_window, "oneDNN would lose a NaN whose window is all padding");
  require(!conv.has_unused_tap || conv.weight.dtype == DType::f32 || !workarounds_enabled(),
          "oneDNN leaves a bfloat16 gradient unset where a kernel tap reads only padding");
  const auto forward = conv.forward();
  const dnnl::primitive_desc descriptor =
      avoid_convolution_bugs(dnnl::convolution_backward_weights::primitive_desc(
          engine(), kDirect, conv.src, any_format_desc(conv.weight), conv.dst, conv.stride,
          conv.dilation_gaps, conv.padding_before, conv.padding_after, forward, make_attributes()));
  const std::string_view implementation = descriptor.impl_info_str();
  require_for_speed(signature, implementation.find("gemm:") == std::string_view::npos,
                    "the native kernel is faster than oneDNN's im2col implementation");
  Kernel kernel;
  const Primitive gradient(kernel, descriptor,
                           {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
  const MemoryDesc packed_desc = descriptor.diff_weights_desc();
  const Primitive unpack = Primitive::reorder(kernel, packed_desc, to_memory_desc(conv.weight));
  const auto packed = kernel.scratch.reserve(packed_desc.get_size());
  kernel.run = [=, weight = conv.weight, threads = signature.threads](const KernelArgs& args) {
    gradient(args, {args.input(0), args.input(1), packed(args)});
    unpack(args, {packed(args), args.output()});
    if (!std::isfinite(magnitude_range(args.output(), weight, threads).max)) {
      args.fallback_reason = "oneDNN would mishandle an infinite or NaN gradient at the border";
    }
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "conv", conv_layouts, prepare_conv, convolution_saving);
  offer(registry, "fused_conv", conv_layouts, prepare_conv, convolution_saving);
  offer(registry, "conv_transpose", conv_layouts, prepare_conv_transpose, convolution_saving);
  offer(registry, "fused_conv_transpose", conv_layouts, prepare_conv_transpose, convolution_saving);
  offer(registry, "conv_weight_gradient", weight_gradient_layouts, prepare_conv_weight_gradient,
        weight_gradient_saving);
}

const KernelRegistration registration(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
