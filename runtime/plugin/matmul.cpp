#include "plugin/matmul.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "kernel/registry.h"
#include "plugin/dlpack.h"

namespace tenon {
namespace {

// One thread's recent matmul kernels and scratch, so that a repeated shape allocates nothing.
class MatmulCache {
 public:
  void run(const DLTensor* a, const DLTensor* b, const DLTensor* out, int threads) {
    const Operand operands[] = {{read_tensor(a, signature_.inputs[0])},
                                {read_tensor(b, signature_.inputs[1])},
                                {read_tensor(out, signature_.outputs[0])}};
    signature_.threads = threads;
    check_matrices(signature_.inputs[0], signature_.inputs[1], signature_.outputs[0]);
    if (signature_.outputs[0].numel() == 0) return;
    if (signature_.inputs[0].numel() == 0) {
      std::memset(operands[2].data, 0, signature_.outputs[0].bytes());
      return;
    }
    const Kernel& kernel = find_kernel();
    if (kernel.scratch.bytes() > scratch_.bytes()) scratch_ = PooledBuffer(kernel.scratch.bytes());
    kernel.run({{operands, 2}, {operands + 2, 1}, scratch_.data()});
  }

 private:
  static constexpr size_t kMaxKernels = 32;

  static void check_matrices(const Layout& a, const Layout& b, const Layout& out) {
    const bool shapes_agree = a.rank() == 2 && b.rank() == 2 && out.rank() == 2 &&
                              a.shape[1] == b.shape[0] && out.shape[0] == a.shape[0] &&
                              out.shape[1] == b.shape[1];
    const bool dtypes_agree =
        out.dtype >= DType::f32 && a.dtype == out.dtype && b.dtype == out.dtype;
    const bool is_row_major =
        shapes_agree && out.strides[1] == 1 && out.strides[0] == std::max<int64_t>(out.shape[1], 1);
    if (shapes_agree && dtypes_agree && is_row_major) return;
    throw Error(Error::Kind::plugin,
                "the plug-in misuses matmul: expected (m, k), (k, n) and a row-major (m, n), all "
                "float32 or all float64, got " +
                    tensors_text({a, b, out}) + " with output strides " + shape_text(out.strides) +
                    ". Correct the plug-in's call.");
  }

  const Kernel& find_kernel() {
    for (const auto& [cached, kernel] : kernels_) {
      if (cached.threads == signature_.threads && cached.inputs == signature_.inputs) return kernel;
    }
    if (kernels_.size() == kMaxKernels) kernels_.pop_back();
    return kernels_.emplace_front(signature_, Registry::of(Backend::native).prepare(signature_))
        .second;
  }

  Signature signature_{"matmul", std::vector<Layout>(2), std::vector<Layout>(1)};
  std::deque<std::pair<Signature, Kernel>> kernels_;
  PooledBuffer scratch_;
};

}  // namespace

void matmul_for_plugin(const DLTensor* a, const DLTensor* b, const DLTensor* out, int threads) {
  static thread_local MatmulCache cache;
  cache.run(a, b, out, threads);
}

}  // namespace tenon
