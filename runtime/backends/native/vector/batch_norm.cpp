#include <cmath>

#include "backends/native/vector/channels.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

template <class T>
using Halves = std::array<Tally<Vector<double>>, kHalves<T>>;

// The sum, and the sum of squares about the mean. Each block is read twice from the cache. Its
// elements are taken relative to the first, so that a large mean costs no digits.
template <class T>
struct Moments {
  const T* x;

  static auto finite_or_zero(auto value) { return value - value == 0 ? value : decltype(value){}; }

  void prefetch(int64_t at) const { __builtin_prefetch(x + at); }

  Tally<> piece(int64_t at, int64_t size, int64_t) const {
    const T pivot = finite_or_zero(x[at]);
    Vector<T> sums{}, squares{};
    for_each_part<T>(size, [&](auto part) { sums += part.trim(part.read(x + at) - pivot); });
    const T sum = combine_lanes<Sum, T>(sums), mean = sum / size;
    for_each_part<T>(size, [&](auto part) {
      prefetch(at + size + part.start);
      const Vector<T> centred = part.trim(part.read(x + at) - pivot - mean);
      squares += centred * centred;
    });
    return {double(size), double{pivot} * size + sum, combine_lanes<Sum, T>(squares)};
  }

  [[gnu::always_inline]] Halves<T> block(int64_t at, auto rows, int64_t stride, auto part) const {
    const Vector<T> pivot = finite_or_zero(part.read(x + at));
    Vector<T> shifted[Channels<T>::kBlockRows], sum{}, squares{};
    for (int i = 0; i < rows; ++i) sum += shifted[i] = part.read(x + at + i * stride) - pivot;
    const Vector<T> mean = sum * (T{1} / rows);
    for (int i = 0; i < rows; ++i) squares += (shifted[i] - mean) * (shifted[i] - mean);
    Halves<T> halves;
    for (int half = 0; half < kHalves<T>; ++half) {
      halves[half] = {double(rows),
                      wide_half<T>(pivot, half) * double(rows) + wide_half<T>(sum, half),
                      wide_half<T>(squares, half)};
    }
    return halves;
  }

  template <class V>
  static void merge(Tally<V>& total, const Tally<V>& other) {
    const double count = total.count + other.count;
    const V gap = other.first * total.count - total.first * other.count;
    const double weight = 1 / std::max(total.count * other.count * count, 1.0);
    total = {count, total.first + other.first, total.second + other.second + gap * weight * gap};
  }
};

// What a fused op adds: a residual and an activation, or that activation's gradient.
struct Settings {
  explicit Settings(const Signature& s)
      : eps(s.number("eps")), is_fused(s.op.starts_with("fused")) {
    if (is_fused && s.text("activation") == "relu6") threshold = s.number("threshold");
  }

  double eps;
  bool is_fused;
  // No comparison with a NaN holds, so it is no bound.
  double threshold = NAN;
};

// The gradient of the result. If that was activated to give `y`, it is zero where `y` is clamped.
template <class T>
struct Incoming {
  const T *grad, *y;
  T threshold;

  [[gnu::always_inline]] Vector<T> read(int64_t at, auto part) const {
    const Vector<T> g = part.read(grad + at);
    if (!y) return g;
    const Vector<T> result = part.read(y + at);
    return (result > 0) & ~(result >= threshold) ? g : Vector<T>{};
  }
};

// The sums of the gradient, and of the gradient times the centred input.
template <class T>
struct GradientSums {
  Incoming<T> grad;
  const T *x, *means;

  void prefetch(int64_t at) const {
    __builtin_prefetch(grad.grad + at);
    if (grad.y) __builtin_prefetch(grad.y + at);
    __builtin_prefetch(x + at);
  }

  Tally<> piece(int64_t at, int64_t size, int64_t entry) const {
    Vector<T> sums{}, products{};
    for_each_part<T>(size, [&](auto part) {
      const Vector<T> g = grad.read(at, part);
      sums += g;
      products += g * part.trim(part.read(x + at) - means[entry]);
    });
    return {double(size), combine_lanes<Sum, T>(sums), combine_lanes<Sum, T>(products)};
  }

  [[gnu::always_inline]] Halves<T> block(int64_t at, auto rows, int64_t stride, auto part) const {
    const Vector<T> mean = part.read(means);
    Vector<T> sum{}, products{};
    for (int i = 0; i < rows; ++i) {
      const Vector<T> g = grad.read(at + i * stride, part);
      sum += g;
      products += g * (part.read(x + at + i * stride) - mean);
    }
    Halves<T> halves;
    for (int half = 0; half < kHalves<T>; ++half) {
      halves[half] = {double(rows), wide_half<T>(sum, half), wide_half<T>(products, half)};
    }
    return halves;
  }

  template <class V>
  static void merge(Tally<V>& total, const Tally<V>& other) {
    total = {total.count + other.count, total.first + other.first, total.second + other.second};
  }
};

// `table` holds the mean, the scale and the shift.
template <class T>
void normalise(const Channels<T>& channels, std::array<T*, 3> table, const T* x, T* y) {
  channels.map(table, [=](int64_t at, auto part, const auto& entries) {
    const auto& [mean, scale, shift] = entries;
    part.write(y + at, (part.read(x + at) - mean) * scale + shift);
  });
}

struct Inference {
  template <class T>
  static void run(const Channels<T>& channels, const Settings& settings, const Arguments& a) {
    const T *mean = a.input<T>(1), *variance = a.input<T>(2);
    const T *weight = a.input<T>(3), *bias = a.input<T>(4);
    const auto table = channels.template tabulate<3>(a, [&](int64_t c) {
      return std::array{mean[c], weight[c] / std::sqrt(variance[c] + T(settings.eps)), bias[c]};
    });
    normalise(channels, table, a.input<T>(0), a.output<T>());
  }
};

struct Training {
  template <class T>
  static void run(const Channels<T>& channels, const Settings& settings, const Arguments& a) {
    const T *x = a.input<T>(0), *weight = a.input<T>(1), *bias = a.input<T>(2);
    const Tally<>* moments = channels.measure(a, Moments<T>{x});
    const auto table = channels.template tabulate<3>(a, [&](int64_t c) {
      const auto [count, sum, squares] = moments[c];
      const double mean = sum / count, variance = squares / count;
      const double scale = weight[c] / std::sqrt(variance + settings.eps);
      const T rounded = a.output<T>(1)[c] = T(mean);
      a.output<T>(2)[c] = T(variance);
      // The shift makes up for the rounding of the mean.
      const double lost = Moments<T>::finite_or_zero((mean - rounded) * scale);
      return std::array{rounded, T(scale), T(bias[c] - lost)};
    });
    if (!settings.is_fused) return normalise(channels, table, x, a.output<T>());
    const T* residual = a.inputs.size() > 3 ? a.input<T>(3) : nullptr;
    const Vector<T> top = splat(T(settings.threshold));
    channels.map(table, [=, y = a.output<T>()](int64_t at, auto part, const auto& entries) {
      const auto& [mean, scale, shift] = entries;
      Vector<T> value = (part.read(x + at) - mean) * scale + shift;
      if (residual) value += part.read(residual + at);
      value = value < 0 ? Vector<T>{} : value;
      part.write(y + at, value > top ? top : value);
    });
  }
};

struct Backward {
  template <class T>
  static void run(const Channels<T>& channels, const Settings& settings, const Arguments& a) {
    const Incoming<T> grad{a.input<T>(0), settings.is_fused ? a.input<T>(5) : nullptr,
                           T(settings.threshold)};
    const T *x = a.input<T>(1), *weight = a.input<T>(2);
    const T *means = a.input<T>(3), *variances = a.input<T>(4);
    const auto centres =
        channels.template tabulate<1>(a, [&](int64_t c) { return std::array{means[c]}; });
    const Tally<>* sums = channels.measure(a, GradientSums<T>{grad, x, centres[0]});
    const auto table = channels.template tabulate<4>(a, [&](int64_t c) {
      const auto [count, sum, products] = sums[c];
      const double precision = 1 / std::sqrt(variances[c] + settings.eps);
      a.output<T>(1)[c] = T(products * precision);
      a.output<T>(2)[c] = T(sum);
      return std::array{means[c], T(sum / count), T(products * precision * precision / count),
                        T(weight[c] * precision)};
    });
    channels.map(table, [=, dx = a.output<T>()](int64_t at, auto part, const auto& entries) {
      const auto& [mean, drift, slope, scale] = entries;
      part.write(dx + at,
                 (grad.read(at, part) - drift - (part.read(x + at) - mean) * slope) * scale);
    });
  }
};

template <class Pass>
Kernel prepare_batch_norm(const Signature& signature) {
  const Layout& out = signature.outputs[0];
  const Layout dense = Layout::dense(widened(out.dtype), out.shape, out.order());
  const auto wanted = [&](const Layout& layout) {
    return layout.rank() > 1 ? dense : Layout::row_major(dense.dtype, layout.shape);
  };
  return staged(signature, with_layouts(signature, wanted), [&](const Signature& s) {
    Kernel kernel;
    visit_floating(dense.dtype, [&]<class T>() {
      kernel.run = [channels = Channels<T>(dense, s.threads, kernel.scratch),
                    settings = Settings(s)](const Arguments& a) {
        Pass::run(channels, settings, a);
      };
    });
    return kernel;
  });
}

void check_batch_norm(const Signature& s) {
  check_normalization(s, s.op.ends_with("backward") ? 2 : 1, 1);
}

// A fused op may have one more input than the plain op: the residual going forward, and the
// activated result going backward.
void check_fused_batch_norm(const Signature& s) {
  Signature plain = s;
  if (s.inputs.size() > 3) {
    check_tensor("the last input", s.inputs.back(), s.outputs[0].dtype, s.outputs[0].shape);
    plain.inputs.pop_back();
  }
  check_batch_norm(plain);
}

void add_kernels(Registry& registry) {
  registry.add("batch_norm", prepare_batch_norm<Inference>, check_batch_norm);
  registry.add("batch_norm_training", prepare_batch_norm<Training>, check_batch_norm);
  registry.add("batch_norm_backward", prepare_batch_norm<Backward>, check_batch_norm);
  registry.add("fused_batch_norm_training", prepare_batch_norm<Training>, check_fused_batch_norm);
  registry.add("fused_batch_norm_backward", prepare_batch_norm<Backward>, check_fused_batch_norm);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
