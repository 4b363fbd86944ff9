// RMS norm over the last axis. The operands are row-major, and threads divide the rows. Each row is
// read twice while it is in the cache.
#include "backends/native/vector/axis_slice.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

template <class T>
[[gnu::flatten]] void normalize_row(const T* x, const T* weight, int64_t length, double eps, T* y) {
  const auto slice = AxisSlice<T>::row(length);
  double squares = slice.sum([&](auto at) { return at(x) * at(x); })[0];
  // If the squares overflow in T, they are summed again in double.
  if (std::isinf(squares)) {
    squares = 0;
    for (int64_t i = 0; i < length; ++i) squares += double{x[i]} * x[i];
  }
  const T scale = 1 / std::sqrt(squares / length + eps);
  slice.for_each([&](auto at) { at.set(y, at(x) * scale * at(weight)); });
}

template <class T>
Kernel rms_norm_kernel(const Signature& s) {
  const int64_t length = s.inputs[0].shape.back();
  const int64_t rows = s.inputs[0].numel() / length;
  return {[=, eps = s.number("eps"), threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, rows, kGrainSize / length, [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        normalize_row(a.input<T>(0) + row * length, a.input<T>(1), length, eps,
                      a.output<T>() + row * length);
      }
    });
  }};
}

Kernel prepare(const Signature& s) {
  const DType type = compute_dtype(s.inputs[0].dtype);
  const Signature required =
      with_layouts(s, [&](const Layout& layout) { return Layout::row_major(type, layout.shape); });
  return visit_floating(type,
                        [&]<class T>() { return with_staging(s, required, rms_norm_kernel<T>); });
}

void check_rms_norm(const Signature& s) { check_normalization(s, 1, s.outputs[0].rank() - 1); }

void add_kernels(Registry& registry) { registry.add("rms_norm", prepare, check_rms_norm); }

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
