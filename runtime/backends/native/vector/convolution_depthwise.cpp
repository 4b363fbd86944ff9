// Depthwise convolution: forward, transposed, and the weight gradient.
//
// Layout: activations are channels-last and the weight is (tap, channel), so the SIMD lanes are
// channels. Padding is never copied. A table holds a pointer to each input pixel of a tile, and a
// pixel outside the image points to a row of zeros.
//
// Blocking: a task is a segment of up to `kSegmentPixels` pixels of one output row. It is computed
// in tiles of 7, 4 or 1 adjacent pixels, whose sums stay in registers. For a filter of width 3,
// 5 or 7, each input vector is loaded once and feeds that many outputs.
//
// The weight gradient is summed in T over about `kFlushPixels` pixels, then in a double for each
// thread.
#include "backends/native/vector/convolution.h"
#include "kernel/activation.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int kTilePixels = 7;
constexpr int64_t kSegmentPixels = 32 * kTilePixels;
// The number of pixels that a float sum accumulates before it is added to a double sum.
constexpr int64_t kFlushPixels = 1024;

// The taps are processed in runs of `Taps` along the width, which share the pixels that they load.
// Runs of one tap handle any width, stride and dilation.
template <int Taps, int Stride>
struct TapRun {
  static constexpr int kTaps = Taps;
  static constexpr int kStride = Stride;
};

// The number of input pixels that one run reads for a tile of `Pixels` outputs.
template <class R, int Pixels>
constexpr int kSpan = (Pixels - 1) * R::kStride + R::kTaps;

template <class T>
struct DepthwiseTile {
  // For each run: pointers to the input pixels that it reads, and the offset of its first weight.
  const T** sources;
  const int64_t* run_weights;
  int64_t runs, tap_step, channels, pixel_step;
};

template <class T, class R, int Pixels>
void convolve_tile(const DepthwiseTile<T> tile, const GemmOperands<T> operands, int64_t out_offset,
                   const ClampActivation<T> activation) {
  const auto convolve_channels = [&](int64_t c, int64_t count) __attribute__((always_inline)) {
    Vector<T> sums[Pixels];
#pragma GCC unroll 8
    for (auto& sum : sums) sum = operands.bias ? load_up_to(operands.bias + c, count) : Vector<T>{};
    for (int64_t run = 0; run < tile.runs; ++run) {
      Vector<T> weights[R::kTaps];
#pragma GCC unroll 8
      for (int tap = 0; tap < R::kTaps; ++tap) {
        weights[tap] =
            load_up_to(operands.right + tile.run_weights[run] + tap * tile.tap_step + c, count);
      }
#pragma GCC unroll 32
      for (int i = 0; i < kSpan<R, Pixels>; ++i) {
        Vector<T> x = load_up_to(tile.sources[run * kSpan<R, Pixels> + i] + c, count);
#if defined(__x86_64__)
        asm("" : "+v"(x));  // Without this, GCC reloads it for each use.
#endif
#pragma GCC unroll 8
        for (int tap = i % R::kStride; tap < R::kTaps; tap += R::kStride) {
          const int pixel = (i - tap) / R::kStride;
          if (pixel >= 0 && pixel < Pixels) sums[pixel] += x * weights[tap];
        }
      }
    }
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      const int64_t offset = out_offset + pixel * tile.pixel_step + c;
      if (operands.residual) sums[pixel] += load_up_to(operands.residual + offset, count);
      store_up_to(operands.out + offset, activation(sums[pixel]), count);
    }
  };
  // With a constant count, the loads of full vectors need neither a mask nor a branch.
  int64_t c = 0;
  for (; c + kLanes<T> <= tile.channels; c += kLanes<T>) convolve_channels(c, kLanes<T>);
  if (c < tile.channels) convolve_channels(c, tile.channels - c);
}

// Adds a tile's contribution to the weight gradient in `totals`.
template <class T, class R, int Pixels>
void add_weight_gradient(const DepthwiseTile<T> tile, const T* gradient, T* totals) {
  for (int64_t c = 0; c < tile.channels; c += kLanes<T>) {
    const int64_t count = tile.channels - c;
    Vector<T> grads[Pixels];
#pragma GCC unroll 8
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      grads[pixel] = load_up_to(gradient + pixel * tile.pixel_step + c, count);
    }
    for (int64_t run = 0; run < tile.runs; ++run) {
      Vector<T> sums[R::kTaps] = {};
#pragma GCC unroll 32
      for (int i = 0; i < kSpan<R, Pixels>; ++i) {
        const Vector<T> x = load_up_to(tile.sources[run * kSpan<R, Pixels> + i] + c, count);
#pragma GCC unroll 8
        for (int tap = i % R::kStride; tap < R::kTaps; tap += R::kStride) {
          const int pixel = (i - tap) / R::kStride;
          if (pixel >= 0 && pixel < Pixels) sums[tap] += x * grads[pixel];
        }
      }
#pragma GCC unroll 8
      for (int tap = 0; tap < R::kTaps; ++tap) {
        T* total = totals + tile.run_weights[run] + tap * tile.tap_step + c;
        store(total, load(total) + sums[tap]);
      }
    }
  }
}

// Iterates over the tiles of one phase, and builds the table of input pointers for each.
template <class T>
class TileIterator {
 public:
  // `tap_pitch` is the distance between the weights of consecutive taps.
  TileIterator(const ConvolutionGeometry& g, const ConvPhase& phase, int64_t tap_pitch)
      : phase_(phase), input_(g.input), output_(g.output), channels_(g.groups) {
    const auto& [depth, height, width] = phase;
    // Longer runs are compiled only for the forward pass in float32, which serves inference.
    const bool has_long_runs = std::is_same_v<T, float> && !g.weight_gradient;
    const bool is_long = width.taps == 5 || (width.taps == 7 && width.stride == 1);
    const bool has_runs = width.taps == 3 || (has_long_runs && is_long);
    run_taps_ = has_runs && width.dilation == 1 && width.stride <= 2 ? width.taps : 1;
    segments_per_row_ = ceil_div(width.outputs, kSegmentPixels);
    segments_ = g.images * depth.outputs * height.outputs * segments_per_row_;
    Dims shape = g.weight.shape;
    shape[0] = tap_pitch;
    const ConvStrides weight(taps_first({g.weight.dtype, shape}));
    tap_step_ = width.weight_step * tap_pitch;
    for (int64_t z = 0; z < depth.taps; ++z) {
      for (int64_t y = 0; y < height.taps; ++y) {
        for (int64_t x = 0; x < width.taps; x += run_taps_) {
          runs_.push_back({z, y, x});
          run_weights_.push_back(first_weight(phase, weight) + x * tap_step_ +
                                 z * depth.weight_step * weight.spatial[0] +
                                 y * height.weight_step * weight.spatial[1]);
        }
      }
    }
  }

  int64_t segments() const { return segments_; }

  // Calls `body.operator()<TapRun, Pixels>(tile, offset of its first output)` for each tile of a
  // segment.
  template <bool kHasLongRuns, class Body>
  void visit(int64_t segment, const T* input, const T* zeros, const T** sources,
             const Body& body) const {
    if (run_taps_ == 1) return visit_segment<TapRun<1, 1>>(segment, input, zeros, sources, body);
    if constexpr (kHasLongRuns) {
      if (run_taps_ == 7) return visit_segment<TapRun<7, 1>>(segment, input, zeros, sources, body);
      if (run_taps_ == 5 && phase_[2].stride == 1)
        return visit_segment<TapRun<5, 1>>(segment, input, zeros, sources, body);
      if (run_taps_ == 5) return visit_segment<TapRun<5, 2>>(segment, input, zeros, sources, body);
    }
    if (phase_[2].stride == 1)
      return visit_segment<TapRun<3, 1>>(segment, input, zeros, sources, body);
    visit_segment<TapRun<3, 2>>(segment, input, zeros, sources, body);
  }

 private:
  template <class R, class Body>
  void visit_segment(int64_t segment, const T* input, const T* zeros, const T** sources,
                     const Body& body) const {
    const ConvAxis depth = phase_[0];
    const ConvAxis height = phase_[1];
    const ConvAxis width = phase_[2];
    const int64_t row = segment / segments_per_row_;
    const int64_t plane = row / height.outputs;
    const int64_t image = plane / depth.outputs;
    const int64_t z = plane % depth.outputs;
    const int64_t y = row % height.outputs;
    const int64_t out_offset = first_output(phase_, output_) + image * output_.outer +
                               z * depth.output_step * output_.spatial[0] +
                               y * height.output_step * output_.spatial[1];
    const DepthwiseTile<T> tile{sources,   run_weights_.data(), std::ssize(runs_),
                                tap_step_, channels_,           width.output_step * channels_};
    int64_t x = segment % segments_per_row_ * kSegmentPixels;
    const int64_t end = std::min(x + kSegmentPixels, width.outputs);
    const int64_t spacing = R::kTaps == 1 ? width.stride : 1;

    const auto visit_tiles = [&]<int Pixels>() {
      for (; x + Pixels <= end; x += Pixels) {
        const T** source = sources;
        for (const auto& run : runs_) {
          const int64_t input_z = depth.input(z, run[0]);
          const int64_t input_y = height.input(y, run[1]);
          const int64_t row_offset =
              image * input_.outer + input_z * input_.spatial[0] + input_y * input_.spatial[1];
          const uint64_t limit =
              depth.contains(input_z) && height.contains(input_y) ? width.inputs : 0;
          int64_t input_x = width.input(x, run[2]);
          for (int i = 0; i < kSpan<R, Pixels>; ++i, input_x += spacing) {
            *source++ = static_cast<uint64_t>(input_x) < limit
                            ? input + row_offset + input_x * tile.channels
                            : zeros;
          }
        }
        body.template operator()<R, Pixels>(tile, out_offset + x * tile.pixel_step);
      }
    };
    visit_tiles.template operator()<kTilePixels>();
    visit_tiles.template operator()<4>();
    visit_tiles.template operator()<1>();
  }

  ConvPhase phase_;
  ConvStrides input_, output_;
  int64_t channels_, run_taps_, tap_step_, segments_per_row_, segments_;
  // The first tap of each run.
  std::vector<std::array<int64_t, 3>> runs_;
  std::vector<int64_t> run_weights_;
};

int64_t segment_grain(const ConvolutionGeometry& g, int64_t segments) {
  return ceil_div(4 * kGrainSize, std::max<int64_t>(g.output.numel() * g.taps / segments, 1));
}

template <class T>
Kernel prepare_phases(const Signature& s, const ConvolutionGeometry& g) {
  std::vector<TileIterator<T>> iterators;
  for (const ConvPhase& phase : g.phases) iterators.emplace_back(g, phase, g.groups);
  // The first phase has the most outputs.
  const int64_t segments = iterators[0].segments();
  const int64_t grain = segment_grain(g, segments);
  const std::vector<T> zeros(g.groups);
  const ClampActivation<T> activation(s);
  const InPlaceActivation in_place_activation(s);
  Kernel kernel;
  const auto sources = kernel.scratch.reserve<const T*>(g.taps * kTilePixels, s.threads);
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    const auto operands = GemmOperands<T>::from_arguments(a);
    const auto convolve = [&]<class R, int Pixels>(const DepthwiseTile<T>& tile,
                                                   int64_t out_offset) {
      convolve_tile<T, R, Pixels>(tile, operands, out_offset, activation);
      in_place_activation(operands.out + out_offset, Pixels, tile.channels, tile.pixel_step);
    };
    parallel_for(threads, segments, grain, [&](int64_t begin, int64_t end, int worker) {
      // The phases advance together, because they compute adjacent outputs from the same inputs.
      for (int64_t i = begin; i < end; ++i) {
        for (const TileIterator<T>& iterator : iterators) {
          if (i < iterator.segments())
            iterator.template visit<std::is_same_v<T, float>>(i, operands.left, zeros.data(),
                                                              sources(a, worker), convolve);
        }
      }
    });
  };
  return kernel;
}

template <class T>
Kernel prepare_weight_gradient(const Signature& s, const ConvolutionGeometry& g) {
  const int64_t channels = g.groups;
  const int64_t pitch = round_up(channels, kLanes<T>);
  const int64_t size = g.taps * pitch;
  const TileIterator<T> iterator(g, g.phases[0], pitch);
  const int64_t grain = segment_grain(g, iterator.segments());
  const int64_t segments_per_flush =
      kFlushPixels / std::min(kSegmentPixels, g.phases[0][2].outputs);
  const int workers = worker_count(s.threads, iterator.segments(), grain);
  const std::vector<T> zeros(channels);
  Kernel kernel;
  const auto sources = kernel.scratch.reserve<const T*>(g.taps * kTilePixels, workers);
  const auto partial_sums = kernel.scratch.reserve<T>(size, workers);
  const auto totals = kernel.scratch.reserve<double>(size, workers);
  kernel.run = [=, threads = s.threads, taps = g.taps](const KernelArgs& a) {
    parallel_for(threads, iterator.segments(), grain,
                 [&](int64_t segment, int64_t end, int worker) {
                   T* sums = partial_sums(a, worker);
                   double* total = totals(a, worker);
                   const auto accumulate = [&]<class R, int Pixels>(const DepthwiseTile<T>& tile,
                                                                    int64_t out_offset) {
                     add_weight_gradient<T, R, Pixels>(tile, a.input<T>(1) + out_offset, sums);
                   };
                   std::fill_n(total, size, 0);
                   while (segment < end) {
                     std::fill_n(sums, size, 0);
                     for (const int64_t stop = std::min(end, segment + segments_per_flush);
                          segment < stop; ++segment) {
                       iterator.template visit<false>(segment, a.input<T>(0), zeros.data(),
                                                      sources(a, worker), accumulate);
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
    return g.weight_gradient ? prepare_weight_gradient<T>(s, g) : prepare_phases<T>(s, g);
  });
}

}  // namespace tenon::TENON_ISA
