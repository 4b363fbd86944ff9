#include "backends/native/vector/line.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Gives a row zero mean and unit variance. The mean is held as a distance from the first element,
// which keeps its digits when the row lies far from zero.
template <class T>
class Normalizer {
 public:
  Normalizer(const T* x, int64_t length, double eps) : x_(x), origin_(x[0]) {
    const auto line = Line<T>::row(length);
    mean_ = line.sum([&](auto at) { return at(x) - origin_; })[0] / length;
    double squares = line.sum([&](auto at) { return centered(at) * centered(at); })[0];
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

struct Rows {
  explicit Rows(const Signature& s)
      : length(s.inputs[0].shape.back()),
        count(s.inputs[0].numel() / length),
        grain(kGrain / 2 / length),
        eps(s.number("eps")),
        threads(s.threads) {}

  int64_t length, count, grain;
  double eps;
  int threads;
};

template <class T>
[[gnu::flatten]] void forward(const Arguments& a, Rows rows, int64_t begin, int64_t end) {
  const T *weight = a.input<T>(1), *bias = a.input<T>(2);
  for (int64_t row = begin; row < end; ++row) {
    const Normalizer normalized(a.input<T>(0) + row * rows.length, rows.length, rows.eps);
    T* y = a.output<T>() + row * rows.length;
    Line<T>::row(rows.length).each([&](auto at) {
      at.set(y, normalized(at) * at(weight) + at(bias));
    });
  }
}

// Writes dx, and adds these rows' share to `dweight` and `dbias`.
template <class T>
[[gnu::flatten]] void backward(const Arguments& a, Rows rows, int64_t begin, int64_t end,
                               T* dweight, T* dbias) {
  const auto line = Line<T>::row(rows.length);
  const T* weight = a.input<T>(2);
  const T share = T{1} / rows.length;
  for (int64_t row = begin; row < end; ++row) {
    const Normalizer normalized(a.input<T>(1) + row * rows.length, rows.length, rows.eps);
    const T* grad = a.input<T>(0) + row * rows.length;
    T* dx = a.output<T>() + row * rows.length;
    const auto scaled = [&](auto at) { return at(grad) * at(weight); };
    const auto mean = share * line.sum(scaled);
    const auto slope = share * line.sum([&](auto at) { return scaled(at) * normalized(at); });
    line.each([&](auto at) {
      const auto incoming = at(grad), value = normalized(at);
      at.set(dx, (scaled(at) - mean - value * slope) * normalized.scale());
      at.set(dweight, at(dweight) + incoming * value);
      at.set(dbias, at(dbias) + incoming);
    });
  }
}

template <class T>
Kernel forward_kernel(const Signature& s) {
  return {[rows = Rows(s)](const Arguments& a) {
    parallel_for(rows.threads, rows.count, rows.grain,
                 [&](int64_t begin, int64_t end, int) { forward<T>(a, rows, begin, end); });
  }};
}

template <class T>
Kernel backward_kernel(const Signature& s) {
  constexpr int64_t kBatch = 32;
  const Rows rows(s);
  const int workers = worker_count(rows.threads, rows.count, rows.grain);
  // Each holds the weight's gradient, then the bias's.
  const int64_t width = 2 * rows.length;
  Kernel kernel;
  const auto batches = kernel.scratch.reserve<T>(width, workers);
  const auto totals = kernel.scratch.reserve<double>(width, workers);
  kernel.run = [=](const Arguments& a) {
    parallel_for(rows.threads, rows.count, rows.grain, [&](int64_t begin, int64_t end, int worker) {
      T* batch = batches(a, worker);
      double* total = totals(a, worker);
      std::fill_n(total, width, 0);
      for (int64_t row = begin; row < end; row += kBatch) {
        std::fill_n(batch, width, 0);
        backward(a, rows, row, std::min(row + kBatch, end), batch, batch + rows.length);
        for (int64_t i = 0; i < width; ++i) total[i] += batch[i];
      }
    });
    double* total = totals(a);
    for (int worker = 1; worker < workers; ++worker) {
      for (int64_t i = 0; i < width; ++i) total[i] += totals(a, worker)[i];
    }
    std::copy_n(total, rows.length, a.output<T>(1));
    std::copy_n(total + rows.length, rows.length, a.output<T>(2));
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  const DType type = widened(s.inputs[0].dtype);
  const Signature wanted =
      with_layouts(s, [&](const Layout& layout) { return Layout::row_major(type, layout.shape); });
  return visit_floating(type, [&]<class T>() {
    return staged(s, wanted, s.op == "layer_norm" ? forward_kernel<T> : backward_kernel<T>);
  });
}

void check_layer_norm(const Signature& s) {
  check_normalization(s, s.op.ends_with("backward") ? 2 : 1, s.outputs[0].rank() - 1);
}

void add_kernels(Registry& registry) {
  registry.add("layer_norm", prepare, check_layer_norm);
  registry.add("layer_norm_backward", prepare, check_layer_norm);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
