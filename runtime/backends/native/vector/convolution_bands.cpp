// Runs the layers of convolution_panels.h over bands of rows that stay in the cache.
#include <optional>

#include "backends/native/padded_input.h"
#include "backends/native/vector/convolution.h"
#include "backends/native/vector/convolution_panels.h"
#include "kernel/bottleneck.h"
#include "kernel/float_mode.h"
#include "kernel/registry.h"
#include "kernel/schema.h"

namespace tenon::TENON_ISA {
namespace {

// The longest sum that is carried in float.
constexpr int64_t kLongestSum = 1 << 14;
// Fewer multiplications are not worth a thread.
constexpr int64_t kThreadCost = 1 << 16;
// With fewer pixels each, threads divide the channels instead, and so the weights.
constexpr int64_t kFewestPixels = 300;
constexpr int64_t kBandBytes = (kIsa == Isa::avx512 ? 512 : 256) << 10;

const float* floats(const PackedWeight& weight) {
  return reinterpret_cast<const float*>(weight.data);
}

// A dense layer on an op's first input.
struct FirstLayer {
  FirstLayer(const Signature& s, Scratch& scratch)
      : FirstLayer(s, ConvolutionGeometry(s), scratch) {}
  FirstLayer(const Signature& s, const ConvolutionGeometry& g, Scratch& scratch)
      : padded(g, scratch, s.threads),
        layer(g.weight, padded.strides(), s.dims("dilation"), Activation<float>(s), scratch,
              s.threads) {
    const auto& [depth, height, width] = g.sweeps[0];
    const Strides& x = padded.strides();
    patches = {height.outputs, width.outputs, x.outer, height.stride * x.space[1],
               width.stride * x.space[2]};
    corner = height.start * x.space[1] + width.start * x.space[2];
  }

  const float* input(const Arguments& a) const {
    return static_cast<const float*>(padded(a)) + corner;
  }

  PaddedInput padded;
  DenseLayer layer;
  PixelGrid patches;
  int64_t corner;
};

// Shares out all the panels of a dense layer over `pixels`, whose results lie `pitch` apart.
// `tables(worker)` is room for twice the layer's `most_pixels`.
template <class Tables>
void multiply(const DenseLayer& layer, const LayerData& data, const PixelGrid& patches,
              int64_t pixels, int64_t pitch, int threads, const Tables& tables) {
  const int64_t panels = layer.panels.count;
  int64_t blocks = ceil_div(pixels, layer.most_pixels());
  if (pixels >= kFewestPixels * threads || (panels % threads && panels < 8 * threads)) {
    blocks = std::min(round_up(blocks, threads), std::max(blocks, pixels / 20));
  }
  // Where threads would have few pixels each, they keep to their own panels.
  const bool by_panel = blocks % threads != 0 && panels % threads == 0;
  const int64_t share = by_panel ? panels / threads : panels;
  const int64_t grain = ceil_div(kThreadCost * blocks, pixels * layer.panels.size);
  parallel_for(threads, blocks * panels, grain, [&](int64_t task, int64_t end, int worker) {
    while (task < end) {
      const int64_t block = task / share % blocks, start = pixels * block / blocks;
      const int64_t first = task / share / blocks * share + task % share;
      const int64_t count = std::min(share - task % share, end - task);
      const Places places{tables(worker), tables(worker) + layer.most_pixels(),
                          pixels * (block + 1) / blocks - start};
      patches.fill(start, places.count, places.sources);
      for (int64_t i = 0; i < places.count; ++i) {
        places.targets[i] = (start + i) * pitch + first * kPanel;
      }
      layer(data, places, {first, first + count}, first);
      task += count;
    }
  });
}

// A grouped layer, alone or between two dense ones. Rows are numbered through all the images. The
// layer's input exists only as a ring of lines, and in a bottleneck its output only as one band.
class Bands {
 public:
  // `layers` are fused convolutions: the grouped one, or all three.
  Bands(std::span<const Signature> layers, Scratch& scratch)
      : Bands(layers, layers[layers.size() / 2], scratch) {}

  void operator()(const Arguments& a) const {
    const size_t middle = first_ ? 3 : 1;
    const auto optional = [&](size_t i) {
      return i < a.inputs.size() ? a.input<float>(i) : nullptr;
    };
    const PackedWeight weights[]{first_ ? first_->layer.panels(a, 1) : PackedWeight(),
                                 grouped_.panels(a, middle),
                                 last_ ? last_->panels(a, 5) : PackedWeight()};
    const Run run{
        a,
        {first_ ? first_->input(a) : a.input<float>(0), floats(weights[0]), optional(2)},
        {nullptr, floats(weights[1]), optional(middle + 1)},
        {nullptr, floats(weights[2]), optional(6), optional(last_ ? 7 : 3), a.output<float>()}};
    const auto compute = [&] {
      parallel(teams_, [&](int team) {
        const int64_t units = rows_ / unit_;
        run_rows(run, units * team / teams_ * unit_, units * (team + 1) / teams_ * unit_, team);
      });
    };
    const bool slow = std::ranges::any_of(weights, [](auto& w) { return w.traits.denormal; });
    slow ? without_denormals(threads_, compute) : compute();
  }

 private:
  struct Run {
    const Arguments& arguments;
    LayerData first, middle, last;
  };

  Bands(std::span<const Signature> layers, const Signature& s, Scratch& scratch)
      : down_(ConvolutionGeometry(s).sweeps[0][1]),
        across_(ConvolutionGeometry(s).sweeps[0][2]),
        grouped_(s.inputs[1], across_, Activation<float>(s), scratch, s.threads),
        rows_(s.inputs[0].shape[0] * down_.outputs),
        filters_(layers.back().outputs[0].shape[1]),
        line_(grouped_.block_panels * grouped_.line_pixels * kPanel),
        // The pixels of a tile would evict each other if they lay a power of two apart.
        pitch_(round_up(grouped_.channels, 16) + (grouped_.channels % 256 ? 0 : 16)),
        threads_(s.threads) {
    int64_t work = s.inputs[1].numel(), weights = 0;
    if (layers.size() > 1) {
      first_.emplace(layers[0], scratch);
      const Layout band = Layout::channels_last(DType::f32, {1, pitch_, 1, 1});
      last_.emplace(layers[2].inputs[1], Strides(band), Dims{1, 1}, Activation<float>(layers[2]),
                    scratch, threads_);
      work += weights = layers[0].inputs[1].numel() + layers[2].inputs[1].numel();
    }
    if (rows_ * across_.outputs * work < kThreadCost * threads_) threads_ = 1;
    choose_bands(weights);
    const int64_t ring_size = (1 + ring_rows_ * (carries_ ? grouped_.blocks : 1)) * line_;
    rings_ = scratch.reserve<float>(ring_size, threads_);
    table_size_ = std::max(ring_rows_ * across_.inputs, last_ ? last_->most_pixels() : 0);
    tables_ = scratch.reserve<int64_t>(2 * table_size_ + 3 * band_, threads_);
    if (last_) bands_ = scratch.reserve<float>(band_ * across_.outputs * pitch_, teams_);
  }

  // A band is as large as the cache allows, and larger if each band must fetch large weights.
  void choose_bands(int64_t weights) {
    const int64_t width = across_.outputs, height = down_.outputs, images = rows_ / height;
    const bool by_rows = rows_ * width >= kFewestPixels * threads_ || grouped_.blocks < threads_;
    teams_ = by_rows ? threads_ : 1;
    const int64_t row_bytes = (width + down_.stride * across_.inputs) * pitch_ * sizeof(float);
    const int64_t fewest = weights * int64_t{sizeof(float)} > kBandBytes / 2 ? 196 : 56;
    band_ = std::max(kBandBytes / row_bytes, ceil_div(fewest, width));
    const bool even = images % teams_ == 0 || images >= 8 * teams_;
    carries_ = band_ < height || !even;
    unit_ = carries_ ? 1 : height;
    const int64_t most = ceil_div(rows_ / unit_, teams_);
    band_ = ceil_div(most, ceil_div(most, band_ / unit_)) * unit_;
    for (int64_t row = 0; row < height; row += unit_) {
      ring_rows_ = std::max(ring_rows_, input_row(row + band_ - 1, 3) - input_row(row, 0));
    }
  }

  // The input row that a tap of `row` meets, or the nearest bound of its image.
  int64_t input_row(int64_t row, int64_t tap) const {
    return row / down_.outputs * down_.inputs +
           std::clamp<int64_t>(down_.input(row % down_.outputs, tap), 0, down_.inputs);
  }

  // A worker's ring starts with a line of zeros. Only the rest of each line is written later.
  void clear_padding(float* ring) const {
    std::fill_n(ring, line_, 0.0f);
    const int64_t step = grouped_.line_pixels * kPanel, before = -across_.start * kPanel;
    float* const end = ring + rings_.stride / sizeof(float);
    for (float* line = ring + line_; line + step <= end; line += step) {
      for (int64_t i = 0; i < before; i += kWidth) store(line + i, Vector<float>{});
      for (int64_t i = before + across_.inputs * kPanel; i < step; i += kWidth) {
        store(line + i, Vector<float>{});
      }
    }
  }

  void run_rows(const Run& run, int64_t begin, int64_t end, int team) const {
    const Arguments& a = run.arguments;
    const int helpers = threads_ / teams_;
    for (int64_t row = begin; row < end; row += band_) {
      const int64_t rows = std::min(band_, end - row);
      LayerData middle = run.middle, last = run.last;
      last.output += row * across_.outputs * filters_;
      if (last.residual) last.residual += row * across_.outputs * filters_;
      middle.output = last_ ? bands_(a, team) : last.output;
      middle.residual = last_ ? nullptr : last.residual;
      parallel_for(helpers, grouped_.blocks, 1, [&](int64_t block, int64_t stop, int helper) {
        if (row == begin) clear_padding(rings_(a, team + helper));
        filter_band({a, run.first, middle}, row, rows, row > begin, block, stop, team + helper);
      });
      if (!last_) continue;
      last.input = middle.output;
      const int64_t pixels = rows * across_.outputs;
      multiply(*last_, last, {1, pixels, 0, 0, pitch_}, pixels, filters_, helpers,
               [&](int helper) { return tables_(a, team + helper); });
    }
  }

  // If the band `follows` another, the ring still has the lines that they share.
  void filter_band(const Run& run, int64_t row, int64_t rows, bool follows, int64_t begin,
                   int64_t end, int worker) const {
    const int64_t top = std::max(input_row(row, 0), follows ? input_row(row - 1, 3) : 0);
    const int64_t bottom = input_row(row + rows - 1, 3), width = across_.inputs;
    int64_t *table = tables_(run.arguments, worker), *lines = table + 2 * table_size_;
    const Places places{table, table + table_size_, (bottom - top) * width,
                        grouped_.line_pixels * kPanel, true};
    for (int64_t y = top, *target = places.targets; y < bottom; ++y) {
      const int64_t start = y % ring_rows_ * line_ - across_.start * kPanel;
      for (int64_t x = 0; x < width; ++x) *target++ = start + x * kPanel;
    }
    if (first_) first_->patches.fill(top * width, places.count, places.sources);
    for (int64_t i = 0; i < 3 * rows; ++i) {
      const bool inside = down_.contains(down_.input((row + i / 3) % down_.outputs, i % 3));
      lines[i] = inside ? input_row(row + i / 3, i % 3) % ring_rows_ * line_ : -line_;
    }

    LayerData first = run.first, middle = run.middle;
    middle.input = first.output = rings_(run.arguments, worker) + line_;
    const int64_t count = grouped_.block_panels;
    for (int64_t block = begin; block < end; ++block) {
      const Span span{block * count, (block + 1) * count};
      if (!first_) {
        copy_panels(first.input + top * width * grouped_.channels, places, span, first.output);
      } else if (places.count > 0) {
        first_->layer(first, places, span, block + 1 < end ? span.end : begin * count);
      }
      grouped_(middle, lines, rows, block, last_ ? pitch_ : filters_);
      if (!carries_) continue;
      middle.input = first.output += ring_rows_ * line_;
      // The line of zeros stays where it is.
      for (int64_t i = 0; i < 3 * rows; ++i) lines[i] -= lines[i] < 0 ? ring_rows_ * line_ : 0;
    }
  }

  void copy_panels(const float* pixels, const Places& places, Span span, float* to) const {
    const int64_t channels = grouped_.channels;
    for (int64_t panel = span.begin; panel < span.end; ++panel, to += places.panel_step) {
      const int64_t count = std::min(kPanel, channels - panel * kPanel);
      const float* pixel = pixels + panel * kPanel;
      for (int64_t i = 0; i < places.count; ++i, pixel += channels) {
        for (int64_t c = 0; c < count; c += kWidth) {
          store(to + places.targets[i] + c, load_up_to(pixel + c, count - c));
        }
      }
    }
  }

  Slide down_, across_;
  std::optional<FirstLayer> first_;
  GroupedLayer grouped_;
  std::optional<DenseLayer> last_;
  int64_t rows_, filters_, line_, pitch_;
  // Each thread is a team with rows of its own, or all are one team.
  int threads_, teams_;
  // Bands of whole images share no lines, so that one ring serves every block in turn.
  bool carries_;
  int64_t unit_, band_, ring_rows_ = 1, table_size_;
  Scratch::Slot<float> rings_, bands_;
  Scratch::Slot<int64_t> tables_;
};

bool is_shallow(const Layout& weight) { return weight.numel() / weight.shape[0] <= kLongestSum; }

// Patches of a few channels are read in any order, and others only channels-last.
Layout readable(const Layout& x) {
  return x.shape[1] <= 4 ? x : Layout::channels_last(x.dtype, x.shape);
}

// Any bottleneck, as three kernels with whole tensors between them.
Kernel in_turn(const std::array<Signature, 3>& layers) {
  Kernel kernel;
  std::array<Kernel, 3> parts;
  int64_t bytes = 0;
  for (int i = 0; i < 3; ++i) {
    parts[i] = Registry::of(Backend::native).prepare(layers[i]);
    bytes = std::max(bytes, parts[i].scratch.bytes());
  }
  const auto scratch = kernel.scratch.reserve(bytes);
  const std::array between{kernel.scratch.reserve(layers[0].outputs[0].bytes()),
                           kernel.scratch.reserve(layers[1].outputs[0].bytes())};
  kernel.run = [=](const Arguments& a) {
    const Operand values[]{a.inputs[0], {between[0](a)}, {between[1](a)}, a.outputs[0]};
    for (size_t i = 0; i < 3; ++i) {
      const Operand inputs[]{values[i], a.inputs[2 * i + 1], a.inputs[2 * i + 2], a.inputs.back()};
      parts[i].run({{inputs, i < 2 ? 3 : a.inputs.size() - 4}, {values + i + 1, 1}, scratch(a)});
    }
  };
  return kernel;
}

Kernel prepare_bottleneck(const Signature& s) {
  Signature wanted = with_layouts(s, [](const Layout& x) {
    return x.dtype == widened(x.dtype) ? x : Layout::dense(DType::f32, x.shape, x.order());
  });
  wanted.inputs[0] = readable(wanted.inputs[0]);
  wanted.outputs[0] = Layout::channels_last(wanted.outputs[0].dtype, s.outputs[0].shape);
  for (const size_t i : {2, 4, 6}) wanted.inputs[i].strides = {1};
  if (s.inputs.size() > 7) wanted.inputs[7] = wanted.outputs[0];
  return staged(s, wanted, [](const Signature& ready) {
    const auto layers = bottleneck_layers(ready);
    if (!has_narrow_groups(layers[1]) || !is_shallow(ready.inputs[1]) ||
        !is_shallow(ready.inputs[5])) {
      return in_turn(layers);
    }
    Kernel kernel{.note = "bands"};
    kernel.run = Bands(layers, kernel.scratch);
    return kernel;
  });
}

void check_bottleneck(const Signature& s) {
  for (const size_t i : {0, 1, 3, 5}) {
    check(s.inputs[i].rank() == 4, "an input and weights with two spatial axes");
  }
  check_images(s.inputs[0], s.outputs[0]);
  checked_window(s, "stride", 4, 1);
  checked_window(s, "padding", 4, 0);
  check(std::get<std::vector<double>>(s.attribute("parameters")).size() == 3, "three parameters");
  check(s.inputs[3].shape[1] > 0, "groups that are not empty");
  check(s.inputs[5].shape[2] == 1 && s.inputs[5].shape[3] == 1, "a third layer of 1 x 1");
  auto layers = bottleneck_layers(s);
  double elements = 1;
  for (const int64_t size : layers[0].outputs[0].shape) elements *= static_cast<double>(size);
  check(elements <= kMaxPaddedElements, "a first layer with at most 2^48 output elements");
  for (Signature& layer : layers) {
    layer.attributes.emplace("training", int64_t{0});
    find_schema(layer.op)->validate(layer);
    check_convolution(layer);
  }
}

void add_kernels(Registry& registry) {
  registry.add("bottleneck", prepare_bottleneck, check_bottleneck);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace

bool suits_panels(const Signature& s) {
  const Layout& weight = s.inputs[1];
  return is_planar_float(s) && s.integer("groups") == 1 && weight.shape[0] >= kWidth &&
         is_shallow(weight);
}

Kernel convolve_by_panels(const Signature& signature) {
  Signature wanted = signature;
  wanted.inputs[0] = readable(wanted.inputs[0]);
  return staged(signature, wanted, [](const Signature& s) {
    Kernel kernel{.note = "panels"};
    const FirstLayer first(s, kernel.scratch);
    const auto tables = kernel.scratch.reserve<int64_t>(2 * first.layer.most_pixels(), s.threads);
    const int64_t filters = s.outputs[0].shape[1], pixels = s.outputs[0].numel() / filters;
    kernel.run = [=, threads = s.threads](const Arguments& a) {
      const auto f = Factors<float>::of(a);
      const PackedWeight weight = first.layer.panels(a, 1);
      const LayerData data{first.input(a), floats(weight), f.bias, f.residual, f.out};
      const auto compute = [&] {
        multiply(first.layer, data, first.patches, pixels, filters, threads,
                 [&](int worker) { return tables(a, worker); });
      };
      weight.traits.denormal ? without_denormals(threads, compute) : compute();
    };
    return kernel;
  });
}

Kernel convolve_by_bands(const Signature& signature) {
  Signature wanted = signature;
  wanted.inputs[0] = Layout::channels_last(DType::f32, wanted.inputs[0].shape);
  return staged(signature, wanted, [](const Signature& s) {
    Kernel kernel{.note = "bands"};
    kernel.run = Bands({&s, 1}, kernel.scratch);
    return kernel;
  });
}

}  // namespace tenon::TENON_ISA
