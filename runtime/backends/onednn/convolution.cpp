#include <algorithm>
#include <cmath>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/layer.h"
#include "backends/onednn/special_values.h"
#include "backends/onednn/winograd.h"
#include "kernel/bottleneck.h"

namespace tenon::onednn {
namespace {

constexpr auto kDirect = dnnl::algorithm::convolution_direct;
constexpr int64_t kFewChannels = 4, kSmallImage = 8 * 8, kLargeImage = 64 * 64, kVector = 16;

// oneDNN gives the groups an axis of their own.
Layout split_groups(Layout weight, int64_t groups) {
  if (groups == 1) return weight;
  weight.shape[0] /= groups;
  weight.strides.insert(weight.strides.begin(), weight.shape[0] * weight.strides[0]);
  weight.shape.insert(weight.shape.begin(), groups);
  return weight;
}

Layout as_one_image(Layout images) {
  images.shape[2] *= std::exchange(images.shape[0], 1);
  return channels_last(images);
}

struct Progression {
  int64_t count, step;
};

// Whether each of `starts`, moved by one of `offsets`, lies in the `size` places after `padding`.
bool all_meet_data(Progression starts, Progression offsets, int64_t padding, int64_t size) {
  for (int64_t i = 0; i < starts.count; ++i) {
    const int64_t start = i * starts.step - padding;
    const int64_t skipped = start < 0 ? ceil_div(-start, offsets.step) : 0;
    if (skipped >= offsets.count || start + skipped * offsets.step >= size) return false;
  }
  return true;
}

// The convolution from `x` to `y`, in oneDNN's terms. The other two ops are its adjoints.
struct Geometry {
  Geometry(const Signature& s, const Layout& x, const Layout& kernel, const Layout& y)
      : source(describe(x)),
        destination(describe(y)),
        weight(split_groups(kernel, s.integer("groups"))),
        stride(s.dims("stride")),
        before(s.dims("padding")) {
    const bool narrow = std::max(x.shape[1], y.shape[1]) <= kFewChannels;
    require_gain(s, !narrow || x.numel() / x.shape[0] / x.shape[1] < kLargeImage,
                 "the native kernel is faster on large images with so few channels");
    for (size_t axis = 0; axis < stride.size(); ++axis) {
      const int64_t size = x.shape[axis + 2], dilation = s.dims("dilation")[axis];
      const int64_t span = (kernel.shape[axis + 2] - 1) * dilation + 1;
      const int64_t reach = (y.shape[axis + 2] - 1) * stride[axis] + span - before[axis];
      gaps.push_back(dilation - 1);
      after.push_back(std::max<int64_t>(reach - size, 0));
      require(before[axis] >= 0, "oneDNN has no negative padding");
      padded |= before[axis] > 0 || after[axis] > 0;
      const Progression taps{kernel.shape[axis + 2], dilation};
      const Progression windows{y.shape[axis + 2], stride[axis]};
      has_empty_window |= !all_meet_data(windows, taps, before[axis], size);
      has_idle_tap |= !all_meet_data(taps, windows, before[axis], size);
    }
    // oneDNN works an image at a time, which is slow on small ones. Here pixels are independent.
    const bool pointwise = kernel.numel() == kernel.shape[0] * kernel.shape[1] && !padded &&
                           product(stride) == 1 && x.numel() / x.shape[1] == y.numel() / y.shape[1];
    if (pointwise && x.numel() / x.shape[0] / x.shape[1] <= kSmallImage) {
      source = describe(as_one_image(x));
      destination = describe(as_one_image(y));
    }
  }

  dnnl::convolution_forward::primitive_desc forward(
      dnnl::prop_kind kind = dnnl::prop_kind::forward_training, const Descriptor& bias = {},
      const dnnl::primitive_attr& options = attributes()) const {
    return {engine(), kind,        kDirect, source, any_order(merged(weight, merged_groups)),
            bias,     destination, stride,  gaps,   before,
            after,    options};
  }

  // oneDNN has no vector code for groups narrower than a vector. Several make one that is not.
  void merge_narrow_groups() {
    if (weight.rank() == source.get_ndims() || weight.dtype != DType::f32) return;
    const int64_t width = std::max(weight.shape[1], weight.shape[2]);
    if (width > 1 && kVector % width == 0 && weight.shape[0] % (kVector / width) == 0) {
      merged_groups = kVector / width;
    }
  }

  Descriptor source, destination;
  int64_t merged_groups = 1;
  Layout weight;
  Dims stride, before, after, gaps;
  bool padded = false;
  // Whether some output, or some weight, meets nothing but padding.
  bool has_empty_window = false, has_idle_tap = false;
};

Signature layer_layouts(Signature s) {
  const Layout weight = compact(s.inputs[1]);
  s = all_channels_last(std::move(s));
  s.inputs[1] = weight;
  return s;
}

Signature gradient_layouts(Signature s) {
  s = all_channels_last(std::move(s));
  s.outputs[0] = row_major(s.outputs[0]);
  return s;
}

bool is_named(const dnnl::primitive_desc& descriptor, std::string_view name) {
  return descriptor.impl_info_str() == name;
}

// With AVX-512, oneDNN's products run at the peak already.
bool may_be_faster_natively(const Signature& s) {
  return instruction_set() == Isa::avx2 && s.inputs[0].dtype == DType::f32 &&
         s.inputs[0].rank() == 4 && s.integer("groups") == 1;
}

// Whether the native kernel on panels is ahead. It multiplies padding, of which a strided layer
// has little, and must copy the input to pad it, which only a wide layer repays.
bool favours_panels(const Signature& s, int64_t fewest_inputs, int64_t fewest_outputs) {
  const Dims& weight = s.inputs[1].shape;
  return may_be_faster_natively(s) && is_planar_float(s) && weight[0] >= fewest_outputs &&
         weight[1] >= fewest_inputs && product(weight) / weight[0] <= 1 << 13 &&
         s.outputs[0].numel() / weight[0] >= 20 &&
         (weight[2] * weight[3] == 1 || (product(s.dims("stride")) > 1 && weight[1] >= 256));
}

Kernel prepare_conv(const Signature& s) {
  if (Kernel kernel = winograd_kernel(s)) return kernel;
  // An eager network's convolutions stay on oneDNN, which is what its user asked for.
  if (s.op == "fused_conv") {
    require_gain(s, !has_narrow_groups(s) || s.inputs[1].shape[1] == 1,
                 "the native kernel is faster on narrow groups");
    require_gain(s, !favours_panels(s, 64, 128), "the native kernel is faster on so wide a layer");
  }
  Geometry g(s, s.inputs[0], s.inputs[1], s.outputs[0]);
  g.merge_narrow_groups();
  const auto candidate = [&] {
    return g.forward(dnnl::prop_kind::forward_inference, describe_bias(s),
                     fused_attributes(s, g.destination));
  };
  auto descriptor = candidate();
  // With AVX2 the older pointwise code is about a tenth faster.
  if (is_named(descriptor, "brgconv_1x1:avx2")) {
    for (auto other = candidate(); other.next_impl();) {
      if (!is_named(other, "jit_1x1:avx2")) continue;
      descriptor = other;
      break;
    }
  }
  return layer_kernel(s, {avoid_convolution_bugs(descriptor), g.weight, g.padded, DNNL_ARG_SRC,
                          DNNL_ARG_DST, g.merged_groups});
}

Kernel prepare_conv_transpose(const Signature& s) {
  if (Kernel kernel = winograd_kernel(s)) return kernel;
  require_gain(s, !favours_panels(as_forward(s), 16, 64),
               "the native kernel is faster on a layer this wide");
  Geometry g(s, s.outputs[0], s.inputs[1], s.inputs[0]);
  const Descriptor bias = describe_bias(s);
  if (bias.is_zero()) {
    g.merge_narrow_groups();
    // oneDNN holds a bare pointer to this, which it follows for each next implementation.
    const auto forward = g.forward();
    auto lock = lock_descriptor_creation();
    const dnnl::convolution_backward_data::primitive_desc descriptor(
        engine(), kDirect, g.source, any_order(merged(g.weight, g.merged_groups)), g.destination,
        g.stride, g.gaps, g.before, g.after, forward, attributes());
    lock = {};
    return layer_kernel(s, {avoid_convolution_bugs(descriptor), g.weight, true, DNNL_ARG_DIFF_DST,
                            DNNL_ARG_DIFF_SRC, g.merged_groups});
  }
  // A deconvolution is the same with a bias, and with its weight's channel axes exchanged.
  Layout weight = g.weight;
  const int axis = s.integer("groups") > 1;
  std::swap(weight.shape[axis], weight.shape[axis + 1]);
  std::swap(weight.strides[axis], weight.strides[axis + 1]);
  auto lock = lock_descriptor_creation();
  const dnnl::deconvolution_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::deconvolution_direct,
      g.destination, any_order(weight), bias, g.source, g.stride, g.gaps, g.before, g.after,
      attributes());
  lock = {};
  return layer_kernel(s, {avoid_convolution_bugs(descriptor), weight, true});
}

Kernel prepare_conv_weight_gradient(const Signature& s) {
  if (Kernel kernel = winograd_kernel(s)) return kernel;
  const Dims& weight = s.outputs[0].shape;
  const bool is_wide =
      product(weight) == weight[0] * weight[1] && std::min(weight[0], weight[1]) >= 256;
  const bool is_strided = product(s.dims("stride")) > 1 && weight[0] >= 32;
  require_gain(s, !may_be_faster_natively(s) || !(is_wide || is_strided),
               "the native kernel is faster on a wide or strided layer");
  const Geometry g(s, s.inputs[0], s.outputs[0], s.inputs[1]);
  require(!g.has_empty_window, "oneDNN would lose a NaN whose window is all padding");
  require(!g.has_idle_tap || g.weight.dtype == DType::f32,
          "oneDNN leaves a bfloat16 gradient unset where a weight meets only padding");
  const auto forward = g.forward();
  const dnnl::primitive_desc descriptor =
      avoid_convolution_bugs(dnnl::convolution_backward_weights::primitive_desc(
          engine(), kDirect, g.source, any_order(g.weight), g.destination, g.stride, g.gaps,
          g.before, g.after, forward, attributes()));
  require_gain(s, std::string_view(descriptor.impl_info_str()).find("gemm:") == std::string::npos,
               "the native kernel is faster than oneDNN's general code");
  Kernel kernel;
  const Primitive gradient(kernel, descriptor,
                           {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
  const Descriptor form = descriptor.diff_weights_desc();
  const Primitive unpack = Primitive::reorder(kernel, form, describe(g.weight));
  const auto packed = kernel.scratch.reserve(form.get_size());
  kernel.run = [=, weight = g.weight, threads = s.threads](const Arguments& a) {
    gradient(a, {a.input(0), a.input(1), packed(a)});
    unpack(a, {packed(a), a.output()});
    if (!std::isfinite(magnitudes(a.output(), weight, threads).greatest)) {
      a.refusal = "oneDNN would mishandle an infinite or NaN gradient at the border";
    }
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "conv", layer_layouts, prepare_conv);
  offer(registry, "fused_conv", layer_layouts, prepare_conv);
  offer(registry, "conv_transpose", layer_layouts, prepare_conv_transpose);
  offer(registry, "conv_weight_gradient", gradient_layouts, prepare_conv_weight_gradient);
}

const KernelFile file(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
