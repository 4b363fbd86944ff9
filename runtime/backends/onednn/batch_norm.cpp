// Batch normalisation on channels-last data: inference, training and the backward pass.
#include <cmath>

#include "backends/onednn/primitive.h"

namespace tenon::onednn {
namespace {

using Flags = dnnl::normalization_flags;
const Flags kAffine = Flags::use_scale | Flags::use_shift;

// oneDNN sums each channel in a single float32 accumulator, so the error grows with the number of
// values per channel.
constexpr int64_t kMaxBackwardSumLength = 1 << 12;
// Every later layer amplifies an error in the statistics, so the forward limit is lower.
constexpr int64_t kMaxForwardSumLength = 1 << 7;
// The error of the mean reaches the output in proportion to the mean's distance from zero. This
// is the limit on that distance, in standard deviations.
constexpr float kMaxStandardizedMean = 8;
// With more channels, the native kernel is faster.
constexpr int64_t kMaxChannels = 128;

// Describes channels-last data of any rank as a batch of images that are one pixel wide.
MemoryDesc image_desc(const Layout& x) {
  const int64_t batch = x.shape[0];
  const int64_t channels = x.shape[1];
  const int64_t pixels = x.numel() / batch / channels;
  return to_memory_desc(Layout::channels_last(x.dtype, {batch, channels, pixels, 1}));
}

dnnl::batch_normalization_forward::primitive_desc forward_descriptor(const Signature& signature,
                                                                     dnnl::prop_kind kind,
                                                                     Flags flags) {
  const MemoryDesc data = image_desc(signature.outputs[0]);
  return {engine(), kind, data, data, signature.number<float>("eps"), flags, make_attributes()};
}

void require_short_sums(const Layout& x, int64_t max_length) {
  require(x.numel() / x.shape[1] <= max_length,
          "oneDNN's float32 sums are not accurate over this many values per channel");
}

Signature batch_norm_layouts(Signature signature) {
  require_for_speed(signature, signature.inputs[0].shape[1] <= kMaxChannels,
                    "the native kernel is faster on so many channels");
  return all_channels_last(std::move(signature));
}

Kernel prepare_batch_norm(const Signature& signature) {
  Kernel kernel;
  const Primitive normalize(kernel,
                            forward_descriptor(signature, dnnl::prop_kind::forward_inference,
                                               kAffine | Flags::use_global_stats),
                            {DNNL_ARG_SRC, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE, DNNL_ARG_SCALE,
                             DNNL_ARG_SHIFT, DNNL_ARG_DST});
  kernel.run = [=](const KernelArgs& args) {
    normalize(args, {args.input(0), args.input(1), args.input(2), args.input(3), args.input(4),
                     args.output()});
  };
  return kernel;
}

Kernel prepare_batch_norm_training(const Signature& signature) {
  require_short_sums(signature.inputs[0], kMaxForwardSumLength);
  require(!signature.in_place, "oneDNN's statistics cannot be checked in place");
  Kernel kernel;
  const Primitive normalize(
      kernel, forward_descriptor(signature, dnnl::prop_kind::forward_training, kAffine),
      {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_DST, DNNL_ARG_MEAN,
       DNNL_ARG_VARIANCE});
  const int64_t channels = signature.inputs[0].shape[1];
  kernel.run = [=, eps = signature.number<float>("eps")](const KernelArgs& args) {
    float* mean = args.output<float>(1);
    float* variance = args.output<float>(2);
    normalize(args, {args.input(0), args.input(1), args.input(2), args.output(), mean, variance});
    for (int64_t c = 0; c < channels; ++c) {
      const float deviation = std::sqrt(variance[c] + eps);
      if (!std::isfinite(deviation) || std::abs(mean[c]) > kMaxStandardizedMean * deviation) {
        args.fallback_reason = "oneDNN's float32 sums are not accurate this far from zero";
      }
    }
  };
  return kernel;
}

Kernel prepare_batch_norm_backward(const Signature& signature) {
  require_short_sums(signature.inputs[0], kMaxBackwardSumLength);
  const MemoryDesc data = image_desc(signature.outputs[0]);
  const dnnl::batch_normalization_backward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::backward, data, data, data, signature.number<float>("eps"),
      kAffine, forward_descriptor(signature, dnnl::prop_kind::forward_training, kAffine),
      make_attributes());
  Kernel kernel;
  const Primitive backward(
      kernel, descriptor,
      {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
       DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT});
  kernel.run = [=](const KernelArgs& args) {
    backward(args, {args.input(0), args.input(1), args.input(2), args.input(3), args.input(4),
                    args.output(0), args.output(1), args.output(2)});
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "batch_norm", batch_norm_layouts, prepare_batch_norm);
  offer(registry, "batch_norm_training", batch_norm_layouts, prepare_batch_norm_training);
  offer(registry, "batch_norm_backward", batch_norm_layouts, prepare_batch_norm_backward);
}

const KernelRegistration registration(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
