#include <algorithm>

#include "backends/onednn/primitive.h"
#include "backends/onednn/special_values.h"

namespace tenon::onednn {
namespace {

using enum dnnl::algorithm;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

constexpr int64_t kFewestElements = 1 << 15;
// A longer row's float32 sum loses digits.
constexpr int64_t kLongestRow = 1 << 16;

// Gives all operands one layout, and declines if that takes a copy.
Signature all_in(const Signature& s, const Layout& layout) {
  require_gain(s, layout.numel() >= kFewestElements,
               "the native kernel is faster on a tensor this small");
  for (const Layout& input : s.inputs) {
    require(input.dtype == layout.dtype, "oneDNN would round the float32 operand");
  }
  Signature wanted = with_layouts(s, [&](const Layout&) { return layout; });
  require_gain(s, wanted.inputs == s.inputs && wanted.outputs == s.outputs,
               "the native kernel is faster on strided or broadcast operands");
  return wanted;
}

Signature like_output(Signature s) { return all_in(s, compact(s.outputs[0])); }

Signature dim_innermost(Signature s) {
  const Layout& output = s.outputs[0];
  require(output.rank() > 0, "oneDNN has no tensors without axes");
  Dims order = output.order();
  std::ranges::stable_partition(order, [&](int64_t axis) { return axis != s.integer("dim"); });
  return all_in(s, Layout::dense(output.dtype, output.shape, order));
}

Descriptor describe_flat(const Layout& layout) {
  return describe(Layout::row_major(layout.dtype, {layout.numel()}));
}

Kernel guarded_kernel(const Signature& s, const dnnl::primitive_desc& descriptor) {
  const NanGuard guard(s);
  Kernel kernel;
  const Primitive primitive(kernel, descriptor, {DNNL_ARG_SRC, DNNL_ARG_DST});
  kernel.run = [=](const Arguments& a) {
    guard(a, [&] { primitive(a, {a.input(0), a.output()}); });
  };
  return kernel;
}

template <dnnl::algorithm algorithm>
Kernel prepare_activation(const Signature& s) {
  const Descriptor data = describe_flat(s.outputs[0]);
  const float upper = algorithm == eltwise_clip ? s.number<float>("threshold") : 0;
  return guarded_kernel(
      s, dnnl::eltwise_forward::primitive_desc(engine(), kInference, algorithm, data, data, 0,
                                               upper, attributes()));
}

Kernel prepare_softmax(const Signature& s) {
  const Layout& y = s.outputs[0];
  const int64_t length = y.shape[s.integer("dim")];
  require(length <= kLongestRow, "oneDNN's float32 sums are not accurate over a row this long");
  const Descriptor rows = describe(Layout::row_major(y.dtype, {y.numel() / length, length}));
  return guarded_kernel(
      s, dnnl::softmax_forward::primitive_desc(engine(), kInference, softmax_accurate, rows, rows,
                                               1, attributes()));
}

Kernel prepare_add(const Signature& s) {
  require(s.number("alpha") == 1, "oneDNN's add takes no alpha");
  const Descriptor data = describe_flat(s.outputs[0]);
  const dnnl::binary::primitive_desc descriptor(engine(), binary_add, data, data, data,
                                                attributes());
  Kernel kernel;
  const Primitive add(kernel, descriptor, {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_DST});
  kernel.run = [=](const Arguments& a) {
    // oneDNN lets the output be its first operand only.
    const size_t first = a.output() == a.input(1);
    add(a, {a.input(first), a.input(1 - first), a.output()});
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "relu", like_output, prepare_activation<eltwise_relu>);
  offer(registry, "relu6", like_output, prepare_activation<eltwise_clip>);
  offer(registry, "sigmoid", like_output, prepare_activation<eltwise_logistic>);
  offer(registry, "tanh", like_output, prepare_activation<eltwise_tanh>);
  offer(registry, "add", like_output, prepare_add);
  offer(registry, "softmax", dim_innermost, prepare_softmax);
}

const KernelFile file(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
