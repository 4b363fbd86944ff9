#include "backends/native/vector/convolution_panels.h"

#include <bit>
#include <cmath>
#include <utility>

namespace tenon::TENON_ISA {
namespace {

using Floats = Vector<float>;

constexpr int kTilePixels = 6, kRunPixels = 7, kUnrolled = 4;
constexpr int64_t kLine = kAlignment / sizeof(float);
// The second-level cache holds some pixels' patches and a group of panels.
constexpr int64_t kGroupBytes = 128 << 10, kPatchBytes = (kIsa == Isa::avx512 ? 384 : 224) << 10;

// The work of some neighbouring panels on some pixels.
struct Product {
  const float *input, *weights, *bias, *residual, *ahead;
  float* output;
  const int64_t *sources, *targets, *patch;
  int64_t depth, panels, bias_step, output_step, ahead_step;
  // Of each panel.
  int64_t filters;
  bool is_cached;
  Activation<float> activation;
};

// For a tile whose last vector is cut short.
[[gnu::noinline]] void finish_parts(const Product& p, const float* sums, int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int64_t c = 0; c < p.filters; c += kWidth, sums += kWidth) {
      Floats sum = load(sums);
      if (p.residual) sum += load_up_to(p.residual + p.targets[i] + c, p.filters - c);
      store_up_to(p.output + p.targets[i] + c, p.activation(sum), p.filters - c);
    }
  }
}

// Keeps the compiler from holding on to what it read before a long loop, which would spill.
[[gnu::always_inline]] inline void forget_memory() { asm volatile("" ::: "memory"); }

// Takes `tiles` tiles through all the panels, and moves `p` on past them.
template <int kPixels, int kVectors, bool kContiguous>
[[gnu::noinline]] void multiply(Product& p, int64_t tiles) {
  for (; tiles > 0; --tiles, p.sources += kPixels, p.targets += kPixels) {
    const float *patches[kPixels], *weights = p.weights;
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) patches[i] = p.input + p.sources[i];
    for (int64_t panel = 0; panel < p.panels; ++panel) {
      Floats sums[kPixels][kVectors];
      const auto each = [&](auto* origin, auto body) __attribute__((always_inline)) {
        origin += panel * p.output_step;
        const int64_t* targets = p.targets;
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) {
          auto* pixel = origin + targets[i];
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) body(sums[i][j], pixel + j * kWidth, j);
        }
      };
      const auto fetch = [](Floats&, const float* at, int j) {
        if (j * kWidth % kLine == 0) __builtin_prefetch(at);
      };
      if (!p.is_cached) each(p.output, fetch);
      if (p.residual) each(p.residual, fetch);
      const float* bias = p.bias + panel * p.bias_step;
      each(p.output, [&](Floats& sum, float*, int j) { sum = load(bias + j * kWidth); });

      const auto step = [&](int64_t k) __attribute__((always_inline)) {
        const int64_t offset = kContiguous ? k : p.patch[k];
#pragma GCC unroll 8
        for (int i = 0; i < kPixels; ++i) {
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j) {
            sums[i][j] += patches[i][offset] * load(weights + j * kWidth);
          }
        }
        weights += kPanel;
      };
      const float* ahead = p.ahead;
      int64_t k = 0;
      for (; k + kUnrolled <= p.depth; k += kUnrolled, ahead += p.ahead_step) {
        __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 4
        for (int i = 0; i < kUnrolled; ++i) step(k + i);
      }
#pragma GCC unroll 1
      for (; k < p.depth; ++k) step(k);
      p.ahead = ahead;
      forget_memory();

      if (p.filters < kVectors * kWidth) [[unlikely]] {
        float kept[kPixels * kVectors * kWidth], *to = kept;
        each(p.output,
             [&](Floats sum, float*, int) { store(std::exchange(to, to + kWidth), sum); });
        finish_parts(p, kept, kPixels);
        continue;
      }
      if (p.residual) each(p.residual, [](Floats& sum, const float* at, int) { sum += load(at); });
      if (!p.activation.is_identity()) {
        const Floats low = splat(p.activation.low), high = splat(p.activation.high);
        each(p.output, [&](Floats& sum, float*, int) { sum = sum < low ? low : sum; });
        if (p.activation.high < INFINITY) {
          each(p.output, [&](Floats& sum, float*, int) { sum = sum > high ? high : sum; });
        }
      }
      each(p.output, [](Floats sum, float* at, int) { store(at, sum); });
    }
  }
}

// Tiles have six pixels or five, since fewer would not keep the multipliers busy.
template <int kVectors, bool kContiguous>
void multiply_all(Product p, int64_t count) {
  if constexpr (kVectors > 1) {
    if (p.filters <= (kVectors - 1) * kWidth) {
      return multiply_all<kVectors - 1, kContiguous>(p, count);
    }
  }
  constexpr int kFewer = kTilePixels - 1;
  const int64_t tiles = ceil_div(count, kTilePixels), spare = count - tiles * kFewer;
  const int64_t full = std::max<int64_t>(spare, 0);
  multiply<kTilePixels, kVectors, kContiguous>(p, full);
  multiply<kFewer, kVectors, kContiguous>(p, tiles - full - (spare < 0));
  if (spare >= 0) return;
  // The last tile has some pixels twice.
  int64_t sources[kFewer], targets[kFewer];
  for (int i = 0; i < kFewer; ++i) {
    sources[i] = p.sources[i % (kFewer + spare)];
    targets[i] = p.targets[i % (kFewer + spare)];
  }
  p.sources = sources;
  p.targets = targets;
  multiply<kFewer, kVectors, kContiguous>(p, 1);
}

// Each lane takes input `kInput` of its own group.
template <int kGroup, int kInput>
[[gnu::always_inline]] inline Floats spread(Floats x) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(x, x, (kLane / kGroup * kGroup + kInput)...);
  }(std::make_integer_sequence<int, kWidth>());
}

}  // namespace

Panels::Panels(const Layout& weight, const Dims& order, Scratch& scratch, int threads)
    : count(ceil_div(weight.shape[0], kPanel)),
      size(weight.numel() / weight.shape[0] * kPanel),
      whole_(weight.shape[0] / kPanel),
      filter_stride_(weight.strides[0]),
      form_(weight, "panels", order, count * size * sizeof(float)),
      spare_(scratch.reserve(form_.bytes)) {
  Layout from{DType::f32, {whole_}, {kPanel * filter_stride_}};
  for (const int64_t axis : order) {
    from.shape.push_back(weight.shape[axis]);
    from.strides.push_back(weight.strides[axis]);
  }
  from.shape.push_back(kPanel);
  from.strides.push_back(filter_stride_);
  Layout to = Layout::row_major(DType::f32, from.shape);
  if (whole_ > 0) copy_whole_ = copy_kernel(from, to, threads);
  from.shape.front() = 1;
  from.shape.back() = weight.shape[0] % kPanel;
  to.shape = from.shape;
  if (whole_ < count) copy_rest_ = copy_kernel(from, to, threads);
}

PackedWeight Panels::operator()(const Arguments& a, size_t place) const {
  const auto pack = [&](std::byte* bytes, WeightTraits& traits) {
    const float* weight = a.input<float>(place);
    auto* to = reinterpret_cast<float*>(bytes);
    if (copy_whole_) run_on(copy_whole_, weight, to);
    if (copy_rest_) {
      std::fill_n(to + whole_ * size, size, 0.0f);
      run_on(copy_rest_, weight + whole_ * kPanel * filter_stride_, to + whole_ * size);
    }
    // Taking one off sends a zero to the top, out of the minimum's way.
    uint32_t least = UINT32_MAX;
    for (const float value : std::span(to, count * size)) {
      least = std::min(least, (std::bit_cast<uint32_t>(value) & INT32_MAX) - 1);
    }
    traits.denormal = least < std::bit_cast<uint32_t>(std::numeric_limits<float>::min()) - 1;
  };
  return packed_weight(a.inputs[place], form_, spare_(a), pack);
}

DenseLayer::DenseLayer(const Layout& weight, const Strides& input, const Dims& dilation,
                       Activation<float> activation, Scratch& scratch, int threads)
    : panels(weight, {2, 3, 1}, scratch, threads),
      filters_(weight.shape[0]),
      activation_(activation) {
  is_contiguous_ = weight.shape[2] * weight.shape[3] == 1 && input.channel == 1;
  for (int64_t y = 0; y < weight.shape[2] && !is_contiguous_; ++y) {
    for (int64_t x = 0; x < weight.shape[3]; ++x) {
      const int64_t tap = y * dilation[0] * input.space[1] + x * dilation[1] * input.space[2];
      for (int64_t c = 0; c < weight.shape[1]; ++c) patch_.push_back(tap + c * input.channel);
    }
  }
}

int64_t DenseLayer::most_pixels() const {
  const int64_t bytes = panels.size / kPanel * sizeof(float);
  return std::clamp<int64_t>(kPatchBytes / bytes, 56, 240);
}

void DenseLayer::operator()(const LayerData& data, const Places& places, Span span,
                            int64_t next) const {
  static constexpr float kNoBias[kPanel]{};
  const auto run = is_contiguous_ ? multiply_all<kPanelVectors, true>  //
                                  : multiply_all<kPanelVectors, false>;
  // Each tile fetches its share of the next weights.
  const int64_t tiles = ceil_div(places.count, kTilePixels);
  const int64_t ahead_step = std::min(kLine, ceil_div(kUnrolled * kPanel, tiles));
  const int64_t most = std::max<int64_t>(kGroupBytes / sizeof(float) / panels.size, 1);
  for (int64_t panel = span.begin, count; panel < span.end; panel += count) {
    const int64_t first = panel * kPanel, filters = std::min(kPanel, filters_ - first);
    count = filters < kPanel ? 1 : std::min({most, span.end - panel, filters_ / kPanel - panel});
    float rest[kPanel];
    const float* bias = data.bias ? data.bias + first : kNoBias;
    if (filters < kPanel) {
      std::fill(std::copy_n(bias, filters, rest), std::end(rest), 0.0f);
      bias = rest;
    }
    const int64_t place = (panel - span.begin) * places.panel_step;
    run({.input = data.input,
         .weights = data.panels + panel * panels.size,
         .bias = bias,
         .residual = data.residual ? data.residual + place : nullptr,
         .ahead = data.panels + (panel + count < span.end ? panel + count : next) * panels.size,
         .output = data.output + place,
         .sources = places.sources,
         .targets = places.targets,
         .patch = patch_.data(),
         .depth = panels.size / kPanel,
         .panels = count,
         .bias_step = data.bias ? kPanel : 0,
         .output_step = places.panel_step,
         .ahead_step = ahead_step,
         .filters = filters,
         .is_cached = places.is_cached,
         .activation = activation_},
        places.count);
  }
}

void PixelGrid::fill(int64_t first, int64_t count, int64_t* offsets) const {
  for (int64_t row = first / width, x = first % width; count > 0; ++row, x = 0) {
    const int64_t start = row / height * image_step + row % height * row_step;
    for (; x < width && count > 0; ++x, --count) *offsets++ = start + x * pixel_step;
  }
}

// One row of one vector of channels. `lines` start at the first input that these channels read.
struct GroupedLayer::Row {
  const float *lines[3], *weights, *residual;
  float* output;
  int64_t group, panel_step, pixels, pitch, channels;
  Floats bias;
  Activation<float> activation;
};

// Neighbouring outputs share the inputs that they load. A `kGroup` of 0 is any that fills a vector.
template <int kGroup, int kStride>
void GroupedLayer::filter(const Row& row) {
  for (int64_t x = 0; x < row.pixels; x += kRunPixels) {
    Floats sums[kRunPixels];
#pragma GCC unroll 8
    for (Floats& sum : sums) sum = row.bias;
    const float* weights = row.weights;
    const auto add = [&](auto input_at) __attribute__((always_inline)) {
      const Floats taps[]{load(weights), load(weights + kPanel), load(weights + 2 * kPanel)};
      weights += 3 * kPanel;
#pragma GCC unroll 16
      for (int i = 0; i < (kRunPixels - 1) * kStride + 3; ++i) {
        Floats input = input_at(i * kPanel);
#if defined(__x86_64__)
        asm("" : "+v"(input));  // GCC would load it again for each use.
#endif
#pragma GCC unroll 4
        for (int tap = i % kStride; tap < 3; tap += kStride) {
          const int pixel = (i - tap) / kStride;
          if (pixel >= 0 && pixel < kRunPixels) sums[pixel] += input * taps[tap];
        }
      }
    };
#pragma GCC unroll 3
    for (const float* line : row.lines) {
      line += x * kStride * kPanel;
      if constexpr (kGroup == 0) {
        for (int64_t first = 0; first < row.group; first += kPanel, line += row.panel_step) {
#pragma GCC unroll 1
          for (int64_t c = 0, end = std::min(row.group, kPanel); c < end; ++c) {
            add([&](int64_t at) { return splat(line[at + c]); });
          }
        }
      } else {
        [&]<int... kInput>(std::integer_sequence<int, kInput...>) __attribute__((always_inline)) {
          (add([&](int64_t at) { return spread<kGroup, kInput>(load(line + at)); }), ...);
        }(std::make_integer_sequence<int, kGroup>());
      }
    }
    const int64_t pitch = row.pitch, pixels = row.pixels - x;
    const Activation<float> activation = row.activation;
    float* output = row.output + x * pitch;
    if (pixels >= kRunPixels && row.channels >= kWidth && !row.residual) [[likely]] {
#pragma GCC unroll 8
      for (int i = 0; i < kRunPixels; ++i) store(output + i * pitch, activation(sums[i]));
      continue;
    }
    float kept[kRunPixels * kWidth];
#pragma GCC unroll 8
    for (int i = 0; i < kRunPixels; ++i) store(kept + i * kWidth, sums[i]);
    const int64_t count = std::min<int64_t>(pixels, kRunPixels);
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) {
      Floats sum = load(kept + i * kWidth);
      if (row.residual) sum += load_up_to(row.residual + (x + i) * pitch, row.channels);
      store_up_to(output + i * pitch, activation(sum), row.channels);
    }
  }
}

GroupedLayer::GroupedLayer(const Layout& weight, const Slide& along_row,
                           Activation<float> activation, Scratch& scratch, int threads)
    : panels(weight, {2, 1, 3}, scratch, threads),
      channels(weight.shape[0]),
      block_panels(ceil_div(weight.shape[1], kPanel)),
      blocks(panels.count / block_panels),
      line_pixels(std::max(along_row.inputs - along_row.start,
                           (round_up(along_row.outputs, kRunPixels) - 1) * along_row.stride + 3)),
      group_(weight.shape[1]),
      outputs_(along_row.outputs),
      activation_(activation) {
  const auto choose = [&]<int kGroup>() {
    if constexpr (kGroup < kWidth) {
      if (kGroup > 0 && kGroup != group_) return;
      filter_ = along_row.stride == 1 ? filter<kGroup, 1> : filter<kGroup, 2>;
    }
  };
  [&]<int... kGroup>(std::integer_sequence<int, kGroup...>) {
    (choose.operator()<kGroup>(), ...);
  }(std::integer_sequence<int, 0, 1, 2, 4, 8>());
}

void GroupedLayer::operator()(const LayerData& data, const int64_t* lines, int64_t rows,
                              int64_t block, int64_t pitch) const {
  const int64_t first = block * block_panels * kPanel;
  const int64_t count = std::min(block_panels * kPanel, channels - first);
  Row row{.group = group_,
          .panel_step = line_pixels * kPanel,
          .pixels = outputs_,
          .pitch = pitch,
          .activation = activation_};
  for (int64_t y = 0; y < rows; ++y) {
    for (int64_t c = 0; c < count; c += kWidth) {
      // A block is one group, or else one panel.
      const int64_t source = c & -group_, at = y * outputs_ * pitch + first + c;
      for (int tap = 0; tap < 3; ++tap) row.lines[tap] = data.input + lines[3 * y + tap] + source;
      row.weights = data.panels + (first + c) / kPanel * panels.size + c % kPanel;
      row.channels = count - c;
      row.bias = data.bias ? load_up_to(data.bias + first + c, row.channels) : Floats{};
      row.residual = data.residual ? data.residual + at : nullptr;
      row.output = data.output + at;
      filter_(row);
    }
  }
}

}  // namespace tenon::TENON_ISA
