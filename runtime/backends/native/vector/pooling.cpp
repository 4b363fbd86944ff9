// Pooling on channels-last tensors, with vectors across the channels.
#include "backends/native/pooling_geometry.h"
#include "backends/native/vector/accumulate.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// One output pixel's window, over `width` of the `channels` that each pixel has.
struct Patch {
  std::span<const int64_t> taps;
  int64_t divisor, channels, width;
};

// The tap of each lane's first maximum, or of its last NaN.
template <class T>
[[gnu::always_inline]] inline auto winning_taps(const T* image, const Patch& patch, auto part) {
  Vector<T> best = part.read(image + patch.taps[0] * patch.channels);
  Vector<LaneInteger<T>> winner{};
  for (LaneInteger<T> tap = 1; tap < std::ssize(patch.taps); ++tap) {
    const Vector<T> value = part.read(image + patch.taps[tap] * patch.channels);
    winner = value > best ? splat(tap) : winner;
    winner = value != value ? splat(tap) : winner;
    best = Maximum::apply(best, value);
  }
  return winner;
}

template <class T>
struct MaxPool {
  using Output = T;

  static void pool(const T* image, Patch patch, T* out) {
    for_each_part<T>(patch.width, [&](auto part) {
      Vector<T> best = splat(Maximum::kIdentity<T>);
      for (const int64_t tap : patch.taps) {
        best = Maximum::apply(best, part.read(image + tap * patch.channels));
      }
      part.write(out, best);
    });
  }

  static constexpr bool kReadsInput = true;

  static void spread(const T* grad, const T* image, Patch patch, T* dx) {
    for_each_part<T>(patch.width, [&](auto part) {
      const auto winner = winning_taps(image, patch, part);
      const Vector<T> share = part.read(grad);
      for (LaneInteger<T> tap = 0; tap < std::ssize(patch.taps); ++tap) {
        T* pixel = dx + patch.taps[tap] * patch.channels;
        const Vector<T> before = part.read(pixel);
        part.write(pixel, winner == tap ? before + share : before);
      }
    });
  }
};

template <class T>
struct MaxPoolIndices {
  using Output = int64_t;

  static void pool(const T* image, Patch patch, int64_t* out) {
    for_each_part<T>(patch.width, [&](auto part) {
      const auto winner = winning_taps(image, patch, part);
      for (int lane = 0; lane < part.count; ++lane)
        out[part.start + lane] = patch.taps[winner[lane]];
    });
  }
};

template <class T>
struct AveragePool {
  using Output = T;

  static void pool(const T* image, Patch patch, T* out) {
    constexpr size_t kPartialTaps = 16;
    const double scale = 1.0 / patch.divisor;
    for_each_part<T>(patch.width, [&](auto part) {
      Vector<double> totals[kHalves<T>] = {};
      for (size_t first = 0; first < patch.taps.size(); first += kPartialTaps) {
        Vector<T> partial{};
        for (size_t i = first; i < std::min(first + kPartialTaps, patch.taps.size()); ++i) {
          partial += part.read(image + patch.taps[i] * patch.channels);
        }
        for (int half = 0; half < kHalves<T>; ++half) totals[half] += wide_half<T>(partial, half);
      }
      for (auto& total : totals) total *= scale;
      part.write(out, join_halves<T>(totals));
    });
  }

  static constexpr bool kReadsInput = false;

  static void spread(const T* grad, const T*, Patch patch, T* dx) {
    for_each_part<T>(patch.width, [&](auto part) {
      const Vector<T> share = part.read(grad) / static_cast<T>(patch.divisor);
      for (const int64_t tap : patch.taps) {
        T* pixel = dx + tap * patch.channels;
        part.write(pixel, part.read(pixel) + share);
      }
    });
  }
};

template <class T, class Pool>
Kernel prepare_forward(const Signature& s) {
  const PoolingGeometry geometry(s, s.inputs[0].shape, s.outputs[0].shape);
  const int64_t channels = geometry.channels, pixels = geometry.images * geometry.output_plane;
  const int64_t grain = ceil_div(kGrain, round_up(channels, kLanes<T>) * geometry.most_taps);
  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<int64_t>(geometry.most_taps, worker_count(s.threads, pixels, grain));
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    parallel_for(threads, pixels, grain, [&](int64_t begin, int64_t end, int worker) {
      const int64_t image_size = geometry.input_plane * channels;
      const T* image = a.input<T>(0) + begin / geometry.output_plane * image_size;
      auto pixel = geometry.pixel_at(begin % geometry.output_plane);
      for (int64_t i = begin; i < end; ++i) {
        const auto taps = geometry.taps(pixel, buffers(a, worker));
        Pool::pool(image, {taps, geometry.divisor(pixel), channels, channels},
                   a.output<typename Pool::Output>() + i * channels);
        if (geometry.advance(pixel)) image += image_size;
      }
    });
  };
  return kernel;
}

// Windows overlap, so threads divide the images, and the channels where images are few.
template <class T, class Pool>
Kernel prepare_backward(const Signature& s) {
  const PoolingGeometry geometry(s, s.outputs[0].shape, s.inputs[0].shape);
  const int64_t channels = geometry.channels, line = kAlignment / sizeof(T);
  const int64_t width = round_up(ceil_div(channels, ceil_div(s.threads, geometry.images)), line);
  const int64_t slices = ceil_div(channels, width), units = geometry.images * slices;
  const int64_t grain = ceil_div(kGrain, geometry.input_plane * width);
  Kernel kernel;
  const auto buffers =
      kernel.scratch.reserve<int64_t>(geometry.most_taps, worker_count(s.threads, units, grain));
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    parallel_for(threads, units, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t unit = begin; unit < end; ++unit) {
        const int64_t image = unit / slices, first = unit % slices * width;
        const int64_t count = std::min(width, channels - first);
        const int64_t offset = image * geometry.input_plane * channels + first;
        const T* grad = a.input<T>(0) + image * geometry.output_plane * channels + first;
        const T* x = Pool::kReadsInput ? a.input<T>(1) + offset : nullptr;
        T* dx = a.output<T>() + offset;
        // Pixels are cleared just before their first use, so that memory is crossed once.
        int64_t cleared = 0;
        const auto clear_before = [&](int64_t position) {
          for (; cleared < position; ++cleared) {
            for_each_part<T>(count,
                             [&](auto part) { part.write(dx + cleared * channels, Vector<T>{}); });
          }
        };
        PoolingGeometry::Pixel pixel{};
        do {
          const auto taps = geometry.taps(pixel, buffers(a, worker));
          clear_before(taps.back() + 1);
          Pool::spread(grad, x, {taps, geometry.divisor(pixel), channels, count}, dx);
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
    return Layout::channels_last(widened(layout.dtype), layout.shape);
  };
  return staged(signature, with_layouts(signature, channels_last), [](const Signature& s) {
    return visit_floating(s.inputs[0].dtype, [&]<class T>() {
      if constexpr (kBackward) {
        return prepare_backward<T, Pool<T>>(s);
      } else {
        return prepare_forward<T, Pool<T>>(s);
      }
    });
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

// The gradient of a global average is one value a plane, broadcast in any layout.
Kernel prepare_avg_pool_backward(const Signature& signature) {
  const Layout &grad = signature.inputs[0], &dx = signature.outputs[0];
  const PoolingGeometry geometry(signature, dx.shape, grad.shape);
  if (!geometry.is_global()) return prepare_pool<AveragePool, true>(signature);
  const Layout dense = Layout::row_major(widened(grad.dtype), grad.shape);
  Kernel kernel;
  visit_floating(dense.dtype, [&]<class T>() {
    const auto slot = kernel.scratch.reserve<T>(dense.numel());
    kernel.run = [slot, count = dense.numel(), plane = static_cast<T>(geometry.input_plane),
                  gather = copy_kernel(grad, dense, signature.threads),
                  broadcast = copy_kernel(dense, dx, signature.threads)](const Arguments& a) {
      T* shares = slot(a);
      run_on(gather, a.input(0), shares);
      std::transform(shares, shares + count, shares, [plane](T share) { return share / plane; });
      run_on(broadcast, shares, a.output());
    };
  });
  return kernel;
}

// Whether each of the `count` windows along an axis covers at least one element of the input.
bool windows_overlap_input(int64_t size, int64_t count, int64_t taps, int64_t stride,
                           int64_t padding, int64_t dilation) {
  if ((count - 1) * stride - padding >= size) return false;
  // Only a dilation beyond the size lets a window step over all of the input.
  for (int64_t first = -padding; dilation > size && first < 0 && count-- > 0; first += stride) {
    if (first + round_up(-first, dilation) >= size) return false;
  }
  return padding <= (taps - 1) * dilation;
}

void check_pooling(const Signature& s) {
  const bool is_backward = s.op.ends_with("backward");
  const Layout &x = s.inputs[0], &y = s.outputs[0];
  const Layout &image = is_backward ? y : x, &result = is_backward ? x : y;
  check_images(image, result);
  check(x.shape[1] == y.shape[1], "as many channels in the output as in the input");
  check_tensor("the output", y, s.op == "max_pool_indices" ? DType::i64 : x.dtype, y.shape);
  if (s.inputs.size() > 1) check_tensor("the forward input", s.inputs[1], y.dtype, y.shape);

  // Adaptive pooling has no window.
  const int axes = s.dims("kernel").empty() ? 0 : image.rank() - 2;
  const Dims& kernel = checked_window(s, "kernel", axes, 1);
  const Dims& stride = checked_window(s, "stride", axes, 1);
  const Dims& padding = checked_window(s, "padding", axes, 0);
  const Dims& dilation = checked_window(s, "dilation", axes, 1);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t size = image.shape[axis + 2], count = result.shape[axis + 2];
    const int64_t room = size + 2 * padding[axis] - (kernel[axis] - 1) * dilation[axis] - 1;
    check(2 * padding[axis] <= kernel[axis], "a padding of at most half the kernel size");
    // The count is rounded down, or with ceil_mode up.
    check(count >= 1 && std::abs((count - 1) * stride[axis] - room) < stride[axis],
          "a result whose size follows from its window");
    check(windows_overlap_input(size, count, kernel[axis], stride[axis], padding[axis],
                                dilation[axis]),
          "windows that each cover some of the input");
  }
}

void add_kernels(Registry& registry) {
  registry.add("max_pool", prepare_pool<MaxPool, false>, check_pooling);
  registry.add("max_pool_indices", prepare_pool<MaxPoolIndices, false>, check_pooling);
  registry.add("max_pool_backward", prepare_pool<MaxPool, true>, check_pooling);
  registry.add("avg_pool", prepare_avg_pool, check_pooling);
  registry.add("avg_pool_backward", prepare_avg_pool_backward, check_pooling);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
