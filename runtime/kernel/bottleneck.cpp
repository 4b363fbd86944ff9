#include "kernel/bottleneck.h"

#include <algorithm>

namespace tenon {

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
      const int64_t last_start = x.shape[axis] + 2 * padding[axis - 2] - weight.shape[axis];
      shape[axis] = last_start < 0 ? 0 : last_start / stride[axis - 2] + 1;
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
