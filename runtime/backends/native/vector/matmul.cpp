// matmul, linear and fused_linear. This file describes each op as a GEMM and chooses a kernel:
// `PackedGemm` for a linear layer that is worth packing, `Gemm` for other floating operands, and a
// plain loop for integers.
#include "backends/native/vector/gemm.h"
#include "backends/native/vector/gemm_packed.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

Contraction matmul_contraction(const Layout& a, const Layout& b, const Layout& out) {
  const auto stride = [](const Layout& layout, int axis) {
    return layout.shape[axis] == 1 ? 0 : layout.strides[axis];
  };
  const int row = out.rank() - 2;
  const int column = row + 1;
  std::vector<GemmLoop> batch, rows;
  for (int axis = 0; axis < row; ++axis) {
    const GemmLoop loop{out.shape[axis], {stride(a, axis), stride(b, axis), out.strides[axis]}};
    // GEMMs that share their right operand are merged into one GEMM with more rows.
    (loop.strides[kRight] == 0 ? rows : batch).push_back(loop);
  }
  rows.push_back({out.shape[row], {a.strides[row], 0, out.strides[row]}});
  return {batch,
          rows,
          {{out.shape[column], {0, b.strides[column], 1}}},
          {{a.shape[column], {a.strides[column], b.strides[row], 0}}}};
}

Layout transposed(Layout layout) {
  std::swap(layout.shape.end()[-2], layout.shape.end()[-1]);
  std::swap(layout.strides.end()[-2], layout.strides.end()[-1]);
  return layout;
}

Kernel integer_matmul_kernel(const Contraction& c, int threads) {
  const int64_t rows = c.rows.size();
  const int64_t columns = c.columns.size();
  const int64_t grain = ceil_div(kGrainSize, columns * c.depth.size());
  return {[=](const KernelArgs& a) {
    parallel_for(threads, c.batch.size() * rows, grain, [&](int64_t begin, int64_t end, int) {
      const int64_t count = columns;
      const int64_t step = c.columns.innermost().strides[kRight];
      for (int64_t flat_row = begin; flat_row < end; ++flat_row) {
        const auto start = [&](GemmOperand operand) {
          return c.batch.offset(operand, flat_row / rows) + c.rows.offset(operand, flat_row % rows);
        };
        const int64_t* left = a.input<int64_t>(0) + start(kLeft);
        const int64_t* matrix = a.input<int64_t>(1) + c.batch.offset(kRight, flat_row / rows);
        int64_t* out = a.output<int64_t>() + start(kOut);
        std::fill_n(out, count, 0);
        for (int64_t k = 0; k < c.depth.size(); ++k) {
          const int64_t factor = left[c.depth.offset(kLeft, k)];
          const int64_t* right = matrix + c.depth.offset(kRight, k);
          for (int64_t j = 0; j < count; ++j) out[j] += factor * right[j * step];
        }
      }
    });
  }};
}

Kernel float_matmul_kernel(const Signature& s, const Contraction& contraction,
                           bool swaps_operands) {
  return visit_floating(s.outputs[0].dtype, [&]<class T>() {
    Kernel kernel;
    const Gemm<T> gemm(contraction, ClampActivation<T>(s), s.threads);
    const auto workspace = kernel.scratch.reserve<T>(gemm.workspace());
    kernel.run = [=](const KernelArgs& a) {
      auto operands = GemmOperands<T>::from_arguments(a);
      if (swaps_operands) std::swap(operands.left, operands.right);
      gemm(operands, workspace(a));
    };
    return kernel;
  });
}

Kernel prepare_matmul(const Signature& s) {
  const Layout& a = s.inputs[0];
  const Layout& b = s.inputs[1];
  const Layout& out = s.outputs[0];
  if (!is_floating(out.dtype))
    return integer_matmul_kernel(matmul_contraction(a, b, out), s.threads);
  // A column-major matrix times a vector fills the SIMD lanes only if the GEMM is transposed.
  if (out.shape.back() == 1 && a.shape.end()[-2] > 1 && a.strides.end()[-2] == 1) {
    return float_matmul_kernel(s, matmul_contraction(transposed(b), transposed(a), transposed(out)),
                               true);
  }
  return float_matmul_kernel(s, matmul_contraction(a, b, out), false);
}

template <class T>
Kernel packed_linear_kernel(const Signature& s) {
  Kernel kernel{.note = "packed"};
  const PackedGemm<T> gemm(s);
  const auto buffer = kernel.scratch.reserve(gemm.scratch_bytes());
  kernel.run = [=](const KernelArgs& a) { gemm(a, buffer(a)); };
  return kernel;
}

bool is_wide_layer(const Signature& layer) {
  // oneDNN may be faster on a narrower layer, which is left to it if its weight is small.
  constexpr int64_t kMinFeatures = 256, kMinFeaturesIfLarge = 64, kLargeBytes = 1 << 20;
  const Layout& weight = layer.inputs[0];
  const int64_t min_features = weight.bytes() >= kLargeBytes ? kMinFeaturesIfLarge : kMinFeatures;
  if (weight.rank() != 2 || std::ranges::min(weight.shape) < min_features) return false;
  if (weight.dtype != DType::f32 && weight.dtype != DType::f64) return false;
  return visit_floating(weight.dtype, [&]<class T>() { return PackedGemm<T>::can_pack(weight); });
}

std::shared_ptr<Storage> pack_linear_weight(const Layout& layout, const void* weight, int threads) {
  return visit_floating(layout.dtype, [&]<class T>() {
    return PackedGemm<T>::pack_for_model(layout, static_cast<const T*>(weight), threads);
  });
}

Kernel prepare_linear(const Signature& s) {
  const Layout& x = s.inputs[0];
  const Layout& weight = s.inputs[1];
  return visit_floating(x.dtype, [&]<class T>() {
    if (s.has_packed_weight && x.strides[1] != 1) {
      Signature required = s;
      required.inputs[0] = Layout::row_major(x.dtype, x.shape);
      return with_staging(s, required, packed_linear_kernel<T>);
    }
    if (s.has_packed_weight || PackedGemm<T>::is_worthwhile(s)) return packed_linear_kernel<T>(s);
    const GemmLoop rows{x.shape[0], {x.strides[0], 0, weight.shape[0]}};
    const GemmLoop columns{weight.shape[0], {0, weight.strides[0], 1}};
    const GemmLoop depth{weight.shape[1], {x.strides[1], weight.strides[1], 0}};
    return with_activation_pass(s, float_matmul_kernel(s, {{}, {rows}, {columns}, {depth}}, false));
  });
}

template <Kernel (*prepare)(const Signature&)>
Kernel with_row_major_output(const Signature& s) {
  const Layout& out = s.outputs[0];
  return with_staging(s, with_gemm_layouts(s, Layout::row_major(out.dtype, out.shape)), prepare);
}

void check_matmul(const Signature& s) {
  const Layout& a = s.inputs[0];
  const Layout& b = s.inputs[1];
  check_same_dtype(s);
  check(a.rank() >= 2 && b.rank() >= 2, "inputs with at least two axes");
  Dims shape =
      broadcast_shapes({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  check(a.shape.back() == b.shape.end()[-2], "equal inner dimensions");
  shape.insert(shape.end(), {a.shape.end()[-2], b.shape.back()});
  check_tensor("the output", s.outputs[0], a.dtype, shape);
}

void check_linear(const Signature& s) {
  const Layout& x = s.inputs[0];
  const Layout& weight = s.inputs[1];
  check_same_dtype(s);
  check(x.rank() == 2 && weight.rank() == 2, "an input and a weight with two axes each");
  check(x.shape[1] == weight.shape[1], "an input with as many columns as the weight");
  check_tensor("the output", s.outputs[0], x.dtype, {x.shape[0], weight.shape[0]});
  check_epilogue(s, weight.shape[0]);
}

void add_kernels(Registry& registry) {
  registry.add("matmul", with_row_major_output<prepare_matmul>, check_matmul);
  for (const char* op : {"linear", "fused_linear"}) {
    registry.add(op, with_row_major_output<prepare_linear>, check_linear);
    registry.weight_packings[op] = {is_wide_layer, pack_linear_weight};
  }
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
