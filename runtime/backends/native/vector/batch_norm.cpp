// Batch norm: inference, training, and the backward pass, the last two optionally fused with ReLU.
//
// Training and the backward pass read the data twice: a reduction gives each channel's sums, and an
// elementwise pass applies per-channel coefficients. channel_loops.h has both loops. The variance
// is computed about the mean of each small block, and blocks are merged in double with Chan's
// formula, so nothing cancels.
#include <cmath>

#include "backends/native/vector/channel_loops.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

template <class T>
using WideSums = std::array<PartialSums<Vector<double>>, kHalves<T>>;

// The sum, and the sum of squared deviations from the mean. Each block is read twice while it is in
// the cache. Its first element is subtracted from the others, so a large mean loses no precision.
template <class T>
struct Moments {
  const T* x;

  static auto finite_or_zero(auto value) { return value - value == 0 ? value : decltype(value){}; }

  void prefetch(int64_t offset) const { __builtin_prefetch(x + offset); }

  PartialSums<> piece(int64_t offset, int64_t size, int64_t) const {
    const T pivot = finite_or_zero(x[offset]);
    Vector<T> sums{}, squares{};
    for_each_chunk<T>(size,
                      [&](auto chunk) { sums += chunk.zero_tail(chunk.read(x + offset) - pivot); });
    const T sum = combine_lanes<Sum, T>(sums);
    const T mean = sum / size;
    for_each_chunk<T>(size, [&](auto chunk) {
      prefetch(offset + size + chunk.start);
      const Vector<T> centred = chunk.zero_tail(chunk.read(x + offset) - pivot - mean);
      squares += centred * centred;
    });
    return {double(size), double{pivot} * size + sum, combine_lanes<Sum, T>(squares)};
  }

  [[gnu::always_inline]] WideSums<T> block(int64_t offset, auto rows, int64_t stride,
                                           auto chunk) const {
    const Vector<T> pivot = finite_or_zero(chunk.read(x + offset));
    Vector<T> shifted[ChannelLoops<T>::kBlockRows], sum{}, squares{};
    for (int i = 0; i < rows; ++i) {
      shifted[i] = chunk.read(x + offset + i * stride) - pivot;
      sum += shifted[i];
    }
    const Vector<T> mean = sum * (T{1} / rows);
    for (int i = 0; i < rows; ++i) squares += (shifted[i] - mean) * (shifted[i] - mean);
    WideSums<T> halves;
    for (int half = 0; half < kHalves<T>; ++half) {
      halves[half] = {double(rows),
                      wide_half<T>(pivot, half) * double(rows) + wide_half<T>(sum, half),
                      wide_half<T>(squares, half)};
    }
    return halves;
  }

  template <class V>
  static void merge(PartialSums<V>& total, const PartialSums<V>& other) {
    const double count = total.count + other.count;
    const V scaled_delta = other.first * total.count - total.first * other.count;
    const double weight = 1 / std::max(total.count * other.count * count, 1.0);
    total = {count, total.first + other.first,
             total.second + other.second + scaled_delta * weight * scaled_delta};
  }
};

// The op's attributes. A fused op adds a residual and an activation, or the activation's gradient.
struct BatchNormOptions {
  explicit BatchNormOptions(const Signature& s)
      : eps(s.number("eps")), is_fused(s.op.starts_with("fused")) {
    if (is_fused && s.text("activation") == "relu6") threshold = s.number("threshold");
  }

  double eps;
  bool is_fused;
  // The upper bound of relu6. NaN means no bound, since every comparison with it is false.
  double threshold = NAN;
};

// The gradient of the output. If a fused activation gave `y`, the gradient is zero where `y` was
// clamped.
template <class T>
struct OutputGradient {
  const T *grad, *y;
  T threshold;

  [[gnu::always_inline]] Vector<T> read(int64_t offset, auto chunk) const {
    const Vector<T> g = chunk.read(grad + offset);
    if (!y) return g;
    const Vector<T> result = chunk.read(y + offset);
    return (result > 0) & ~(result >= threshold) ? g : Vector<T>{};
  }
};

// The sums of the gradient, and of the gradient times the centred input.
template <class T>
struct GradientSums {
  OutputGradient<T> grad;
  const T *x, *means;

  void prefetch(int64_t offset) const {
    __builtin_prefetch(grad.grad + offset);
    if (grad.y) __builtin_prefetch(grad.y + offset);
    __builtin_prefetch(x + offset);
  }

  PartialSums<> piece(int64_t offset, int64_t size, int64_t entry) const {
    Vector<T> sums{}, products{};
    for_each_chunk<T>(size, [&](auto chunk) {
      const Vector<T> g = grad.read(offset, chunk);
      sums += g;
      products += g * chunk.zero_tail(chunk.read(x + offset) - means[entry]);
    });
    return {double(size), combine_lanes<Sum, T>(sums), combine_lanes<Sum, T>(products)};
  }

  [[gnu::always_inline]] WideSums<T> block(int64_t offset, auto rows, int64_t stride,
                                           auto chunk) const {
    const Vector<T> mean = chunk.read(means);
    Vector<T> sum{}, products{};
    for (int i = 0; i < rows; ++i) {
      const Vector<T> g = grad.read(offset + i * stride, chunk);
      sum += g;
      products += g * (chunk.read(x + offset + i * stride) - mean);
    }
    WideSums<T> halves;
    for (int half = 0; half < kHalves<T>; ++half) {
      halves[half] = {double(rows), wide_half<T>(sum, half), wide_half<T>(products, half)};
    }
    return halves;
  }

  template <class V>
  static void merge(PartialSums<V>& total, const PartialSums<V>& other) {
    total = {total.count + other.count, total.first + other.first, total.second + other.second};
  }
};

// `table` holds the mean, the scale and the shift.
template <class T>
void normalise(const ChannelLoops<T>& channels, std::array<T*, 3> table, const T* x, T* y) {
  channels.map(table, [=](int64_t offset, auto chunk, const auto& entries) {
    const auto& [mean, scale, shift] = entries;
    chunk.write(y + offset, (chunk.read(x + offset) - mean) * scale + shift);
  });
}

struct Inference {
  template <class T>
  static void run(const ChannelLoops<T>& channels, const BatchNormOptions& options,
                  const KernelArgs& a) {
    const T* mean = a.input<T>(1);
    const T* variance = a.input<T>(2);
    const T* weight = a.input<T>(3);
    const T* bias = a.input<T>(4);
    const auto table = channels.template make_table<3>(a, [&](int64_t c) {
      return std::array{mean[c], weight[c] / std::sqrt(variance[c] + T(options.eps)), bias[c]};
    });
    normalise(channels, table, a.input<T>(0), a.output<T>());
  }
};

struct Training {
  template <class T>
  static void run(const ChannelLoops<T>& channels, const BatchNormOptions& options,
                  const KernelArgs& a) {
    const T* x = a.input<T>(0);
    const T* weight = a.input<T>(1);
    const T* bias = a.input<T>(2);
    const PartialSums<>* moments = channels.reduce(a, Moments<T>{x});
    const auto table = channels.template make_table<3>(a, [&](int64_t c) {
      const auto [count, sum, squares] = moments[c];
      const double mean = sum / count;
      const double variance = squares / count;
      const double scale = weight[c] / std::sqrt(variance + options.eps);
      const T rounded = T(mean);
      a.output<T>(1)[c] = rounded;
      a.output<T>(2)[c] = T(variance);
      // The shift compensates for rounding the mean to T.
      const double rounding_error = Moments<T>::finite_or_zero((mean - rounded) * scale);
      return std::array{rounded, T(scale), T(bias[c] - rounding_error)};
    });
    if (!options.is_fused) return normalise(channels, table, x, a.output<T>());
    const T* residual = a.inputs.size() > 3 ? a.input<T>(3) : nullptr;
    const Vector<T> upper_bound = splat(T(options.threshold));
    channels.map(table, [=, y = a.output<T>()](int64_t offset, auto chunk, const auto& entries) {
      const auto& [mean, scale, shift] = entries;
      Vector<T> value = (chunk.read(x + offset) - mean) * scale + shift;
      if (residual) value += chunk.read(residual + offset);
      value = value < 0 ? Vector<T>{} : value;
      chunk.write(y + offset, value > upper_bound ? upper_bound : value);
    });
  }
};

struct Backward {
  template <class T>
  static void run(const ChannelLoops<T>& channels, const BatchNormOptions& options,
                  const KernelArgs& a) {
    const OutputGradient<T> grad{a.input<T>(0), options.is_fused ? a.input<T>(5) : nullptr,
                                 T(options.threshold)};
    const T* x = a.input<T>(1);
    const T* weight = a.input<T>(2);
    const T* means = a.input<T>(3);
    const T* variances = a.input<T>(4);
    const auto mean_table =
        channels.template make_table<1>(a, [&](int64_t c) { return std::array{means[c]}; });
    const PartialSums<>* sums = channels.reduce(a, GradientSums<T>{grad, x, mean_table[0]});
    const auto table = channels.template make_table<4>(a, [&](int64_t c) {
      const auto [count, sum, products] = sums[c];
      const double inverse_std = 1 / std::sqrt(variances[c] + options.eps);
      a.output<T>(1)[c] = T(products * inverse_std);
      a.output<T>(2)[c] = T(sum);
      return std::array{means[c], T(sum / count), T(products * inverse_std * inverse_std / count),
                        T(weight[c] * inverse_std)};
    });
    channels.map(table, [=, dx = a.output<T>()](int64_t offset, auto chunk, const auto& entries) {
      const auto& [mean, mean_grad, slope, scale] = entries;
      chunk.write(
          dx + offset,
          (grad.read(offset, chunk) - mean_grad - (chunk.read(x + offset) - mean) * slope) * scale);
    });
  }
};

template <class Pass>
Kernel prepare_batch_norm(const Signature& signature) {
  const Layout& out = signature.outputs[0];
  const Layout dense = Layout::dense(compute_dtype(out.dtype), out.shape, out.order());
  const auto required = [&](const Layout& layout) {
    return layout.rank() > 1 ? dense : Layout::row_major(dense.dtype, layout.shape);
  };
  return with_staging(signature, with_layouts(signature, required), [&](const Signature& s) {
    Kernel kernel;
    visit_floating(dense.dtype, [&]<class T>() {
      kernel.run = [channels = ChannelLoops<T>(dense, s.threads, kernel.scratch),
                    options = BatchNormOptions(s)](const KernelArgs& a) {
        Pass::run(channels, options, a);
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

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
