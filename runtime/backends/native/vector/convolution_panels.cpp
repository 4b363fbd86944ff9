// The micro-kernels of the float32 convolutions on packed weights.
//
// Layout: a panel is `kPanelFilters` filters, four vectors with AVX-512 and two otherwise, with the
// filters innermost. The SIMD lanes are therefore output channels.
//
// `DenseConv` is a direct convolution. A register tile is 6 or 5 pixels by one panel. For each
// element of the patch it loads the panel's weights, broadcasts one input of each pixel, and does
// an FMA for each accumulator. Each tile runs through a group of panels of up to `kGroupBytes`,
// which stays in the L2 cache, and prefetches its share of the next group.
//
// `GroupedConv` holds 7 adjacent pixels of one vector of channels in registers, and loads each
// input once for all the taps of a filter row. Groups narrower than a vector are handled by
// shuffling each input to all the lanes of its group.
#include "backends/native/vector/convolution_panels.h"

#include <bit>
#include <cmath>
#include <utility>

namespace tenon::TENON_ISA {
namespace {

using Floats = Vector<float>;

constexpr int kTilePixels = 6;
constexpr int kRunPixels = 7;
constexpr int kMaxGroupedTaps = 7;
constexpr int kUnroll = 4;
constexpr int64_t kCacheLineFloats = kAlignment / sizeof(float);
// The L2 cache holds one group of panels and the patches of one block of pixels.
constexpr int64_t kGroupBytes = 128 << 10;
constexpr int64_t kPatchBytes = (kIsa == Isa::avx512 ? 384 : 224) << 10;

// The arguments of the dense micro-kernel: some adjacent panels applied to some pixels.
struct DenseKernelArgs {
  const float *input, *weights, *bias, *residual, *prefetch;
  float* output;
  const int64_t *sources, *targets, *patch;
  int64_t depth, panels, bias_step, output_step, prefetch_step;
  // The number of filters in each of the panels.
  int64_t filters;
  bool is_cached;
  ClampActivation<float> activation;
};

// The epilogue of a tile whose last vector is partial.
[[gnu::noinline]] void store_partial_tile(const DenseKernelArgs& args, const float* sums,
                                          int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int64_t c = 0; c < args.filters; c += kFloatLanes, sums += kFloatLanes) {
      Floats sum = load(sums);
      if (args.residual) sum += load_up_to(args.residual + args.targets[i] + c, args.filters - c);
      store_up_to(args.output + args.targets[i] + c, args.activation(sum), args.filters - c);
    }
  }
}

// Stops the compiler from keeping values in registers across the main loop, which would spill the
// accumulators.
[[gnu::always_inline]] inline void compiler_barrier() { asm volatile("" ::: "memory"); }

// Adds a product to `sum` in its own register. Left to itself, GCC moves the sums of an unrolled
// loop from register to register, and with 16 registers it spills some.
[[gnu::always_inline]] inline void accumulate(Floats& sum, Floats a, Floats b) {
#if defined(__FMA__) && !defined(__AVX512F__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
}

// Applies all the panels to `tiles` tiles of pixels, and advances `args` past those tiles.
template <int kPixels, int kVectors, bool kContiguous>
[[gnu::noinline]] void multiply_tiles(DenseKernelArgs& args, int64_t tiles) {
  for (; tiles > 0; --tiles, args.sources += kPixels, args.targets += kPixels) {
    const float *patches[kPixels], *weights = args.weights;
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) patches[i] = args.input + args.sources[i];
    for (int64_t panel = 0; panel < args.panels; ++panel) {
      Floats sums[kPixels][kVectors];
      const auto for_each_sum = [&](auto* origin, auto body) __attribute__((always_inline)) {
        origin += panel * args.output_step;
        const int64_t* targets = args.targets;
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) {
          auto* pixel = origin + targets[i];
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) body(sums[i][j], pixel + j * kFloatLanes, j);
        }
      };
      const auto prefetch_output = [](Floats&, const float* address, int j) {
        if (j * kFloatLanes % kCacheLineFloats == 0) __builtin_prefetch(address);
      };
      if (!args.is_cached) for_each_sum(args.output, prefetch_output);
      if (args.residual) for_each_sum(args.residual, prefetch_output);
      const float* bias = args.bias + panel * args.bias_step;
      for_each_sum(args.output,
                   [&](Floats& sum, float*, int j) { sum = load(bias + j * kFloatLanes); });

      const auto step = [&](int64_t k) __attribute__((always_inline)) {
        const int64_t offset = kContiguous ? k : args.patch[k];
        Floats filters[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) filters[j] = load(weights + j * kFloatLanes);
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) {
          const Floats input = splat(patches[i][offset]);
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) accumulate(sums[i][j], input, filters[j]);
        }
        weights += kPanelFilters;
      };
      const float* prefetch = args.prefetch;
      int64_t k = 0;
      for (; k + kUnroll <= args.depth; k += kUnroll, prefetch += args.prefetch_step) {
        __builtin_prefetch(prefetch, 0, 2);
#pragma GCC unroll 4
        for (int i = 0; i < kUnroll; ++i) step(k + i);
      }
#pragma GCC unroll 1
      for (; k < args.depth; ++k) step(k);
      args.prefetch = prefetch;
      compiler_barrier();

      if (args.filters < kVectors * kFloatLanes) [[unlikely]] {
        float spilled[kPixels * kVectors * kFloatLanes], *to = spilled;
        for_each_sum(args.output, [&](Floats sum, float*, int) {
          store(std::exchange(to, to + kFloatLanes), sum);
        });
        store_partial_tile(args, spilled, kPixels);
        continue;
      }
      if (args.residual)
        for_each_sum(args.residual,
                     [](Floats& sum, const float* address, int) { sum += load(address); });
      if (!args.activation.is_identity()) {
        const Floats low = splat(args.activation.low);
        const Floats high = splat(args.activation.high);
        for_each_sum(args.output, [&](Floats& sum, float*, int) { sum = sum < low ? low : sum; });
        if (args.activation.high < INFINITY) {
          for_each_sum(args.output,
                       [&](Floats& sum, float*, int) { sum = sum > high ? high : sum; });
        }
      }
      for_each_sum(args.output, [](Floats sum, float* address, int) { store(address, sum); });
    }
  }
}

// Covers `count` pixels with tiles of six or five. Smaller tiles would leave the FMA units idle.
template <int kVectors, bool kContiguous>
void multiply_pixels(DenseKernelArgs args, int64_t count) {
  if constexpr (kVectors > 1) {
    if (args.filters <= (kVectors - 1) * kFloatLanes) {
      return multiply_pixels<kVectors - 1, kContiguous>(args, count);
    }
  }
  constexpr int kSmallTilePixels = kTilePixels - 1;
  const int64_t tiles = ceil_div(count, kTilePixels);
  const int64_t extra_pixels = count - tiles * kSmallTilePixels;
  const int64_t full_tiles = std::max<int64_t>(extra_pixels, 0);
  multiply_tiles<kTilePixels, kVectors, kContiguous>(args, full_tiles);
  multiply_tiles<kSmallTilePixels, kVectors, kContiguous>(args,
                                                          tiles - full_tiles - (extra_pixels < 0));
  if (extra_pixels >= 0) return;
  // Fewer than five pixels remain, so the last tile computes some of them twice.
  int64_t sources[kSmallTilePixels], targets[kSmallTilePixels];
  for (int i = 0; i < kSmallTilePixels; ++i) {
    sources[i] = args.sources[i % (kSmallTilePixels + extra_pixels)];
    targets[i] = args.targets[i % (kSmallTilePixels + extra_pixels)];
  }
  args.sources = sources;
  args.targets = targets;
  multiply_tiles<kSmallTilePixels, kVectors, kContiguous>(args, 1);
}

// Each lane of the result is input number `kInput` of that lane's group.
template <int kGroup, int kInput>
[[gnu::always_inline]] inline Floats broadcast_in_groups(Floats x) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(x, x, (kLane / kGroup * kGroup + kInput)...);
  }(std::make_integer_sequence<int, kFloatLanes>());
}

}  // namespace

PackedFilters::PackedFilters(const Layout& weight, const Dims& order, Scratch& scratch, int threads)
    : count(ceil_div(weight.shape[0], kPanelFilters)),
      size(weight.numel() / weight.shape[0] * kPanelFilters),
      full_panels_(weight.shape[0] / kPanelFilters),
      filter_stride_(weight.strides[0]),
      format_(weight, "panels", order, count * size * sizeof(float)),
      buffer_(scratch.reserve(format_.bytes)) {
  Layout from{DType::f32, {full_panels_}, {kPanelFilters * filter_stride_}};
  for (const int64_t axis : order) {
    from.shape.push_back(weight.shape[axis]);
    from.strides.push_back(weight.strides[axis]);
  }
  from.shape.push_back(kPanelFilters);
  from.strides.push_back(filter_stride_);
  Layout to = Layout::row_major(DType::f32, from.shape);
  if (full_panels_ > 0) copy_full_ = make_copy_kernel(from, to, threads);
  from.shape.front() = 1;
  from.shape.back() = weight.shape[0] % kPanelFilters;
  to.shape = from.shape;
  if (full_panels_ < count) copy_last_ = make_copy_kernel(from, to, threads);
}

PackedWeight PackedFilters::operator()(const KernelArgs& a, size_t input_index,
                                       int64_t offset) const {
  Operand source = a.inputs[input_index];
  source.data = static_cast<float*>(source.data) + offset;
  const auto pack = [&](std::byte* bytes, WeightTraits& traits) {
    const float* weight = static_cast<const float*>(source.data);
    auto* to = reinterpret_cast<float*>(bytes);
    if (copy_full_) run_unary_kernel(copy_full_, weight, to);
    if (copy_last_) {
      std::fill_n(to + full_panels_ * size, size, 0.0f);
      run_unary_kernel(copy_last_, weight + full_panels_ * kPanelFilters * filter_stride_,
                       to + full_panels_ * size);
    }
    // Finds the smallest nonzero magnitude. Subtracting 1 makes a zero wrap to the maximum.
    uint32_t min_bits = UINT32_MAX;
    for (const float value : std::span(to, count * size)) {
      min_bits = std::min(min_bits, (std::bit_cast<uint32_t>(value) & INT32_MAX) - 1);
    }
    traits.denormal = min_bits < std::bit_cast<uint32_t>(std::numeric_limits<float>::min()) - 1;
  };
  return get_packed_weight(source, format_, buffer_(a), pack);
}

DenseConv::DenseConv(const Layout& weight, const ConvStrides& input, const Dims& dilation,
                     ClampActivation<float> activation, Scratch& scratch, int threads)
    : panels(weight, {2, 3, 1}, scratch, threads),
      filters_(weight.shape[0]),
      activation_(activation) {
  is_contiguous_ = weight.shape[2] * weight.shape[3] == 1 && input.channel == 1;
  for (int64_t y = 0; y < weight.shape[2] && !is_contiguous_; ++y) {
    for (int64_t x = 0; x < weight.shape[3]; ++x) {
      const int64_t tap = y * dilation[0] * input.spatial[1] + x * dilation[1] * input.spatial[2];
      for (int64_t c = 0; c < weight.shape[1]; ++c) patch_.push_back(tap + c * input.channel);
    }
  }
}

int64_t DenseConv::max_pixels() const {
  const int64_t bytes = panels.size / kPanelFilters * sizeof(float);
  return std::clamp<int64_t>(kPatchBytes / bytes, 56, 240);
}

void DenseConv::operator()(const ConvOperands& data, const PixelOffsets& offsets, PanelRange range,
                           int64_t next) const {
  static constexpr float kNoBias[kPanelFilters]{};
  const auto run = is_contiguous_ ? multiply_pixels<kPanelVectors, true>  //
                                  : multiply_pixels<kPanelVectors, false>;
  // Each tile prefetches its share of the next group of panels.
  const int64_t tiles = ceil_div(offsets.count, kTilePixels);
  const int64_t prefetch_step =
      std::min(kCacheLineFloats, ceil_div(kUnroll * kPanelFilters, tiles));
  const int64_t max_panels = std::max<int64_t>(kGroupBytes / sizeof(float) / panels.size, 1);
  for (int64_t panel = range.begin, count; panel < range.end; panel += count) {
    const int64_t first = panel * kPanelFilters;
    const int64_t filters = std::min(kPanelFilters, filters_ - first);
    count = filters < kPanelFilters
                ? 1
                : std::min({max_panels, range.end - panel, filters_ / kPanelFilters - panel});
    float padded_bias[kPanelFilters];
    const float* bias = data.bias ? data.bias + first : kNoBias;
    if (filters < kPanelFilters) {
      std::fill(std::copy_n(bias, filters, padded_bias), std::end(padded_bias), 0.0f);
      bias = padded_bias;
    }
    const int64_t out_offset = (panel - range.begin) * offsets.panel_step;
    run({.input = data.input,
         .weights = data.panels + panel * panels.size,
         .bias = bias,
         .residual = data.residual ? data.residual + out_offset : nullptr,
         .prefetch = data.panels + (panel + count < range.end ? panel + count : next) * panels.size,
         .output = data.output + out_offset,
         .sources = offsets.sources,
         .targets = offsets.targets,
         .patch = patch_.data(),
         .depth = panels.size / kPanelFilters,
         .panels = count,
         .bias_step = data.bias ? kPanelFilters : 0,
         .output_step = offsets.panel_step,
         .prefetch_step = prefetch_step,
         .filters = filters,
         .is_cached = offsets.is_cached,
         .activation = activation_},
        offsets.count);
  }
}

void PixelGrid::fill(int64_t first, int64_t count, int64_t* offsets) const {
  for (int64_t row = first / width, x = first % width; count > 0; ++row, x = 0) {
    const int64_t start = row / height * image_step + row % height * row_step;
    for (; x < width && count > 0; ++x, --count) *offsets++ = start + x * pixel_step;
  }
}

// One output row of one vector of channels. `lines` point to the first input that these channels
// read.
struct GroupedConv::Row {
  const float *lines[kMaxGroupedTaps], *weights, *residual;
  float* output;
  int64_t group, panel_step, pixels, pitch, channels;
  Floats bias;
  ClampActivation<float> activation;
};

// Adjacent outputs share the inputs that they load. A `kGroup` of 0 means any group that is at
// least a vector wide.
template <int kGroup, int kTaps, int kStride>
void GroupedConv::convolve_row(const Row& row) {
  for (int64_t x = 0; x < row.pixels; x += kRunPixels) {
    Floats sums[kRunPixels];
#pragma GCC unroll 8
    for (Floats& sum : sums) sum = row.bias;
    const float* weights = row.weights;
    const auto add = [&](auto input_at) __attribute__((always_inline)) {
      Floats taps[kTaps];
#pragma GCC unroll 8
      for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load(weights + tap * kPanelFilters);
      weights += kTaps * kPanelFilters;
#pragma GCC unroll 32
      for (int i = 0; i < (kRunPixels - 1) * kStride + kTaps; ++i) {
        Floats input = input_at(i * kPanelFilters);
#if defined(__x86_64__)
        asm("" : "+v"(input));  // Without this, GCC reloads it for each use.
#endif
#pragma GCC unroll 8
        for (int tap = i % kStride; tap < kTaps; tap += kStride) {
          const int pixel = (i - tap) / kStride;
          if (pixel >= 0 && pixel < kRunPixels) sums[pixel] += input * taps[tap];
        }
      }
    };
    const auto add_line = [&](const float* line) __attribute__((always_inline)) {
      line += x * kStride * kPanelFilters;
      if constexpr (kGroup == 0) {
        for (int64_t first = 0; first < row.group; first += kPanelFilters, line += row.panel_step) {
#pragma GCC unroll 1
          for (int64_t c = 0, end = std::min(row.group, kPanelFilters); c < end; ++c) {
            add([&](int64_t offset) { return splat(line[offset + c]); });
          }
        }
      } else {
        [&]<int... kInput>(std::integer_sequence<int, kInput...>) __attribute__((always_inline)) {
          (add([&](int64_t offset) {
             return broadcast_in_groups<kGroup, kInput>(load(line + offset));
           }),
           ...);
        }(std::make_integer_sequence<int, kGroup>());
      }
    };
    if constexpr (kTaps == 3) {
#pragma GCC unroll 3
      for (int y = 0; y < kTaps; ++y) add_line(row.lines[y]);
    } else {
#pragma GCC unroll 1
      for (int y = 0; y < kTaps; ++y) add_line(row.lines[y]);
    }
    const int64_t pitch = row.pitch;
    const int64_t pixels = row.pixels - x;
    const ClampActivation<float> activation = row.activation;
    float* output = row.output + x * pitch;
    if (pixels >= kRunPixels && row.channels >= kFloatLanes && !row.residual) [[likely]] {
#pragma GCC unroll 8
      for (int i = 0; i < kRunPixels; ++i) store(output + i * pitch, activation(sums[i]));
      continue;
    }
    float spilled[kRunPixels * kFloatLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kRunPixels; ++i) store(spilled + i * kFloatLanes, sums[i]);
    const int64_t count = std::min<int64_t>(pixels, kRunPixels);
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
      Floats sum = load(spilled + i * kFloatLanes);
      if (row.residual) sum += load_up_to(row.residual + (x + i) * pitch, row.channels);
      store_up_to(output + i * pitch, activation(sum), row.channels);
    }
  }
}

GroupedConv::GroupedConv(const Layout& weight, const ConvAxis& width_axis,
                         ClampActivation<float> activation, Scratch& scratch, int threads)
    : panels(weight, {2, 1, 3}, scratch, threads),
      taps(weight.shape[2]),
      channels(weight.shape[0]),
      block_panels(ceil_div(weight.shape[1], kPanelFilters)),
      blocks(panels.count / block_panels),
      line_pixels(
          std::max(width_axis.inputs - width_axis.start,
                   (round_up(width_axis.outputs, kRunPixels) - 1) * width_axis.stride + taps)),
      group_(weight.shape[1]),
      outputs_(width_axis.outputs),
      activation_(activation) {
  const auto choose = [&]<int kGroup, int kTaps = 3>() {
    if constexpr (kGroup < kFloatLanes) {
      if ((kGroup > 0 && kGroup != group_) || kTaps != taps) return;
      convolve_row_ =
          width_axis.stride == 1 ? convolve_row<kGroup, kTaps, 1> : convolve_row<kGroup, kTaps, 2>;
    }
  };
  [&]<int... kGroup>(std::integer_sequence<int, kGroup...>) {
    (choose.operator()<kGroup>(), ...);
  }(std::integer_sequence<int, 0, 1, 2, 4, 8>());
  choose.operator()<1, 5>();
  choose.operator()<1, 7>();
}

void GroupedConv::operator()(const ConvOperands& data, const int64_t* lines, int64_t rows,
                             int64_t block, int64_t pitch) const {
  const int64_t first = block * block_panels * kPanelFilters;
  const int64_t count = std::min(block_panels * kPanelFilters, channels - first);
  Row row{.group = group_,
          .panel_step = line_pixels * kPanelFilters,
          .pixels = outputs_,
          .pitch = pitch,
          .activation = activation_};
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t c = 0; c < count; c += kFloatLanes) {
      // A block is one group if groups are wider than a panel, and otherwise one panel.
      const int64_t source = c & -group_;
      const int64_t offset = y * outputs_ * pitch + first + c;
      for (int tap = 0; tap < taps; ++tap)
        row.lines[tap] = data.input + lines[taps * y + tap] + source;
      row.weights = data.panels + (first + c) / kPanelFilters * panels.size + c % kPanelFilters;
      row.channels = count - c;
      row.bias = data.bias ? load_up_to(data.bias + first + c, row.channels) : Floats{};
      row.residual = data.residual ? data.residual + offset : nullptr;
      row.output = data.output + offset;
      convolve_row_(row);
    }
  }
}

}  // namespace tenon::TENON_ISA
