// Linear layers, on oneDNN's inner product with packed weights, and batched matmuls.
#include <algorithm>
#include <numeric>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/weighted_op.h"

namespace tenon::onednn {
namespace {

// A float32 layer with at least this many rows, inputs and outputs is left to the native kernel.
// That kernel is as fast there, and needs no JIT compilation when the number of rows changes.
constexpr int64_t kMinNativeRows = 5;
constexpr int64_t kMinNativeFeatures = 256;

Signature linear_layouts(Signature signature) {
  const Layout weight = make_dense(signature.inputs[1]);
  signature = with_layouts(std::move(signature), row_major);
  signature.inputs[1] = weight;
  return signature;
}

// Describes a row-major tensor as a matrix whose rows are its last axis.
MemoryDesc matrix_desc(const Layout& layout) {
  const int64_t columns = layout.shape.back();
  return to_memory_desc(Layout::row_major(layout.dtype, {layout.numel() / columns, columns}));
}

Kernel prepare_linear(const Signature& signature) {
  const Layout& weight = signature.inputs[1];
  require_large_matmul(signature, weight.shape[1]);
  const bool suits_native = weight.dtype == DType::f32 &&
                            signature.inputs[0].shape[0] >= kMinNativeRows &&
                            std::ranges::min(weight.shape) >= kMinNativeFeatures;
  require_for_speed(signature, !suits_native,
                    "the native kernel is as fast on a layer this wide, for any number of rows");
  const MemoryDesc output = matrix_desc(signature.outputs[0]);
  const dnnl::inner_product_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, matrix_desc(signature.inputs[0]),
      any_format_desc(weight), bias_desc(signature), output,
      make_epilogue_attributes(signature, output));
  return make_weighted_kernel(signature, {descriptor, weight});
}

// The dense layout for a batch of matrices. Transposed matrices stay transposed, to avoid a copy.
Layout matrix_batch_layout(const Layout& layout) {
  const int row_axis = layout.rank() - 2;
  const int column_axis = row_axis + 1;
  Dims order(layout.rank());
  std::iota(order.begin(), order.end(), 0);
  if (layout.shape[row_axis] > 1 && layout.shape[column_axis] > 1 &&
      layout.strides[row_axis] == 1) {
    std::swap(order[row_axis], order[column_axis]);
  }
  return Layout::dense(layout.dtype, layout.shape, order);
}

Signature matmul_layouts(Signature signature) {
  for (Layout& input : signature.inputs) input = matrix_batch_layout(input);
  signature.outputs[0] = row_major(signature.outputs[0]);
  return signature;
}

Kernel prepare_matmul(const Signature& signature) {
  require_large_matmul(signature, signature.inputs[0].shape.back());
  const dnnl::matmul::primitive_desc descriptor(
      engine(), to_memory_desc(signature.inputs[0]), to_memory_desc(signature.inputs[1]),
      to_memory_desc(signature.outputs[0]), make_attributes());
  avoid_matmul_bugs(signature, descriptor);
  Kernel kernel;
  const Primitive matmul(kernel, descriptor, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
  kernel.run = [=](const KernelArgs& args) {
    matmul(args, {args.input(0), args.input(1), args.output()});
  };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "linear", linear_layouts, prepare_linear);
  offer(registry, "fused_linear", linear_layouts, prepare_linear);
  offer(registry, "matmul", matmul_layouts, prepare_matmul);
}

const KernelRegistration registration(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
