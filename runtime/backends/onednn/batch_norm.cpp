#include <cmath>

#include "backends/onednn/primitive.h"

namespace tenon::onednn {
namespace {

using Flags = dnnl::normalization_flags;
const Flags kAffine = Flags::use_scale | Flags::use_shift;

// oneDNN adds up a channel in one float32. The error grows with the count, and the mean's shows in
// the result in proportion to its distance from zero, in standard deviations.
constexpr int64_t kLongestSum = 1 << 12;
// Every later layer amplifies an error in the statistics, so their sums must be shorter still.
constexpr int64_t kLongestForwardSum = 1 << 7;
constexpr float kFarthestMean = 8;
constexpr int64_t kMostChannels = 128;

// Channels-last data of any rank, as an image one pixel wide.
Descriptor describe_image(const Layout& x) {
  const int64_t batch = x.shape[0], channels = x.shape[1];
  return describe(
      Layout::channels_last(x.dtype, {batch, channels, x.numel() / batch / channels, 1}));
}

dnnl::batch_normalization_forward::primitive_desc forward(const Signature& s, dnnl::prop_kind kind,
                                                          Flags flags) {
  const Descriptor data = describe_image(s.outputs[0]);
  return {engine(), kind, data, data, s.number<float>("eps"), flags, attributes()};
}

void require_short_sums(const Layout& x, int64_t longest) {
  require(x.numel() / x.shape[1] <= longest,
          "oneDNN's float32 sums are not accurate over this many values a channel");
}

Signature narrow_channels_last(Signature s) {
  require_gain(s, s.inputs[0].shape[1] <= kMostChannels,
               "the native kernel is faster on so many channels");
  return all_channels_last(std::move(s));
}

Kernel prepare_batch_norm(const Signature& s) {
  Kernel kernel;
  const Primitive normalize(
      kernel, forward(s, dnnl::prop_kind::forward_inference, kAffine | Flags::use_global_stats),
      {DNNL_ARG_SRC, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE, DNNL_ARG_SCALE, DNNL_ARG_SHIFT,
       DNNL_ARG_DST});
  kernel.run = [=](const Arguments& a) {
    normalize(a, {a.input(0), a.input(1), a.input(2), a.input(3), a.input(4), a.output()});
  };
  return kernel;
}

Kernel prepare_batch_norm_training(const Signature& s) {
  require_short_sums(s.inputs[0], kLongestForwardSum);
  require(!s.in_place, "oneDNN's statistics cannot be checked in place");
  Kernel kernel;
  const Primitive normalize(kernel, forward(s, dnnl::prop_kind::forward_training, kAffine),
                            {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_DST,
                             DNNL_ARG_MEAN, DNNL_ARG_VARIANCE});
  const int64_t channels = s.inputs[0].shape[1];
  kernel.run = [=, eps = s.number<float>("eps")](const Arguments& a) {
    float *mean = a.output<float>(1), *variance = a.output<float>(2);
    normalize(a, {a.input(0), a.input(1), a.input(2), a.output(), mean, variance});
    for (int64_t c = 0; c < channels; ++c) {
      const float deviation = std::sqrt(variance[c] + eps);
      if (!std::isfinite(deviation) || std::abs(mean[c]) > kFarthestMean * deviation) {
        a.refusal = "oneDNN's float32 sums are not accurate this far from zero";
      }
    }
  };
  return kernel;
}

Kernel prepare_batch_norm_backward(const Signature& s) {
  require_short_sums(s.inputs[0], kLongestSum);
  const Descriptor data = describe_image(s.outputs[0]);
  const dnnl::batch_normalization_backward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::backward, data, data, data, s.number<float>("eps"), kAffine,
      forward(s, dnnl::prop_kind::forward_training, kAffine), attributes());
  Kernel kernel;
  const Primitive backward(
      kernel, descriptor,
      {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_MEAN, DNNL_ARG_VARIANCE,
       DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT});
  kernel.run = [=](const Arguments& a) {
    backward(a, {a.input(0), a.input(1), a.input(2), a.input(3), a.input(4), a.output(0),
                 a.output(1), a.output(2)});
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "batch_norm", narrow_channels_last, prepare_batch_norm);
  offer(registry, "batch_norm_training", narrow_channels_last, prepare_batch_norm_training);
  offer(registry, "batch_norm_backward", narrow_channels_last, prepare_batch_norm_backward);
}

const KernelFile file(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
