#include <algorithm>
#include <numeric>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/layer.h"

namespace tenon::onednn {
namespace {

// From these on, the native kernel on packed weights is as fast, and needs no new code for a new
// number of rows.
constexpr int64_t kManyRows = 5, kWideLayer = 256;

Signature linear_layouts(Signature s) {
  const Layout weight = compact(s.inputs[1]);
  s = with_layouts(std::move(s), row_major);
  s.inputs[1] = weight;
  return s;
}

Descriptor describe_rows(const Layout& layout) {
  const int64_t columns = layout.shape.back();
  return describe(Layout::row_major(layout.dtype, {layout.numel() / columns, columns}));
}

Kernel prepare_linear(const Signature& s) {
  const Layout& weight = s.inputs[1];
  require_large_product(s, weight.shape[1]);
  require_gain(s,
               weight.dtype != DType::f32 || s.inputs[0].shape[0] < kManyRows ||
                   std::ranges::min(weight.shape) < kWideLayer,
               "the native kernel is as fast on a layer this wide, for any number of rows");
  const Descriptor output = describe_rows(s.outputs[0]);
  const dnnl::inner_product_forward::primitive_desc descriptor(
      engine(), dnnl::prop_kind::forward_inference, describe_rows(s.inputs[0]), any_order(weight),
      describe_bias(s), output, fused_attributes(s, output));
  return layer_kernel(s, {descriptor, weight});
}

// A row-major stack of matrices, which stay transposed if they are.
Layout matrices(const Layout& layout) {
  const int rows = layout.rank() - 2, columns = rows + 1;
  Dims order(layout.rank());
  std::iota(order.begin(), order.end(), 0);
  if (layout.shape[rows] > 1 && layout.shape[columns] > 1 && layout.strides[rows] == 1) {
    std::swap(order[rows], order[columns]);
  }
  return Layout::dense(layout.dtype, layout.shape, order);
}

Signature matmul_layouts(Signature s) {
  for (Layout& input : s.inputs) input = matrices(input);
  s.outputs[0] = row_major(s.outputs[0]);
  return s;
}

Kernel prepare_matmul(const Signature& s) {
  require_large_product(s, s.inputs[0].shape.back());
  const dnnl::matmul::primitive_desc descriptor(
      engine(), describe(s.inputs[0]), describe(s.inputs[1]), describe(s.outputs[0]), attributes());
  avoid_matmul_bugs(s, descriptor);
  Kernel kernel;
  const Primitive matmul(kernel, descriptor, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
  kernel.run = [=](const Arguments& a) { matmul(a, {a.input(0), a.input(1), a.output()}); };
  return kernel;
}

void add_kernels(Registry& registry) {
  offer(registry, "linear", linear_layouts, prepare_linear);
  offer(registry, "fused_linear", linear_layouts, prepare_linear);
  offer(registry, "matmul", matmul_layouts, prepare_matmul);
}

const KernelFile file(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
