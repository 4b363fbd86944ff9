// Layer norm over the last axis, and its gradients.
//
// The operands are row-major, and threads divide the rows. Each row is read in several passes while
// it is in the cache: the mean, the variance about that mean, and the output. The backward pass
// recomputes the statistics. It sums the gradients of the weight and the bias in T over 32 rows,
// and then in a double for each thread.
#include "backends/native/vector/axis_slice.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Scales a row to zero mean and unit variance. The mean is stored relative to the first element, so
// it keeps its precision if the row is far from zero.
template <class T>
class Normalizer {
 public:
  Normalizer(const T* x, int64_t length, double eps) : x_(x), origin_(x[0]) {
    const auto slice = AxisSlice<T>::row(length);
    mean_ = slice.sum([&](auto at) { return at(x) - origin_; })[0] / length;
    double squares = slice.sum([&](auto at) { return centered(at) * centered(at); })[0];
    // If the squares overflow in T, they are summed again in double.
    if (std::isinf(squares)) {
      squares = 0;
      for (int64_t i = 0; i < length; ++i) squares += std::pow(double{x[i] - origin_ - mean_}, 2);
    }
    scale_ = 1 / std::sqrt(squares / length + eps);
  }

  Vector<T> operator()(auto at) const { return centered(at) * scale_; }
  T scale() const { return scale_; }

 private:
  Vector<T> centered(auto at) const { return at(x_) - origin_ - mean_; }

  const T* x_;
  T origin_, mean_, scale_;
};

struct LayerNormPlan {
  explicit LayerNormPlan(const Signature& s)
      : length(s.inputs[0].shape.back()),
        count(s.inputs[0].numel() / length),
        grain(kGrainSize / 2 / length),
        eps(s.number("eps")),
        threads(s.threads) {}

  int64_t length, count, grain;
  double eps;
  int threads;
};

template <class T>
[[gnu::flatten]] void forward(const KernelArgs& a, LayerNormPlan plan, int64_t begin, int64_t end) {
  const T* weight = a.input<T>(1);
  const T* bias = a.input<T>(2);
  for (int64_t row = begin; row < end; ++row) {
    const Normalizer normalized(a.input<T>(0) + row * plan.length, plan.length, plan.eps);
    T* y = a.output<T>() + row * plan.length;
    AxisSlice<T>::row(plan.length).for_each([&](auto at) {
      at.set(y, normalized(at) * at(weight) + at(bias));
    });
  }
}

// Writes dx for the rows [begin, end), and adds their contribution to `dweight` and `dbias`.
template <class T>
[[gnu::flatten]] void backward(const KernelArgs& a, LayerNormPlan plan, int64_t begin, int64_t end,
                               T* dweight, T* dbias) {
  const auto slice = AxisSlice<T>::row(plan.length);
  const T* weight = a.input<T>(2);
  const T inverse_length = T{1} / plan.length;
  for (int64_t row = begin; row < end; ++row) {
    const Normalizer normalized(a.input<T>(1) + row * plan.length, plan.length, plan.eps);
    const T* grad = a.input<T>(0) + row * plan.length;
    T* dx = a.output<T>() + row * plan.length;
    const auto scaled = [&](auto at) { return at(grad) * at(weight); };
    const auto mean = inverse_length * slice.sum(scaled);
    const auto slope =
        inverse_length * slice.sum([&](auto at) { return scaled(at) * normalized(at); });
    slice.for_each([&](auto at) {
      const auto output_grad = at(grad);
      const auto value = normalized(at);
      at.set(dx, (scaled(at) - mean - value * slope) * normalized.scale());
      at.set(dweight, at(dweight) + output_grad * value);
      at.set(dbias, at(dbias) + output_grad);
    });
  }
}

template <class T>
Kernel forward_kernel(const Signature& s) {
  return {[plan = LayerNormPlan(s)](const KernelArgs& a) {
    parallel_for(plan.threads, plan.count, plan.grain,
                 [&](int64_t begin, int64_t end, int) { forward<T>(a, plan, begin, end); });
  }};
}

template <class T>
Kernel backward_kernel(const Signature& s) {
  constexpr int64_t kBatchRows = 32;
  const LayerNormPlan plan(s);
  const int workers = worker_count(plan.threads, plan.count, plan.grain);
  // Each buffer holds the gradient of the weight, followed by the gradient of the bias.
  const int64_t width = 2 * plan.length;
  Kernel kernel;
  const auto batches = kernel.scratch.reserve<T>(width, workers);
  const auto totals = kernel.scratch.reserve<double>(width, workers);
  kernel.run = [=](const KernelArgs& a) {
    parallel_for(plan.threads, plan.count, plan.grain, [&](int64_t begin, int64_t end, int worker) {
      T* batch = batches(a, worker);
      double* total = totals(a, worker);
      std::fill_n(total, width, 0);
      for (int64_t row = begin; row < end; row += kBatchRows) {
        std::fill_n(batch, width, 0);
        backward(a, plan, row, std::min(row + kBatchRows, end), batch, batch + plan.length);
        for (int64_t i = 0; i < width; ++i) total[i] += batch[i];
      }
    });
    double* total = totals(a);
    for (int worker = 1; worker < workers; ++worker) {
      for (int64_t i = 0; i < width; ++i) total[i] += totals(a, worker)[i];
    }
    std::copy_n(total, plan.length, a.output<T>(1));
    std::copy_n(total + plan.length, plan.length, a.output<T>(2));
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  const DType type = compute_dtype(s.inputs[0].dtype);
  const Signature required =
      with_layouts(s, [&](const Layout& layout) { return Layout::row_major(type, layout.shape); });
  return visit_floating(type, [&]<class T>() {
    return with_staging(s, required, s.op == "layer_norm" ? forward_kernel<T> : backward_kernel<T>);
  });
}

void check_layer_norm(const Signature& s) {
  check_normalization(s, s.op.ends_with("backward") ? 2 : 1, s.outputs[0].rank() - 1);
}

void add_kernels(Registry& registry) {
  registry.add("layer_norm", prepare, check_layer_norm);
  registry.add("layer_norm_backward", prepare, check_layer_norm);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
