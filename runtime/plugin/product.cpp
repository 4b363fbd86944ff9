#include "plugin/product.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "kernel/registry.h"
#include "plugin/tensors.h"

namespace tenon {
namespace {

// What one thread keeps, so that a product which it has seen lately allocates nothing.
class Products {
 public:
  void run(const DLTensor* a, const DLTensor* b, const DLTensor* out, int threads) {
    const Operand operands[] = {{read_tensor(a, asked_.inputs[0])},
                                {read_tensor(b, asked_.inputs[1])},
                                {read_tensor(out, asked_.outputs[0])}};
    asked_.threads = threads;
    check(asked_.inputs[0], asked_.inputs[1], asked_.outputs[0]);
    if (asked_.outputs[0].numel() == 0) return;
    if (asked_.inputs[0].numel() == 0) {
      std::memset(operands[2].data, 0, asked_.outputs[0].bytes());
      return;
    }
    const Kernel& kernel = find();
    if (kernel.scratch.bytes() > scratch_.bytes()) scratch_ = Block(kernel.scratch.bytes());
    kernel.run({{operands, 2}, {operands + 2, 1}, scratch_.data()});
  }

 private:
  static constexpr size_t kKept = 32;

  static void check(const Layout& a, const Layout& b, const Layout& out) {
    const bool fits = a.rank() == 2 && b.rank() == 2 && out.rank() == 2 &&
                      a.shape[1] == b.shape[0] && out.shape[0] == a.shape[0] &&
                      out.shape[1] == b.shape[1];
    if (fits && out.dtype >= DType::f32 && a.dtype == out.dtype && b.dtype == out.dtype &&
        out.strides[1] == 1 && out.strides[0] == std::max<int64_t>(out.shape[1], 1)) {
      return;
    }
    throw Error(Error::Kind::plugin,
                "the plug-in misuses matmul. Give it (m, k), (k, n) and a row-major (m, n), all "
                "float32 or all float64.");
  }

  const Kernel& find() {
    for (const auto& [seen, kernel] : kernels_) {
      if (seen.threads == asked_.threads && seen.inputs == asked_.inputs) return kernel;
    }
    if (kernels_.size() == kKept) kernels_.pop_back();
    return kernels_.emplace_front(asked_, Registry::of(Backend::native).prepare(asked_)).second;
  }

  Signature asked_{"matmul", std::vector<Layout>(2), std::vector<Layout>(1)};
  std::deque<std::pair<Signature, Kernel>> kernels_;
  Block scratch_;
};

}  // namespace

void multiply(const DLTensor* a, const DLTensor* b, const DLTensor* out, int threads) {
  static thread_local Products products;
  products.run(a, b, out, threads);
}

}  // namespace tenon
