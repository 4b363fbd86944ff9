// Runs the float32 convolutions of convolution_panels.h: a dense (ungrouped) convolution alone
// ("panels"), a grouped 3x3 convolution alone, or a bottleneck of a dense, a grouped and a
// pointwise convolution (both "bands"). A panel is the packed weights of `kPanelFilters` filters.
//
// A bottleneck is computed depth-first, so its wide intermediate tensors never reach memory. The
// output rows of all images are divided into bands of about `kBandBytes`, which fit in the L2
// cache. For each band and each block of channels, the first convolution writes the input rows that
// the band needs into a ring buffer of lines, and the grouped convolution reads them from there.
// The pointwise convolution then turns the band into output. The ring keeps the rows that
// consecutive bands share, so none is computed twice by one thread.
//
// Threads divide the rows. If there are few pixels, all threads work on one band together and
// divide the channels.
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

// The maximum number of terms that are accumulated in float.
constexpr int64_t kMaxFloatReductionSize = 1 << 14;
// A block is not divided among threads below this many pixels.
constexpr int64_t kMinBlockPixels = 20;
// Each band reads all the weights, so a band has at least this many pixels. It has more if the
// weights do not fit in the cache beside it.
constexpr int64_t kMinBandPixels = 56;
constexpr int64_t kMinBandPixelsForLargeWeights = 196;
// The minimum number of multiplications that is worth a thread.
constexpr int64_t kMinCostPerThread = 1 << 16;
// If each thread would get fewer pixels than this, the threads divide the channels instead, so that
// each reads only a part of the weights.
constexpr int64_t kMinPixelsPerThread = 300;
constexpr int64_t kBandBytes = (kIsa == Isa::avx512 ? 512 : 256) << 10;

// The inputs of a bottleneck. Each weight is followed by its bias.
constexpr size_t kFirstWeight = 1;
constexpr size_t kGroupedWeight = 3;
constexpr size_t kLastWeight = 5;
constexpr size_t kResidual = 7;

const float* as_floats(const PackedWeight& weight) {
  return reinterpret_cast<const float*>(weight.data);
}

// The weights that one phase uses, as (filters, inputs, height, width).
Layout phase_weight(const ConvolutionGeometry& g, const ConvPhase& phase) {
  const auto& [depth, height, width] = phase;
  const ConvStrides weight(g.weight);
  return {
      DType::f32,
      {g.group_outputs, g.group_inputs, height.taps, width.taps},
      {g.transposed ? weight.channel : weight.outer, g.transposed ? weight.outer : weight.channel,
       height.weight_step * weight.spatial[1], width.weight_step * weight.spatial[2]}};
}

// One phase of a dense convolution whose padded input has the strides `x`.
struct PhaseConv {
  PhaseConv(const Signature& s, const ConvolutionGeometry& g, const ConvPhase& phase,
            const ConvStrides& x, Scratch& scratch)
      : layer(phase_weight(g, phase), x, {phase[1].dilation, phase[2].dilation},
              ClampActivation<float>(s), scratch, s.threads) {
    const auto& [depth, height, width] = phase;
    const ConvStrides y(g.output);
    patches = {height.outputs, width.outputs, x.outer, height.stride * x.spatial[1],
               width.stride * x.spatial[2]};
    results = {height.outputs, width.outputs, y.outer, height.output_step * y.spatial[1],
               width.output_step * g.group_outputs};
    pixels = g.images * height.outputs * width.outputs;
    input_offset = height.start * x.spatial[1] + width.start * x.spatial[2];
    weight_offset = first_weight(phase, ConvStrides(g.weight));
    output_offset = first_output(phase, y);
  }

  DenseConv layer;
  PixelGrid patches, results;
  int64_t pixels, input_offset, weight_offset, output_offset;
};

// A dense convolution of the op's first input, together with the padding of that input.
struct InputConv {
  InputConv(const Signature& s, Scratch& scratch) : InputConv(s, ConvolutionGeometry(s), scratch) {}
  InputConv(const Signature& s, const ConvolutionGeometry& g, Scratch& scratch)
      : padded(g, scratch, s.threads) {
    for (const ConvPhase& phase : g.phases)
      phases.emplace_back(s, g, phase, padded.strides(), scratch);
  }

  const float* input(const KernelArgs& a) const { return static_cast<const float*>(padded(a)); }

  PaddedInput padded;
  // Only a transposed convolution has more than one.
  std::vector<PhaseConv> phases;
};

// Applies all the panels of a dense convolution to `pixels` pixels, in parallel. `tables(worker)`
// must return scratch memory for twice the convolution's `max_pixels()` offsets. With an
// `activation`, the results must be dense.
template <class Tables>
void run_dense_conv(const DenseConv& layer, const ConvOperands& data, const PixelGrid& patches,
                    const PixelGrid& results, int64_t pixels, int threads, const Tables& tables,
                    const InPlaceActivation* activation = nullptr) {
  const int64_t panels = layer.panels.count;
  int64_t blocks = ceil_div(pixels, layer.max_pixels());
  if (pixels >= kMinPixelsPerThread * threads || (panels % threads && panels < 8 * threads)) {
    blocks = std::min(round_up(blocks, threads), std::max(blocks, pixels / kMinBlockPixels));
  }
  // A task is one panel for one block of pixels. Tasks are ordered by (range of panels, block,
  // panel). If the blocks do not divide among the threads, each thread gets its own range.
  const bool splits_by_panel = blocks % threads != 0 && panels % threads == 0;
  const int64_t group_size = splits_by_panel ? panels / threads : panels;
  const int64_t grain = ceil_div(kMinCostPerThread * blocks, pixels * layer.panels.size);
  parallel_for(threads, blocks * panels, grain, [&](int64_t task, int64_t end, int worker) {
    while (task < end) {
      const int64_t block = task / group_size % blocks;
      const int64_t start = pixels * block / blocks;
      const int64_t group = task / group_size / blocks;
      const int64_t first = group * group_size + task % group_size;
      const int64_t count = std::min(group_size - task % group_size, end - task);
      const PixelOffsets offsets{tables(worker), tables(worker) + layer.max_pixels(),
                                 pixels * (block + 1) / blocks - start};
      patches.fill(start, offsets.count, offsets.sources);
      results.fill(start, offsets.count, offsets.targets);
      for (int64_t i = 0; i < offsets.count; ++i) offsets.targets[i] += first * kPanelFilters;
      layer(data, offsets, {first, first + count}, first);
      if (activation && *activation) {
        const int64_t pitch = results.pixel_step;
        const int64_t filters = std::min(count * kPanelFilters, pitch - first * kPanelFilters);
        (*activation)(data.output + offsets.targets[0], offsets.count, filters, pitch);
      }
      task += count;
    }
  });
}

// A grouped convolution, alone or between two dense ones. Rows are numbered consecutively through
// all the images. The grouped convolution's input exists only as a ring of lines, and in a
// bottleneck its output exists only as one band.
class BandedConv {
 public:
  // `layers` are the signatures of fused convolutions: either the grouped one, or all three.
  BandedConv(std::span<const Signature> layers, Scratch& scratch)
      : BandedConv(layers, layers[layers.size() / 2], scratch) {}

  void operator()(const KernelArgs& a) const {
    // A grouped convolution on its own has the inputs x, weight, bias and residual.
    const size_t grouped_weight = first_ ? kGroupedWeight : 1;
    const auto optional_input = [&](size_t i) {
      return i < a.inputs.size() ? a.input<float>(i) : nullptr;
    };
    const PackedWeight weights[]{
        first_ ? first_phase().layer.panels(a, kFirstWeight) : PackedWeight(),
        grouped_.panels(a, grouped_weight), last_ ? last_->panels(a, kLastWeight) : PackedWeight()};
    const RunState run{a,
                       {first_ ? first_->input(a) + first_phase().input_offset : a.input<float>(0),
                        as_floats(weights[0]), optional_input(kFirstWeight + 1)},
                       {nullptr, as_floats(weights[1]), optional_input(grouped_weight + 1)},
                       {nullptr, as_floats(weights[2]), optional_input(kLastWeight + 1),
                        optional_input(last_ ? kResidual : 3), a.output<float>()}};
    const auto compute = [&] {
      parallel(teams_, [&](int team) {
        const int64_t units = rows_ / rows_per_unit_;
        run_rows(run, units * team / teams_ * rows_per_unit_,
                 units * (team + 1) / teams_ * rows_per_unit_, team);
      });
    };
    const bool has_denormals =
        std::ranges::any_of(weights, [](auto& w) { return w.traits.denormal; });
    if (has_denormals) {
      run_flushing_denormals(threads_, compute);
    } else {
      compute();
    }
  }

 private:
  struct RunState {
    const KernelArgs& arguments;
    ConvOperands first, middle, last;
  };

  BandedConv(std::span<const Signature> layers, const Signature& s, Scratch& scratch)
      : height_(ConvolutionGeometry(s).phases[0][1]),
        width_(ConvolutionGeometry(s).phases[0][2]),
        grouped_(s.inputs[1], width_, ClampActivation<float>(s), scratch, s.threads),
        rows_(s.inputs[0].shape[0] * height_.outputs),
        filters_(layers.back().outputs[0].shape[1]),
        line_size_(grouped_.block_panels * grouped_.line_pixels * kPanelFilters),
        // The pixels of a tile would evict each other from the cache at a power-of-two pitch.
        pitch_(round_up(grouped_.channels, 16) + (grouped_.channels % 256 ? 0 : 16)),
        threads_(s.threads) {
    int64_t work = s.inputs[1].numel();
    int64_t weight_count = 0;
    if (layers.size() > 1) {
      first_.emplace(layers[0], scratch);
      const Layout band = Layout::channels_last(DType::f32, {1, pitch_, 1, 1});
      last_.emplace(layers[2].inputs[1], ConvStrides(band), Dims{1, 1},
                    ClampActivation<float>(layers[2]), scratch, threads_);
      weight_count = layers[0].inputs[1].numel() + layers[2].inputs[1].numel();
      work += weight_count;
    }
    if (rows_ * width_.outputs * work < kMinCostPerThread * threads_) threads_ = 1;
    choose_bands(weight_count);
    const int64_t ring_size = (1 + ring_rows_ * (keeps_lines_ ? grouped_.blocks : 1)) * line_size_;
    rings_ = scratch.reserve<float>(ring_size, threads_);
    table_size_ = std::max(ring_rows_ * width_.inputs, last_ ? last_->max_pixels() : 0);
    tables_ = scratch.reserve<int64_t>(2 * table_size_ + 3 * band_rows_, threads_);
    if (last_) bands_ = scratch.reserve<float>(band_rows_ * width_.outputs * pitch_, teams_);
  }

  const PhaseConv& first_phase() const { return first_->phases[0]; }

  // A band is as large as the cache allows. It is made larger if the weights are large, because
  // every band reads all of them.
  void choose_bands(int64_t weight_count) {
    const int64_t width = width_.outputs;
    const int64_t height = height_.outputs;
    const int64_t images = rows_ / height;
    const bool splits_by_rows =
        rows_ * width >= kMinPixelsPerThread * threads_ || grouped_.blocks < threads_;
    teams_ = splits_by_rows ? threads_ : 1;
    const int64_t row_bytes = (width + height_.stride * width_.inputs) * pitch_ * sizeof(float);
    const bool has_large_weights = weight_count * int64_t{sizeof(float)} > kBandBytes / 2;
    const int64_t min_pixels = has_large_weights ? kMinBandPixelsForLargeWeights : kMinBandPixels;
    band_rows_ = std::max(kBandBytes / row_bytes, ceil_div(min_pixels, width));
    const bool images_balance_teams = images % teams_ == 0 || images >= 8 * teams_;
    keeps_lines_ = band_rows_ < height || !images_balance_teams;
    rows_per_unit_ = keeps_lines_ ? 1 : height;
    const int64_t max_units = ceil_div(rows_ / rows_per_unit_, teams_);
    band_rows_ =
        ceil_div(max_units, ceil_div(max_units, band_rows_ / rows_per_unit_)) * rows_per_unit_;
    for (int64_t row = 0; row < height; row += rows_per_unit_) {
      ring_rows_ = std::max(ring_rows_, input_rows_end(row + band_rows_ - 1) - input_row(row, 0));
    }
  }

  // The input row that one tap of the output `row` reads, clamped to the bounds of that row's
  // image.
  int64_t input_row(int64_t row, int64_t tap) const {
    return row / height_.outputs * height_.inputs +
           std::clamp<int64_t>(height_.input(row % height_.outputs, tap), 0, height_.inputs);
  }

  // The row after the last input row that the 3x3 kernel reads for the output row `row`.
  int64_t input_rows_end(int64_t row) const { return input_row(row, 3); }

  // Zeroes the first line of a ring, which serves as the padding rows above and below an image, and
  // the left and right padding of the other lines. Nothing overwrites these zeros later.
  void clear_padding(float* ring) const {
    std::fill_n(ring, line_size_, 0.0f);
    const int64_t step = grouped_.line_pixels * kPanelFilters;
    const int64_t before = -width_.start * kPanelFilters;
    float* const end = ring + rings_.stride / sizeof(float);
    for (float* line = ring + line_size_; line + step <= end; line += step) {
      for (int64_t i = 0; i < before; i += kFloatLanes) store(line + i, Vector<float>{});
      for (int64_t i = before + width_.inputs * kPanelFilters; i < step; i += kFloatLanes) {
        store(line + i, Vector<float>{});
      }
    }
  }

  // Computes the output rows [begin, end), one band at a time, on one team of threads.
  void run_rows(const RunState& run, int64_t begin, int64_t end, int team) const {
    const KernelArgs& a = run.arguments;
    const int team_size = threads_ / teams_;
    for (int64_t row = begin; row < end; row += band_rows_) {
      const int64_t rows = std::min(band_rows_, end - row);
      ConvOperands middle = run.middle;
      ConvOperands last = run.last;
      last.output += row * width_.outputs * filters_;
      if (last.residual) last.residual += row * width_.outputs * filters_;
      middle.output = last_ ? bands_(a, team) : last.output;
      middle.residual = last_ ? nullptr : last.residual;
      parallel_for(team_size, grouped_.blocks, 1, [&](int64_t block, int64_t stop, int member) {
        if (row == begin) clear_padding(rings_(a, team + member));
        convolve_band({a, run.first, middle}, row, rows, row > begin, block, stop, team + member);
      });
      if (!last_) continue;
      last.input = middle.output;
      const int64_t pixels = rows * width_.outputs;
      run_dense_conv(*last_, last, {1, pixels, 0, 0, pitch_}, {1, pixels, 0, 0, filters_}, pixels,
                     team_size, [&](int member) { return tables_(a, team + member); });
    }
  }

  // Computes the grouped convolution of one band for the channel blocks [begin, end). If the band
  // `follows` another, the ring still holds the lines that they share.
  void convolve_band(const RunState& run, int64_t row, int64_t rows, bool follows, int64_t begin,
                     int64_t end, int worker) const {
    const int64_t top = std::max(input_row(row, 0), follows ? input_rows_end(row - 1) : 0);
    const int64_t bottom = input_rows_end(row + rows - 1);
    const int64_t width = width_.inputs;
    int64_t* table = tables_(run.arguments, worker);
    int64_t* lines = table + 2 * table_size_;
    const PixelOffsets offsets{table, table + table_size_, (bottom - top) * width,
                               grouped_.line_pixels * kPanelFilters, true};
    for (int64_t y = top, *target = offsets.targets; y < bottom; ++y) {
      const int64_t start = y % ring_rows_ * line_size_ - width_.start * kPanelFilters;
      for (int64_t x = 0; x < width; ++x) *target++ = start + x * kPanelFilters;
    }
    if (first_) first_phase().patches.fill(top * width, offsets.count, offsets.sources);
    // The line that each of the three taps of each row reads. Padding reads the line of zeros.
    for (int64_t i = 0; i < 3 * rows; ++i) {
      const bool inside = height_.contains(height_.input((row + i / 3) % height_.outputs, i % 3));
      lines[i] = inside ? input_row(row + i / 3, i % 3) % ring_rows_ * line_size_ : -line_size_;
    }

    ConvOperands first = run.first;
    ConvOperands middle = run.middle;
    first.output = rings_(run.arguments, worker) + line_size_;
    middle.input = first.output;
    const int64_t count = grouped_.block_panels;
    for (int64_t block = begin; block < end; ++block) {
      const PanelRange range{block * count, (block + 1) * count};
      if (!first_) {
        copy_panels(first.input + top * width * grouped_.channels, offsets, range, first.output);
      } else if (offsets.count > 0) {
        first_phase().layer(first, offsets, range, block + 1 < end ? range.end : begin * count);
      }
      grouped_(middle, lines, rows, block, last_ ? pitch_ : filters_);
      if (!keeps_lines_) continue;
      first.output += ring_rows_ * line_size_;
      middle.input = first.output;
      // The next block has its own ring, but shares the line of zeros.
      for (int64_t i = 0; i < 3 * rows; ++i) lines[i] -= lines[i] < 0 ? ring_rows_ * line_size_ : 0;
    }
  }

  // Fills the ring from a channels-last input, if there is no first convolution to compute it.
  void copy_panels(const float* pixels, const PixelOffsets& offsets, PanelRange range,
                   float* to) const {
    const int64_t channels = grouped_.channels;
    for (int64_t panel = range.begin; panel < range.end; ++panel, to += offsets.panel_step) {
      const int64_t count = std::min(kPanelFilters, channels - panel * kPanelFilters);
      const float* pixel = pixels + panel * kPanelFilters;
      for (int64_t i = 0; i < offsets.count; ++i, pixel += channels) {
        for (int64_t c = 0; c < count; c += kFloatLanes) {
          store(to + offsets.targets[i] + c, load_up_to(pixel + c, count - c));
        }
      }
    }
  }

  ConvAxis height_, width_;
  std::optional<InputConv> first_;
  GroupedConv grouped_;
  std::optional<DenseConv> last_;
  // The numbers of output rows in all images, of output channels and of elements in a line, and the
  // distance between the pixels of a band.
  int64_t rows_, filters_, line_size_, pitch_;
  // Either each thread is a team with its own rows, or all threads form one team.
  int threads_, teams_;
  // Whether a ring must keep lines for the next band, so that each block of channels needs its own.
  // Bands of whole images share no lines, so one ring serves every block in turn.
  bool keeps_lines_;
  // Rows are divided among teams and bands in units of one row or of one image.
  int64_t rows_per_unit_, band_rows_;
  // The number of lines in one ring, and of entries in one table of pixel offsets.
  int64_t ring_rows_ = 1, table_size_;
  Scratch::Slot<float> rings_, bands_;
  Scratch::Slot<int64_t> tables_;
};

bool can_accumulate_in_float(const Layout& weight) {
  return weight.numel() / weight.shape[0] <= kMaxFloatReductionSize;
}

// The layout in which a dense convolution reads `x`: any layout if it has few channels, and
// otherwise channels-last.
Layout dense_input_layout(const Layout& x) {
  return x.shape[1] <= 4 ? x : Layout::channels_last(x.dtype, x.shape);
}

// The fallback for any bottleneck: three kernels in sequence, with full tensors between them.
Kernel sequential_kernel(const std::array<Signature, 3>& layers) {
  Kernel kernel;
  std::array<Kernel, 3> parts;
  int64_t bytes = 0;
  for (int i = 0; i < 3; ++i) {
    parts[i] = Registry::of(Backend::native).prepare(layers[i]);
    bytes = std::max(bytes, parts[i].scratch.bytes());
  }
  const auto scratch = kernel.scratch.reserve(bytes);
  const std::array intermediates{kernel.scratch.reserve(layers[0].outputs[0].bytes()),
                                 kernel.scratch.reserve(layers[1].outputs[0].bytes())};
  kernel.run = [=](const KernelArgs& a) {
    const Operand values[]{a.inputs[0], {intermediates[0](a)}, {intermediates[1](a)}, a.outputs[0]};
    for (size_t i = 0; i < 3; ++i) {
      const Operand inputs[]{values[i], a.inputs[2 * i + 1], a.inputs[2 * i + 2], a.inputs.back()};
      // Only the last convolution takes the residual, if there is one.
      const bool has_residual = i == 2 && a.inputs.size() > kLastWeight + 2;
      const size_t input_count = has_residual ? 4 : 3;
      parts[i].run({{inputs, input_count}, {values + i + 1, 1}, scratch(a)});
    }
  };
  return kernel;
}

Kernel prepare_bottleneck(const Signature& s) {
  Signature required = with_layouts(s, [](const Layout& x) {
    return x.dtype == compute_dtype(x.dtype) ? x : Layout::dense(DType::f32, x.shape, x.order());
  });
  required.inputs[0] = dense_input_layout(required.inputs[0]);
  required.outputs[0] = Layout::channels_last(required.outputs[0].dtype, s.outputs[0].shape);
  for (const size_t bias : {kFirstWeight + 1, kGroupedWeight + 1, kLastWeight + 1}) {
    required.inputs[bias].strides = {1};
  }
  if (s.inputs.size() > kResidual) required.inputs[kResidual] = required.outputs[0];
  return with_staging(s, required, [](const Signature& staged_signature) {
    const auto layers = bottleneck_layers(staged_signature);
    if (!has_narrow_groups(layers[1]) ||
        !can_accumulate_in_float(staged_signature.inputs[kFirstWeight]) ||
        !can_accumulate_in_float(staged_signature.inputs[kLastWeight])) {
      return sequential_kernel(layers);
    }
    Kernel kernel{.note = "bands"};
    kernel.run = BandedConv(layers, kernel.scratch);
    return kernel;
  });
}

void check_bottleneck(const Signature& s) {
  for (const size_t i : {size_t{0}, kFirstWeight, kGroupedWeight, kLastWeight}) {
    check(s.inputs[i].rank() == 4, "an input and weights with two spatial axes");
  }
  check_images(s.inputs[0], s.outputs[0]);
  checked_window(s, "stride", 4, 1);
  checked_window(s, "padding", 4, 0);
  check(std::get<std::vector<double>>(s.attribute("parameters")).size() == 3,
        "three relu6 thresholds in `parameters`");
  check(s.inputs[3].shape[1] > 0, "groups that are not empty");
  check(s.inputs[5].shape[2] == 1 && s.inputs[5].shape[3] == 1,
        "a 1x1 kernel in the third convolution");
  auto layers = bottleneck_layers(s);
  double elements = 1;
  for (const int64_t size : layers[0].outputs[0].shape) elements *= static_cast<double>(size);
  check(elements <= kMaxPaddedElements, "a first layer with at most 2^48 output elements");
  for (Signature& layer : layers) {
    layer.attributes.emplace("training", int64_t{0});
    layer.attributes.insert({{"scale", 1.0}, {"shift", 0.0}});
    find_schema(layer.op)->validate(layer);
    check(!InPlaceActivation(layer), "the activations none, relu or relu6");
    check_convolution(layer);
  }
}

void add_kernels(Registry& registry) {
  registry.add("bottleneck", prepare_bottleneck, check_bottleneck);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace

bool can_use_panels(const Signature& s) {
  const ConvolutionGeometry g(s);
  // Each phase of a transposed convolution is a pass of its own, and must have weights.
  constexpr size_t kMaxPhases = 64;
  const auto has_taps = [](const ConvPhase& phase) { return phase[1].taps * phase[2].taps > 0; };
  return g.input.dtype == DType::f32 && g.input.rank() <= 4 && !g.weight_gradient && !s.in_place &&
         g.groups == 1 && (g.group_outputs >= kFloatLanes || g.transposed) &&
         g.group_inputs * g.taps <= kMaxFloatReductionSize && g.phases.size() <= kMaxPhases &&
         std::ranges::all_of(g.phases, has_taps);
}

Kernel convolve_by_panels(const Signature& signature) {
  Signature required = signature;
  required.inputs[0] = dense_input_layout(required.inputs[0]);
  return with_staging(signature, required, [](const Signature& s) {
    Kernel kernel{.note = "panels"};
    const InputConv conv(s, kernel.scratch);
    int64_t max_pixels = 0;
    for (const PhaseConv& phase : conv.phases)
      max_pixels = std::max(max_pixels, phase.layer.max_pixels());
    const auto tables = kernel.scratch.reserve<int64_t>(2 * max_pixels, s.threads);
    const InPlaceActivation activation(s);
    kernel.run = [=, threads = s.threads](const KernelArgs& a) {
      const auto operands = GemmOperands<float>::from_arguments(a);
      const float* input = conv.input(a);
      for (const PhaseConv& phase : conv.phases) {
        const PackedWeight weight = phase.layer.panels(a, 1, phase.weight_offset);
        const ConvOperands data{input + phase.input_offset, as_floats(weight), operands.bias,
                                operands.residual, operands.out + phase.output_offset};
        const auto compute = [&] {
          run_dense_conv(
              phase.layer, data, phase.patches, phase.results, phase.pixels, threads,
              [&](int worker) { return tables(a, worker); }, &activation);
        };
        if (weight.traits.denormal) {
          run_flushing_denormals(threads, compute);
        } else {
          compute();
        }
      }
    };
    return kernel;
  });
}

Kernel convolve_by_bands(const Signature& signature) {
  Signature required = signature;
  required.inputs[0] = Layout::channels_last(DType::f32, required.inputs[0].shape);
  return with_staging(signature, required, [](const Signature& s) {
    Kernel kernel{.note = "bands"};
    kernel.run = BandedConv({&s, 1}, kernel.scratch);
    return kernel;
  });
}

}  // namespace tenon::TENON_ISA
