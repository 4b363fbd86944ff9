#include "kernel/bottleneck.h"

#include <algorithm>
#include <bit>

namespace tenon {

bool is_float32_conv2d(const Signature& s) {
  return s.op.ends_with("conv") && s.inputs[0].rank() == 4 && s.inputs[0].dtype == DType::f32 &&
         !s.in_place;
}

bool has_narrow_groups(const Signature& s) {
  if (!is_float32_conv2d(s)) return false;
  const int64_t width = s.inputs[1].shape[1];
  const int64_t taps = s.inputs[1].shape[2];
  return (taps == 3 || (width == 1 && (taps == 5 || taps == 7))) &&
         s.inputs[1].shape == Dims{s.inputs[0].shape[1], width, taps, taps} && width <= 64 &&
         std::has_single_bit<uint64_t>(width) && s.dims("dilation") == Dims{1, 1} &&
         std::ranges::max(s.dims("stride")) <= 2;
}

Signature to_forward_convolution(Signature s) {
  Layout& weight = s.inputs[1];
  if (!s.op.ends_with("conv_transpose") || weight.numel() != weight.shape[0] * weight.shape[1] ||
      s.integer("groups") > 1 || product(s.dims("stride")) > 1 ||
      std::ranges::max(s.dims("padding")) > 0 ||
      s.inputs[0].numel() / weight.shape[0] != s.outputs[0].numel() / weight.shape[1]) {
    return s;
  }
  s.op = s.op == "conv_transpose" ? "conv" : "fused_conv";
  std::swap(weight.shape[0], weight.shape[1]);
  std::swap(weight.strides[0], weight.strides[1]);
  return s;
}

size_t count_layers(const Signature& s) { return (s.inputs.size() - 1) / 2; }

size_t grouped_layer(const Signature& s) {
  return count_layers(s) == 2 && s.inputs[1].shape[1] < s.inputs[0].shape[1] ? 0 : 1;
}

std::vector<Signature> bottleneck_layers(const Signature& s) {
  const Dims &stride = s.dims("stride"), &padding = s.dims("padding");
  const Layout &x = s.inputs[0], &y = s.outputs[0];
  const auto& parameters = std::get<std::vector<double>>(s.attribute("parameters"));
  std::string_view names = s.text("activation");
  const size_t count = count_layers(s);
  const size_t grouped = grouped_layer(s);
  const bool has_affine = parameters.size() > count;
  std::vector<Signature> layers(count);
  for (size_t i = 0; i < count; ++i) {
    const bool is_last = i == count - 1;
    const Layout& weight = s.inputs[2 * i + 1];
    // The attributes hold two values for each of the first two layers. The third layer is
    // pointwise.
    const auto layer_values = [&](const Dims& values, int64_t pointwise_value) {
      return i < 2 ? Dims{values[2 * i], values[2 * i + 1]}
                   : Dims{pointwise_value, pointwise_value};
    };
    Dims shape{x.shape[0], weight.shape[0], y.shape[2], y.shape[3]};
    for (int axis = 2; i < grouped && axis < 4; ++axis) {
      const int64_t room = x.shape[axis] + 2 * padding[axis - 2] - weight.shape[axis];
      shape[axis] = room < 0 ? 0 : room / stride[axis - 2] + 1;
    }
    const std::string_view name = names.substr(0, is_last ? names.npos : names.find(','));
    names.remove_prefix(std::min(names.size(), name.size() + 1));
    layers[i] = {"fused_conv",
                 {i == 0 ? x : layers[i - 1].outputs[0], weight, s.inputs[2 * i + 2]},
                 {is_last ? y : Layout::channels_last(x.dtype, shape)},
                 {{"stride", layer_values(stride, 1)},
                  {"padding", layer_values(padding, 0)},
                  {"dilation", Dims{1, 1}},
                  {"groups", i == grouped ? weight.shape[0] / weight.shape[1] : 1},
                  {"activation", std::string(name)},
                  {"threshold", parameters[i]},
                  {"scale", has_affine ? parameters[count + i] : 1.0},
                  {"shift", has_affine ? parameters[2 * count + i] : 0.0},
                  {"training", int64_t{0}}},
                 s.threads};
  }
  if (s.inputs.size() % 2 == 0) layers.back().inputs.push_back(s.inputs.back());
  return layers;
}

}  // namespace tenon
