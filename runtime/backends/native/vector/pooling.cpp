// Max and average pooling, their gradients, and the indices of the maxima.
//
// Layout: the tensors are channels-last, and the SIMD lanes are channels. For each output pixel,
// the indices of its window's pixels ("taps") are listed once and used for all channels.
//
// Threads: the forward pass divides the output pixels. The backward pass scatters into overlapping
// windows, so it divides the images and the channels. It recomputes the position of each maximum
// from the input. Global average pooling is a `mean`, and its gradient a broadcast.
#include "backends/native/pooling_geometry.h"
#include "backends/native/vector/accumulate.h"
#include "backends/native/vector/pixel_pitch.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// The window of one output pixel. The kernel processes `width` of the `channels` that each pixel
// has.
struct PoolWindow {
  std::span<const int64_t> taps;
  int64_t divisor, channels, width;
};

// For each lane, the number of the tap that holds the first maximum, or the last NaN.
template <class T>
[[gnu::always_inline]] inline auto argmax_taps(const T* image, const PoolWindow& window,
                                               auto chunk) {
  Vector<T> best = chunk.read(image + window.taps[0] * window.channels);
  Vector<LaneInteger<T>> best_tap{};
  for (LaneInteger<T> tap = 1; tap < std::ssize(window.taps); ++tap) {
    const Vector<T> value = chunk.read(image + window.taps[tap] * window.channels);
    best_tap = value > best ? splat(tap) : best_tap;
    best_tap = value != value ? splat(tap) : best_tap;
    best = Maximum::apply(best, value);
  }
  return best_tap;
}

template <class T>
struct MaxPool {
  using Output = T;

  static void forward(const T* image, PoolWindow window, T* out) {
    for_each_chunk<T>(window.width, [&](auto chunk) {
      Vector<T> best = splat(Maximum::kIdentity<T>);
      for (const int64_t tap : window.taps) {
        best = Maximum::apply(best, chunk.read(image + tap * window.channels));
      }
      chunk.write(out, best);
    });
  }

  static constexpr bool kReadsInput = true;

  static void backward(const T* grad, const T* image, PoolWindow window, T* dx) {
    for_each_chunk<T>(window.width, [&](auto chunk) {
      const auto best_tap = argmax_taps(image, window, chunk);
      const Vector<T> gradient = chunk.read(grad);
      for (LaneInteger<T> tap = 0; tap < std::ssize(window.taps); ++tap) {
        T* pixel = dx + window.taps[tap] * window.channels;
        const Vector<T> before = chunk.read(pixel);
        chunk.write(pixel, best_tap == tap ? before + gradient : before);
      }
    });
  }
};

template <class T>
struct MaxPoolIndices {
  using Output = int64_t;

  static void forward(const T* image, PoolWindow window, int64_t* out) {
    for_each_chunk<T>(window.width, [&](auto chunk) {
      const auto best_tap = argmax_taps(image, window, chunk);
      for (int lane = 0; lane < chunk.count; ++lane)
        out[chunk.start + lane] = window.taps[best_tap[lane]];
    });
  }
};

template <class T>
struct AveragePool {
  using Output = T;

  static void forward(const T* image, PoolWindow window, T* out) {
    constexpr size_t kPartialTaps = 16;
    const double scale = 1.0 / window.divisor;
    for_each_chunk<T>(window.width, [&](auto chunk) {
      Vector<double> totals[kHalves<T>] = {};
      for (size_t first = 0; first < window.taps.size(); first += kPartialTaps) {
        Vector<T> partial{};
        for (size_t i = first; i < std::min(first + kPartialTaps, window.taps.size()); ++i) {
          partial += chunk.read(image + window.taps[i] * window.channels);
        }
        for (int half = 0; half < kHalves<T>; ++half) totals[half] += wide_half<T>(partial, half);
      }
      for (auto& total : totals) total *= scale;
      chunk.write(out, join_halves<T>(totals));
    });
  }

  static constexpr bool kReadsInput = false;

  static void backward(const T* grad, const T*, PoolWindow window, T* dx) {
    for_each_chunk<T>(window.width, [&](auto chunk) {
      const Vector<T> gradient = chunk.read(grad) / static_cast<T>(window.divisor);
      for (const int64_t tap : window.taps) {
        T* pixel = dx + tap * window.channels;
        chunk.write(pixel, chunk.read(pixel) + gradient);
      }
    });
  }
};

template <class T, class Pool>
Kernel prepare_forward(const Signature& s) {
  const PoolingGeometry geometry(s, s.inputs[0].shape, s.outputs[0].shape);
  const int64_t channels = geometry.channels;
  const int64_t pixels = geometry.images * geometry.output_plane;
  const int64_t grain = ceil_div(kGrainSize, round_up(channels, kLanes<T>) * geometry.max_taps);
  const int64_t input_pitch = pixel_pitch(s.inputs[0]);
  const int64_t output_pitch = pixel_pitch(s.outputs[0]);
  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<int64_t>(geometry.max_taps, worker_count(s.threads, pixels, grain));
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, pixels, grain, [&](int64_t begin, int64_t end, int worker) {
      const int64_t image_size = geometry.input_plane * input_pitch;
      const T* image = a.input<T>(0) + begin / geometry.output_plane * image_size;
      auto pixel = geometry.pixel_at(begin % geometry.output_plane);
      for (int64_t i = begin; i < end; ++i) {
        const auto taps = geometry.taps(pixel, buffers(a, worker));
        Pool::forward(image, {taps, geometry.divisor(pixel), input_pitch, channels},
                      a.output<typename Pool::Output>() + i * output_pitch);
        if (geometry.advance(pixel)) image += image_size;
      }
    });
  };
  return kernel;
}

// Windows may overlap, so threads divide the images, and also the channels for a small batch.
template <class T, class Pool>
Kernel prepare_backward(const Signature& s) {
  const PoolingGeometry geometry(s, s.outputs[0].shape, s.inputs[0].shape);
  const int64_t channels = geometry.channels;
  const int64_t cache_line = kAlignment / sizeof(T);
  const int64_t width =
      round_up(ceil_div(channels, ceil_div(s.threads, geometry.images)), cache_line);
  const int64_t slices = ceil_div(channels, width);
  const int64_t tasks = geometry.images * slices;
  const int64_t grain = ceil_div(kGrainSize, geometry.input_plane * width);
  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<int64_t>(geometry.max_taps, worker_count(s.threads, tasks, grain));
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, tasks, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t image = task / slices;
        const int64_t first = task % slices * width;
        const int64_t count = std::min(width, channels - first);
        const int64_t offset = image * geometry.input_plane * channels + first;
        const T* grad = a.input<T>(0) + image * geometry.output_plane * channels + first;
        const T* x = Pool::kReadsInput ? a.input<T>(1) + offset : nullptr;
        T* dx = a.output<T>() + offset;
        // Each pixel is zeroed just before its first use, so that memory is traversed only once.
        int64_t cleared = 0;
        const auto clear_before = [&](int64_t position) {
          for (; cleared < position; ++cleared) {
            for_each_chunk<T>(
                count, [&](auto chunk) { chunk.write(dx + cleared * channels, Vector<T>{}); });
          }
        };
        PoolingGeometry::Pixel pixel{};
        do {
          const auto taps = geometry.taps(pixel, buffers(a, worker));
          clear_before(taps.back() + 1);
          Pool::backward(grad, x, {taps, geometry.divisor(pixel), channels, count}, dx);
          grad += channels;
        } while (!geometry.advance(pixel));
        clear_before(geometry.input_plane);
      }
    });
  };
  return kernel;
}

template <template <class> class Pool, bool kBackward>
Kernel prepare_pool(const Signature& signature) {
  const auto channels_last = [](const Layout& layout) {
    const DType dtype = compute_dtype(layout.dtype);
    const bool is_usable = !kBackward && layout.dtype == dtype && pixel_pitch(layout) > 0;
    return is_usable ? layout : Layout::channels_last(dtype, layout.shape);
  };
  return with_staging(signature, with_layouts(signature, channels_last), [](const Signature& s) {
    return visit_floating(s.inputs[0].dtype, [&]<class T>() {
      if constexpr (kBackward) {
        return prepare_backward<T, Pool<T>>(s);
      } else {
        return prepare_forward<T, Pool<T>>(s);
      }
    });
  });
}

Kernel prepare_max_pool(const Signature& signature) {
  if (is_floating(signature.inputs[0].dtype)) return prepare_pool<MaxPool, false>(signature);
  const auto channels_last = [](const Layout& x) {
    return Layout::channels_last(x.dtype, x.shape);
  };
  return with_staging(signature, with_layouts(signature, channels_last), [](const Signature& s) {
    return s.inputs[0].dtype == DType::u8 ? prepare_forward<uint8_t, MaxPool<uint8_t>>(s)
                                          : prepare_forward<int8_t, MaxPool<int8_t>>(s);
  });
}

Kernel prepare_avg_pool(const Signature& s) {
  if (!PoolingGeometry(s, s.inputs[0].shape, s.outputs[0].shape).is_global()) {
    return prepare_pool<AveragePool, false>(s);
  }
  Dims spatial(s.inputs[0].rank() - 2);
  std::iota(spatial.begin(), spatial.end(), 2);
  return Registry::of(Backend::native)
      .prepare({"mean", s.inputs, s.outputs, {{"dims", spatial}}, s.threads});
}

// The gradient of global average pooling is one value for each plane, broadcast into any layout.
Kernel prepare_avg_pool_backward(const Signature& signature) {
  const Layout& grad = signature.inputs[0];
  const Layout& dx = signature.outputs[0];
  const PoolingGeometry geometry(signature, dx.shape, grad.shape);
  if (!geometry.is_global()) return prepare_pool<AveragePool, true>(signature);
  const Layout dense = Layout::row_major(compute_dtype(grad.dtype), grad.shape);
  Kernel kernel;
  visit_floating(dense.dtype, [&]<class T>() {
    const auto slot = kernel.scratch.reserve<T>(dense.numel());
    kernel.run = [slot, count = dense.numel(), plane = static_cast<T>(geometry.input_plane),
                  gather = make_copy_kernel(grad, dense, signature.threads),
                  broadcast = make_copy_kernel(dense, dx, signature.threads)](const KernelArgs& a) {
      T* gradients = slot(a);
      run_unary_kernel(gather, a.input(0), gradients);
      std::transform(gradients, gradients + count, gradients,
                     [plane](T gradient) { return gradient / plane; });
      run_unary_kernel(broadcast, gradients, a.output());
    };
  });
  return kernel;
}

void check_pooling(const Signature& s) {
  const bool is_backward = s.op.ends_with("backward");
  const Layout& x = s.inputs[0];
  const Layout& y = s.outputs[0];
  const Layout& image = is_backward ? y : x;
  const Layout& result = is_backward ? x : y;
  check_pooling_windows(s, image, result);
  check_tensor("the output", y, s.op == "max_pool_indices" ? DType::i64 : x.dtype, y.shape);
  if (s.inputs.size() > 1) check_tensor("the forward input", s.inputs[1], y.dtype, y.shape);
}

void add_kernels(Registry& registry) {
  registry.add("max_pool", prepare_max_pool, check_pooling);
  registry.add("max_pool_indices", prepare_pool<MaxPoolIndices, false>, check_pooling);
  registry.add("max_pool_backward", prepare_pool<MaxPool, true>, check_pooling);
  registry.add("avg_pool", prepare_avg_pool, check_pooling);
  registry.add("avg_pool_backward", prepare_avg_pool_backward, check_pooling);
  for (auto* ops : {&registry.slice_writers, &registry.slice_readers}) {
    ops->insert({"max_pool", "avg_pool"});
  }
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
