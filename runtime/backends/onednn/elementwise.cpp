// Activations, addition and softmax on large dense tensors.
#include <algorithm>

#include "backends/onednn/primitive.h"
#include "backends/onednn/special_values.h"

namespace tenon::onednn {
namespace {

using enum dnnl::algorithm;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

constexpr int64_t kMinElements = 1 << 15;
// oneDNN sums a softmax row in float32, which loses accuracy over longer rows.
constexpr int64_t kMaxSoftmaxLength = 1 << 16;

// Gives every operand the same layout. Declines if that needs a copy, or if the tensors are small.
Signature with_common_layout(const Signature& signature, const Layout& layout) {
  require_for_speed(signature, layout.numel() >= kMinElements,
                    "the native kernel is faster on a tensor this small");
  for (const Layout& input : signature.inputs) {
    require(input.dtype == layout.dtype, "oneDNN would round the float32 operand");
  }
  Signature result = with_layouts(signature, [&](const Layout&) { return layout; });
  require_for_speed(signature,
                    result.inputs == signature.inputs && result.outputs == signature.outputs,
                    "the native kernel is faster on strided or broadcast operands");
  return result;
}

Signature elementwise_layouts(Signature signature) {
  return with_common_layout(signature, make_dense(signature.outputs[0]));
}

// Chooses a layout in which the softmax axis is contiguous.
Signature softmax_layouts(Signature signature) {
  const Layout& output = signature.outputs[0];
  require(output.rank() > 0, "oneDNN has no 0-d tensors");
  Dims order = output.order();
  std::ranges::stable_partition(order,
                                [&](int64_t axis) { return axis != signature.integer("dim"); });
  return with_common_layout(signature, Layout::dense(output.dtype, output.shape, order));
}

MemoryDesc flat_desc(const Layout& layout) {
  return to_memory_desc(Layout::row_major(layout.dtype, {layout.numel()}));
}

// Wraps a unary primitive so that it falls back to the native kernel if an input is NaN.
Kernel make_nan_guarded_kernel(const Signature& signature, const dnnl::primitive_desc& descriptor) {
  const NanGuard guard(signature);
  Kernel kernel;
  const Primitive primitive(kernel, descriptor, {DNNL_ARG_SRC, DNNL_ARG_DST});
  kernel.run = [=](const KernelArgs& args) {
    guard(args, [&] { primitive(args, {args.input(0), args.output()}); });
  };
  return kernel;
}

template <dnnl::algorithm algorithm>
Kernel prepare_activation(const Signature& signature) {
  const MemoryDesc data = flat_desc(signature.outputs[0]);
  const float upper_bound = algorithm == eltwise_clip ? signature.number<float>("threshold") : 0;
  return make_nan_guarded_kernel(
      signature, dnnl::eltwise_forward::primitive_desc(engine(), kInference, algorithm, data, data,
                                                       0, upper_bound, make_attributes()));
}

Kernel prepare_softmax(const Signature& signature) {
  const Layout& y = signature.outputs[0];
  const int64_t length = y.shape[signature.integer("dim")];
  require(length <= kMaxSoftmaxLength,
          "oneDNN's float32 sums are not accurate over a row this long");
  const MemoryDesc rows = to_memory_desc(Layout::row_major(y.dtype, {y.numel() / length, length}));
  return make_nan_guarded_kernel(
      signature, dnnl::softmax_forward::primitive_desc(engine(), kInference, softmax_accurate, rows,
                                                       rows, 1, make_attributes()));
}

Kernel prepare_add(const Signature& signature) {
  require(signature.number("alpha") == 1, "oneDNN's add takes no alpha");
  // In place, the spot check would also have to copy the operand.
  require_for_speed(signature, !signature.in_place, "the native kernel is as fast in place");
  const MemoryDesc data = flat_desc(signature.outputs[0]);
  const dnnl::binary::primitive_desc descriptor(engine(), binary_add, data, data, data,
                                                make_attributes());
  Kernel kernel;
  const Primitive add(kernel, descriptor, {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1, DNNL_ARG_DST});
  kernel.run = [=](const KernelArgs& args) {
    // oneDNN allows the output to alias only its first input, so swap the inputs if needed.
    const size_t first = args.output() == args.input(1) ? 1 : 0;
    add(args, {args.input(first), args.input(1 - first), args.output()});
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "relu", elementwise_layouts, prepare_activation<eltwise_relu>);
  offer(registry, "relu6", elementwise_layouts, prepare_activation<eltwise_clip>);
  offer(registry, "sigmoid", elementwise_layouts, prepare_activation<eltwise_logistic>);
  offer(registry, "tanh", elementwise_layouts, prepare_activation<eltwise_tanh>);
  offer(registry, "add", elementwise_layouts, prepare_add);
  offer(registry, "softmax", softmax_layouts, prepare_softmax);
}

const KernelRegistration registration(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
