// The 8-bit depthwise convolution, with channels as the SIMD lanes.
//
// The sums are computed in float32, where one instruction multiplies and adds. They are exact,
// because a sum of at most 256 products of 9-bit integers is below 2^24.
//
// Blocking: a task is one panel of channels over a tile of output pixels. Each line of the input
// that the tile needs is converted once, without its zero point and with zeros as padding, into a
// ring of as many lines as the filter has. The ring stays in the L1 cache. A block of neighbouring
// outputs is summed in registers, so that each input is loaded once for all taps of a filter's
// line. Threads divide the tasks.
#include <array>

#include "backends/native/vector/quantized_conv.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kPanelChannels = kIntegerPanelVectors * kFloatLanes;
constexpr int64_t kMaxDepthwiseTaps = 256;
// Bounds a window's width and the stride, and so the ring.
constexpr int64_t kMaxDepthwiseSpan = 4096;
constexpr int64_t kRingBytes = 20 << 10;
constexpr int64_t kMaxTileHeight = 28;
// The pixels whose sums go to the epilogue together.
constexpr int64_t kMaxSumPixels = (8 << 10) / (kPanelChannels * sizeof(int32_t));
constexpr int kMaxBlockPixels = 8;

// One line of a tile's outputs. A pixel of the lines, the weights and the sums is a panel wide.
struct DepthwiseLine {
  // The converted input line for each line of the filter.
  const float* const* inputs;
  const float* weights;
  int32_t* sums;
  int64_t pixels, vectors, filter_lines;
  // These are along the width.
  int64_t taps, stride, dilation;
};

// Sums blocks of `kPixels` outputs. If `kTaps` is 0, the filter's width may be any.
template <int kPixels, int kTaps, int kStride>
void sum_line(const DepthwiseLine& arguments) {
  const DepthwiseLine line = arguments;
  const int64_t stride = kTaps ? kStride : line.stride;
  for (int64_t lane = 0; lane < line.vectors * kFloatLanes; lane += kFloatLanes) {
    for (int64_t x = 0; x < line.pixels; x += kPixels) {
      Vector<float> sums[kPixels] = {};
      const float* weights = line.weights + lane;
      for (int64_t y = 0; y < line.filter_lines; ++y) {
        const float* input = line.inputs[y] + x * stride * kPanelChannels + lane;
        if constexpr (kTaps > 0) {
          Vector<float> w[kTaps];
#pragma GCC unroll 8
          for (int t = 0; t < kTaps; ++t, weights += kPanelChannels) w[t] = load(weights);
#pragma GCC unroll 32
          for (int i = 0; i < (kPixels - 1) * kStride + kTaps; ++i) {
            Vector<float> value = load(input + i * kPanelChannels);
            pin(value);
#pragma GCC unroll 8
            for (int t = 0; t < kTaps; ++t) {
              const int pixel = (i - t) / kStride;
              if (i >= t && (i - t) % kStride == 0 && pixel < kPixels) sums[pixel] += value * w[t];
            }
          }
        } else {
          for (int64_t t = 0; t < line.taps; ++t, weights += kPanelChannels) {
            const Vector<float> w = load(weights);
#pragma GCC unroll 8
            for (int i = 0; i < kPixels; ++i)
              sums[i] += load(input + (i * stride + t * line.dilation) * kPanelChannels) * w;
          }
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i) {
        store(line.sums + (x + i) * kPanelChannels + lane,
              __builtin_convertvector(sums[i], Vector<int32_t>));
      }
    }
  }
}

using SumLine = void (*)(const DepthwiseLine&);

template <int kPixels>
SumLine choose_sum_line(const ConvAxis& width) {
  if (width.dilation == 1 && width.stride <= 2) {
    if (width.taps == 3)
      return width.stride == 1 ? sum_line<kPixels, 3, 1> : sum_line<kPixels, 3, 2>;
    if (width.taps == 5)
      return width.stride == 1 ? sum_line<kPixels, 5, 1> : sum_line<kPixels, 5, 2>;
  }
  return sum_line<kPixels, 0, 0>;
}

int64_t window_span(const ConvAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

class QuantizedDepthwise {
 public:
  QuantizedDepthwise(const Signature& s, Scratch& scratch)
      : g_(s),
        height_(g_.phases[0][1]),
        width_(g_.phases[0][2]),
        operands_(s),
        panels_(ceil_div(g_.groups, kPanelChannels)),
        format_(g_.weight, "integer_depthwise", {}, panels_ * filter_floats() * sizeof(float)),
        threads_(s.threads) {
    // Of two sizes of a block, one often divides the width.
    const bool is_narrow =
        round_up(width_.outputs, kMaxBlockPixels - 1) < round_up(width_.outputs, kMaxBlockPixels);
    const int64_t block = kMaxBlockPixels - is_narrow;
    sum_line_ = is_narrow ? choose_sum_line<kMaxBlockPixels - 1>(width_)
                          : choose_sum_line<kMaxBlockPixels>(width_);
    choose_tiles(block);
    line_pixels_ = (round_up(tile_width_, block) - 1) * width_.stride + window_span(width_);
    tasks_ = g_.images * tiles_down_ * tiles_across_ * panels_;
    grain_ = ceil_div(kGrainSize / 4, tile_height_ * tile_width_ * kPanelChannels);
    const int workers = worker_count(threads_, tasks_, grain_);
    packed_ = scratch.reserve(format_.bytes);
    ring_ = scratch.reserve<float>(height_.taps * line_pixels_ * kPanelChannels, workers);
    filter_ = scratch.reserve<float>(filter_floats(), workers);
    sums_ = scratch.reserve<int32_t>((kMaxSumPixels + kMaxBlockPixels) * kPanelChannels, workers);
  }

  void operator()(const KernelArgs& a) const {
    const auto pack = [&](std::byte* to, WeightTraits&) {
      pack_filters(a.input<uint8_t>(Input::kWeight), reinterpret_cast<float*>(to));
    };
    const PackedWeight packed =
        get_packed_weight(a.inputs[Input::kWeight], format_, packed_(a), pack);
    const bool is_symmetric = operands_.has_symmetric_weight(a);
    parallel_for(threads_, tasks_, grain_, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t panel = task % panels_;
        const float* filter = reinterpret_cast<const float*>(packed.data) + panel * filter_floats();
        if (!is_symmetric) filter = subtract_zero_points(a, filter, panel, filter_(a, worker));
        run_tile(a, task / panels_, panel * kPanelChannels, filter, worker);
      }
    });
  }

 private:
  using Input = QuantizedConvOperands::Input;

  int64_t filter_floats() const { return g_.taps * kPanelChannels; }

  // Threads share the lines of a large image, and only the channels of a small one.
  void choose_tiles(int64_t block) {
    const int64_t ring_pixels = kRingBytes / (height_.taps * kPanelChannels * sizeof(float));
    const int64_t max_blocks =
        std::max<int64_t>(std::min(ring_pixels / width_.stride, kMaxSumPixels) / block, 1);
    const int64_t blocks = ceil_div(width_.outputs, block);
    tile_width_ = std::min(ceil_div(blocks, ceil_div(blocks, max_blocks)) * block, width_.outputs);
    tiles_across_ = ceil_div(width_.outputs, tile_width_);
    int64_t parts = ceil_div(height_.outputs, kMaxTileHeight);
    const int64_t threads = ceil_div(threads_, g_.images);
    if (height_.outputs >= kMaxTileHeight / 4 * threads) parts = round_up(parts, threads);
    tile_height_ = ceil_div(height_.outputs, parts);
    tiles_down_ = ceil_div(height_.outputs, tile_height_);
  }

  // The weight as (panel, tap, channel), shifted to the range of int8.
  void pack_filters(const uint8_t* weight, float* packed) const {
    const ConvStrides strides(g_.weight);
    std::fill_n(packed, panels_ * filter_floats(), 0.0f);
    for (int64_t c = 0; c < g_.groups; ++c) {
      float* to = packed + c / kPanelChannels * filter_floats() + c % kPanelChannels;
      for (int64_t y = 0; y < height_.taps; ++y) {
        for (int64_t x = 0; x < width_.taps; ++x, to += kPanelChannels) {
          *to =
              centered(weight[c * strides.outer + y * strides.spatial[1] + x * strides.spatial[2]]);
        }
      }
    }
  }

  float centered(uint8_t weight) const {
    return ZeroPoint(operands_.weight_dtype, weight).value - 128;
  }

  const float* subtract_zero_points(const KernelArgs& a, const float* filter, int64_t panel,
                                    float* result) const {
    const int64_t first = panel * kPanelChannels;
    const PerIndex<uint8_t> stored = operands_.weight_zero_points(a, first);
    float zero_points[kPanelChannels] = {};
    for (int64_t c = 0; c < std::min(kPanelChannels, g_.groups - first); ++c)
      zero_points[c] = centered(stored[c]);
    for (int64_t i = 0; i < filter_floats(); i += kFloatLanes)
      store(result + i, load(filter + i) - load(zero_points + i % kPanelChannels));
    return result;
  }

  // Converts `channels` of each of `count` pixels.
  void convert_pixels(const ByteLoader load_pixel, const uint8_t* from, int64_t channels, float* to,
                      int64_t count) const {
    const int64_t pitch = g_.groups;
    if (channels == kPanelChannels) {
      for (; count > 0; --count, from += pitch, to += kPanelChannels) {
#pragma GCC unroll 4
        for (int c = 0; c < kPanelChannels; c += kFloatLanes) store(to + c, load_pixel(from + c));
      }
      return;
    }
    for (; count > 0; --count, from += pitch, to += kPanelChannels) {
      for (int64_t c = 0; c < channels; c += kFloatLanes)
        store(to + c, load_pixel(from + c, channels - c));
    }
  }

  void run_tile(const KernelArgs& a, int64_t tile, int64_t channel, const float* filter,
                int worker) const {
    const int64_t image = tile / (tiles_down_ * tiles_across_);
    const int64_t top = tile / tiles_across_ % tiles_down_ * tile_height_;
    const int64_t bottom = std::min(top + tile_height_, height_.outputs);
    const int64_t left = tile % tiles_across_ * tile_width_;
    const int64_t pixels = std::min(tile_width_, width_.outputs - left);
    const int64_t channels = std::min(kPanelChannels, g_.groups - channel);
    const int64_t line_floats = line_pixels_ * kPanelChannels;
    // The ring's lines hold the input from `start`. Only their pixels [begin, end) are inside it.
    const int64_t start = width_.input(left, 0);
    const int64_t begin = std::clamp<int64_t>(-start, 0, line_pixels_);
    const int64_t end = std::clamp(width_.inputs - start, begin, line_pixels_);
    const ByteLoader load_pixel(operands_.x_zero_point(a));
    const IntegerEpilogue epilogue = operands_.epilogue(a, 0, 0);

    std::array<float*, kMaxDepthwiseTaps> lines;
    for (int64_t t = 0; t < height_.taps; ++t) {
      lines[t] = ring_(a, worker) + t * line_floats;
      std::fill_n(lines[t], begin * kPanelChannels, 0.0f);
      std::fill(lines[t] + end * kPanelChannels, lines[t] + line_floats, 0.0f);
    }
    DepthwiseLine line{lines.data(),
                       filter,
                       sums_(a, worker),
                       pixels,
                       ceil_div(channels, kFloatLanes),
                       height_.taps,
                       width_.taps,
                       width_.stride,
                       width_.dilation};
    // The lines of the filter that the next line of outputs shares with this one.
    const int64_t shift =
        height_.stride % height_.dilation ? height_.taps : height_.stride / height_.dilation;
    const int64_t kept = std::max<int64_t>(height_.taps - shift, 0);
    int64_t pending = 0;
    for (int64_t y = top; y < bottom; ++y) {
      const int64_t first_new = y == top ? 0 : kept;
      for (int64_t t = 0; t < first_new; ++t) std::swap(lines[t], lines[t + shift]);
      for (int64_t t = first_new; t < height_.taps; ++t) {
        float* to = lines[t] + begin * kPanelChannels;
        const int64_t input_y = height_.input(y, t);
        if (height_.contains(input_y) && begin < end) {
          const int64_t pixel = (image * height_.inputs + input_y) * width_.inputs + start + begin;
          const uint8_t* from = a.input<uint8_t>(Input::kX) + pixel * g_.groups + channel;
          convert_pixels(load_pixel, from, channels, to, end - begin);
        } else {
          std::fill_n(to, (end - begin) * kPanelChannels, 0.0f);
        }
      }
      line.sums = sums_(a, worker) + pending * kPanelChannels;
      sum_line_(line);
      pending += pixels;
      // Whole lines follow each other in the output, so the epilogue may take several.
      if (tiles_across_ == 1 && y + 1 < bottom && pending + pixels <= kMaxSumPixels) continue;
      const int64_t next_pixel = (image * height_.outputs + y) * width_.outputs + left + pixels;
      epilogue(sums_(a, worker), next_pixel - pending, pending, channel, channels);
      pending = 0;
    }
  }

  ConvolutionGeometry g_;
  ConvAxis height_, width_;
  QuantizedConvOperands operands_;
  int64_t panels_;
  PackedFormat format_;
  int threads_;
  SumLine sum_line_;
  int64_t tile_height_, tile_width_, tiles_down_, tiles_across_, line_pixels_, tasks_, grain_;
  Scratch::Slot<std::byte> packed_;
  Scratch::Slot<float> ring_, filter_;
  Scratch::Slot<int32_t> sums_;
};

}  // namespace

bool can_use_quantized_depthwise(const ConvolutionGeometry& g) {
  const ConvAxis& width = g.phases[0][2];
  return g.group_inputs == 1 && g.group_outputs == 1 && g.groups > 1 && g.input.rank() <= 4 &&
         g.taps <= kMaxDepthwiseTaps &&
         kMaxBlockPixels * width.stride + window_span(width) <= kMaxDepthwiseSpan;
}

Kernel convolve_quantized_depthwise(const Signature& s) {
  Kernel kernel{.note = "depthwise"};
  kernel.run = QuantizedDepthwise(s, kernel.scratch);
  return kernel;
}

}  // namespace tenon::TENON_ISA
