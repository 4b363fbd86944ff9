#include "backends/native/vector/convolution.h"

namespace tenon::TENON_ISA {
namespace {

// Work is handed out in stretches of a row, and done in tiles of neighbouring outputs.
constexpr int kTilePixels = 7;
constexpr int64_t kStretch = 32 * kTilePixels;
// The pixels that a float sum takes in before it is moved to a double one.
constexpr int64_t kFlushPixels = 1024;

// The taps are walked in runs of `Taps` along the width, which share the pixels that they load.
// Runs of one tap serve every width, stride and dilation.
template <int Taps, int Stride>
struct Run {
  static constexpr int kTaps = Taps, kStride = Stride;
};

template <class R, int Pixels>
constexpr int kSpan = (Pixels - 1) * R::kStride + R::kTaps;

template <class T>
struct DepthwiseTile {
  // For each run, the pixels under it, or zeros, and the offset of its first weight.
  const T** sources;
  const int64_t* run_weights;
  int64_t runs, tap_step, channels, pixel_step;
};

template <class T, class R, int Pixels>
void convolve_tile(const DepthwiseTile<T> tile, const Factors<T> f, int64_t place,
                   const Activation<T> activation) {
  for (int64_t c = 0; c < tile.channels; c += kLanes<T>) {
    const int64_t count = tile.channels - c;
    Vector<T> sums[Pixels];
#pragma GCC unroll 8
    for (auto& sum : sums) sum = f.bias ? load_up_to(f.bias + c, count) : Vector<T>{};
    for (int64_t run = 0; run < tile.runs; ++run) {
      Vector<T> weights[R::kTaps];
#pragma GCC unroll 4
      for (int tap = 0; tap < R::kTaps; ++tap) {
        weights[tap] = load_up_to(f.right + tile.run_weights[run] + tap * tile.tap_step + c, count);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kSpan<R, Pixels>; ++i) {
        const Vector<T> x = load_up_to(tile.sources[run * kSpan<R, Pixels> + i] + c, count);
#pragma GCC unroll 4
        for (int tap = i % R::kStride; tap < R::kTaps; tap += R::kStride) {
          const int pixel = (i - tap) / R::kStride;
          if (pixel >= 0 && pixel < Pixels) sums[pixel] += x * weights[tap];
        }
      }
    }
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      const int64_t at = place + pixel * tile.pixel_step + c;
      if (f.residual) sums[pixel] += load_up_to(f.residual + at, count);
      store_up_to(f.out + at, activation(sums[pixel]), count);
    }
  }
}

// Adds a tile's share of the weight gradient to `totals`.
template <class T, class R, int Pixels>
void correlate_tile(const DepthwiseTile<T> tile, const T* gradient, T* totals) {
  for (int64_t c = 0; c < tile.channels; c += kLanes<T>) {
    const int64_t count = tile.channels - c;
    Vector<T> grads[Pixels];
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      grads[pixel] = load_up_to(gradient + pixel * tile.pixel_step + c, count);
    }
    for (int64_t run = 0; run < tile.runs; ++run) {
      Vector<T> sums[R::kTaps] = {};
#pragma GCC unroll 16
      for (int i = 0; i < kSpan<R, Pixels>; ++i) {
        const Vector<T> x = load_up_to(tile.sources[run * kSpan<R, Pixels> + i] + c, count);
#pragma GCC unroll 4
        for (int tap = i % R::kStride; tap < R::kTaps; tap += R::kStride) {
          const int pixel = (i - tap) / R::kStride;
          if (pixel >= 0 && pixel < Pixels) sums[tap] += x * grads[pixel];
        }
      }
#pragma GCC unroll 4
      for (int tap = 0; tap < R::kTaps; ++tap) {
        T* total = totals + tile.run_weights[run] + tap * tile.tap_step + c;
        store(total, load(total) + sums[tap]);
      }
    }
  }
}

// Walks the tiles of one sweep.
template <class T>
class TileWalk {
 public:
  // Each tap's weights lie `tap_pitch` after those of the one before.
  TileWalk(const ConvolutionGeometry& g, const Sweep& sweep, int64_t tap_pitch)
      : sweep_(sweep), input_(g.input), output_(g.output), channels_(g.groups) {
    const auto& [depth, height, width] = sweep;
    run_taps_ = width.taps == 3 && width.dilation == 1 && width.stride <= 2 ? 3 : 1;
    stretches_in_row_ = ceil_div(width.outputs, kStretch);
    stretches_ = g.images * depth.outputs * height.outputs * stretches_in_row_;
    Dims shape = g.weight.shape;
    shape[0] = tap_pitch;
    const Strides weight(taps_first({g.weight.dtype, shape}));
    tap_step_ = width.weight_step * tap_pitch;
    for (int64_t z = 0; z < depth.taps; ++z) {
      for (int64_t y = 0; y < height.taps; ++y) {
        for (int64_t x = 0; x < width.taps; x += run_taps_) {
          runs_.push_back({z, y, x});
          run_weights_.push_back(first_weight(sweep, weight) + x * tap_step_ +
                                 z * depth.weight_step * weight.space[0] +
                                 y * height.weight_step * weight.space[1]);
        }
      }
    }
  }

  int64_t stretches() const { return stretches_; }

  // Calls `body.operator()<Run, Pixels>(tile, offset of its first output)` along a stretch.
  template <class Body>
  void operator()(int64_t stretch, const T* input, const T* zeros, const T** sources,
                  const Body& body) const {
    if (run_taps_ == 1) return walk<Run<1, 1>>(stretch, input, zeros, sources, body);
    if (sweep_[2].stride == 1) return walk<Run<3, 1>>(stretch, input, zeros, sources, body);
    walk<Run<3, 2>>(stretch, input, zeros, sources, body);
  }

 private:
  template <class R, class Body>
  void walk(int64_t stretch, const T* input, const T* zeros, const T** sources,
            const Body& body) const {
    const Slide depth = sweep_[0], height = sweep_[1], width = sweep_[2];
    const int64_t row = stretch / stretches_in_row_, plane = row / height.outputs;
    const int64_t image = plane / depth.outputs, z = plane % depth.outputs,
                  y = row % height.outputs;
    const int64_t place = first_output(sweep_, output_) + image * output_.outer +
                          z * depth.output_step * output_.space[0] +
                          y * height.output_step * output_.space[1];
    const DepthwiseTile<T> tile{sources,   run_weights_.data(), std::ssize(runs_),
                                tap_step_, channels_,           width.output_step * channels_};
    int64_t x = stretch % stretches_in_row_ * kStretch;
    const int64_t end = std::min(x + kStretch, width.outputs);
    const int64_t spacing = R::kTaps == 1 ? width.stride : 1;

    const auto take_tiles = [&]<int Pixels>() {
      for (; x + Pixels <= end; x += Pixels) {
        const T** source = sources;
        for (const auto& run : runs_) {
          const int64_t at_z = depth.input(z, run[0]), at_y = height.input(y, run[1]);
          const int64_t line =
              image * input_.outer + at_z * input_.space[0] + at_y * input_.space[1];
          const uint64_t limit = depth.contains(at_z) && height.contains(at_y) ? width.inputs : 0;
          int64_t at_x = width.input(x, run[2]);
          for (int i = 0; i < kSpan<R, Pixels>; ++i, at_x += spacing) {
            *source++ =
                static_cast<uint64_t>(at_x) < limit ? input + line + at_x * tile.channels : zeros;
          }
        }
        body.template operator()<R, Pixels>(tile, place + x * tile.pixel_step);
      }
    };
    take_tiles.template operator()<kTilePixels>();
    take_tiles.template operator()<4>();
    take_tiles.template operator()<1>();
  }

  Sweep sweep_;
  Strides input_, output_;
  int64_t channels_, run_taps_, tap_step_, stretches_in_row_, stretches_;
  // The first tap of each run.
  std::vector<std::array<int64_t, 3>> runs_;
  std::vector<int64_t> run_weights_;
};

int64_t stretch_grain(const ConvolutionGeometry& g, int64_t stretches) {
  return ceil_div(4 * kGrain, std::max<int64_t>(g.output.numel() * g.taps / stretches, 1));
}

template <class T>
Kernel prepare_sweeps(const Signature& s, const ConvolutionGeometry& g) {
  std::vector<TileWalk<T>> walks;
  for (const Sweep& sweep : g.sweeps) walks.emplace_back(g, sweep, g.groups);
  // No sweep has more outputs than the first.
  const int64_t stretches = walks[0].stretches(), grain = stretch_grain(g, stretches);
  const std::vector<T> zeros(g.groups);
  const Activation<T> activation(s);
  Kernel kernel;
  const auto sources = kernel.scratch.reserve<const T*>(g.taps * kTilePixels, s.threads);
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    const auto f = Factors<T>::of(a);
    const auto convolve = [&]<class R, int Pixels>(const DepthwiseTile<T>& tile, int64_t place) {
      convolve_tile<T, R, Pixels>(tile, f, place, activation);
    };
    parallel_for(threads, stretches, grain, [&](int64_t begin, int64_t end, int worker) {
      // The sweeps advance together, since they fill neighbouring outputs from the same inputs.
      for (int64_t i = begin; i < end; ++i) {
        for (const TileWalk<T>& walk : walks) {
          if (i < walk.stretches()) walk(i, f.left, zeros.data(), sources(a, worker), convolve);
        }
      }
    });
  };
  return kernel;
}

template <class T>
Kernel prepare_weight_gradient(const Signature& s, const ConvolutionGeometry& g) {
  const int64_t channels = g.groups, pitch = round_up(channels, kLanes<T>), size = g.taps * pitch;
  const TileWalk<T> walk(g, g.sweeps[0], pitch);
  const int64_t grain = stretch_grain(g, walk.stretches());
  const int64_t per_flush = kFlushPixels / std::min(kStretch, g.sweeps[0][2].outputs);
  const int workers = worker_count(s.threads, walk.stretches(), grain);
  const std::vector<T> zeros(channels);
  Kernel kernel;
  const auto sources = kernel.scratch.reserve<const T*>(g.taps * kTilePixels, workers);
  const auto recent = kernel.scratch.reserve<T>(size, workers);
  const auto totals = kernel.scratch.reserve<double>(size, workers);
  kernel.run = [=, threads = s.threads, taps = g.taps](const Arguments& a) {
    parallel_for(threads, walk.stretches(), grain, [&](int64_t stretch, int64_t end, int worker) {
      T* sums = recent(a, worker);
      double* total = totals(a, worker);
      const auto correlate = [&]<class R, int Pixels>(const DepthwiseTile<T>& tile, int64_t place) {
        correlate_tile<T, R, Pixels>(tile, a.input<T>(1) + place, sums);
      };
      std::fill_n(total, size, 0);
      while (stretch < end) {
        std::fill_n(sums, size, 0);
        for (const int64_t stop = std::min(end, stretch + per_flush); stretch < stop; ++stretch) {
          walk(stretch, a.input<T>(0), zeros.data(), sources(a, worker), correlate);
        }
        for (int64_t i = 0; i < size; ++i) total[i] += sums[i];
      }
    });
    double* total = totals(a);
    for (int worker = 1; worker < workers; ++worker) {
      std::transform(total, total + size, totals(a, worker), total, std::plus<>());
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      std::copy_n(total + tap * pitch, channels, a.output<T>() + tap * channels);
    }
  };
  return kernel;
}

}  // namespace

Kernel convolve_depthwise(const Signature& s) {
  const ConvolutionGeometry g(s);
  return visit_floating(g.input.dtype, [&]<class T>() {
    return g.weight_gradient ? prepare_weight_gradient<T>(s, g) : prepare_sweeps<T>(s, g);
  });
}

}  // namespace tenon::TENON_ISA
