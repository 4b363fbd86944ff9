// Runs a grouped convolution of convolution_panels.h in float32, alone or in a "bottleneck": after
// a dense (ungrouped) convolution, before a pointwise one, or between the two.
//
// A bottleneck is computed depth-first, so its wide intermediate tensors never reach memory. The
// output rows of all images are divided into bands, which fill about half of the L2
// cache. For each band and each block of channels, the first convolution writes the input rows that
// the band needs into a ring buffer of lines, and the grouped convolution reads them from there.
// The pointwise convolution then turns the band into output. The ring keeps the rows that
// consecutive bands share, so none is computed twice by one thread.
//
// Threads divide the rows. If there are few rows or pixels, all threads work on one band together
// and divide the channels.
#include <optional>

#include "backends/native/vector/convolution.h"
#include "backends/native/vector/convolution_dense.h"
#include "base/caches.h"
#include "kernel/bottleneck.h"
#include "kernel/convolution_cost.h"
#include "kernel/registry.h"
#include "kernel/schema.h"

namespace tenon::TENON_ISA {
namespace {

// Each band reads all the weights, so a band has at least this many pixels. It has more if the
// weights do not fit in the cache beside it.
constexpr int64_t kMinBandPixels = 56;
constexpr int64_t kMinBandPixelsForLargeWeights = 196;
// Threads that divide the channels wait for each other twice a band, and read each other's results.
constexpr double kChannelSplitSlowdown = 1.05;

// The index of a layer's weight among the op's inputs. Its bias is the next input.
constexpr size_t weight_input(size_t layer) { return 2 * layer + 1; }

// A grouped convolution and the dense ones around it. Rows are numbered consecutively through all
// the images. The grouped convolution's input exists only as a ring of lines, and if a layer
// follows it, its output exists only as one band.
class BandedConv {
 public:
  // `layers` are the signatures of convolutions, of which number `grouped` is the grouped one.
  BandedConv(std::span<const Signature> layers, size_t grouped, Scratch& scratch)
      : BandedConv(layers, grouped, layers[grouped], scratch) {}

  void operator()(const KernelArgs& a) const {
    const size_t grouped = first_ ? 1 : 0;
    const size_t layers = activations_.size();
    const auto optional_input = [&](size_t i) {
      return i < a.inputs.size() ? a.input<float>(i) : nullptr;
    };
    const auto bias = [&](size_t layer) { return optional_input(weight_input(layer) + 1); };
    const PackedWeight weights[]{
        first_ ? first_phase().layer.panels(a, weight_input(0)) : PackedWeight(),
        grouped_.panels(a, weight_input(grouped)),
        last_ ? last_->panels(a, weight_input(layers - 1)) : PackedWeight()};
    const RunState run{a,
                       {first_ ? first_->input(a) + first_phase().input_offset : a.input<float>(0),
                        as_floats(weights[0]), bias(0)},
                       {nullptr, as_floats(weights[1]), bias(grouped)},
                       {nullptr, as_floats(weights[2]), bias(layers - 1),
                        optional_input(weight_input(layers)), a.output<float>()}};
    const auto compute = [&] {
      parallel(teams_, [&](int team) {
        const int64_t units = rows_ / rows_per_unit_;
        run_rows(run, units * team / teams_ * rows_per_unit_,
                 units * (team + 1) / teams_ * rows_per_unit_, team);
      });
    };
    run_on_weights(weights, compute);
  }

 private:
  struct RunState {
    const KernelArgs& arguments;
    ConvOperands first, middle, last;
  };

  BandedConv(std::span<const Signature> layers, size_t grouped, const Signature& s,
             Scratch& scratch)
      : height_(ConvolutionGeometry(s).phases[0][1]),
        width_(ConvolutionGeometry(s).phases[0][2]),
        grouped_(s.inputs[1], width_, ClampActivation<float>(s), scratch, s.threads),
        activations_(layers.begin(), layers.end()),
        rows_(s.inputs[0].shape[0] * height_.outputs),
        filters_(layers.back().outputs[0].shape[1]),
        line_size_(grouped_.block_panels * grouped_.line_pixels * kPanelFilters),
        // The pixels of a tile would evict each other from the cache at a power-of-two pitch.
        pitch_(round_up(grouped_.channels, 16) + (grouped_.channels % 256 ? 0 : 16)),
        threads_(s.threads) {
    if (grouped > 0) first_.emplace(layers[0], scratch);
    if (grouped + 1 < layers.size()) {
      const Layout band = Layout::channels_last(DType::f32, {1, pitch_, 1, 1});
      last_.emplace(layers.back().inputs[1], ConvStrides(band), Dims{1, 1},
                    ClampActivation<float>(layers.back()), scratch, threads_);
    }
    int64_t work = 0;
    for (const Signature& layer : layers) work += layer.inputs[1].numel();
    const int64_t weight_count = work - s.inputs[1].numel();
    if (rows_ * width_.outputs * work < kMinCostPerThread * threads_) threads_ = 1;
    // For each output pixel, the first layer computes as many pixels as the strides skip.
    const double first_weights = first_ ? layers[0].inputs[1].numel() : 0;
    const double first_work = first_weights * height_.stride * width_.stride;
    choose_bands(weight_count, first_work / (first_work + work - first_weights));
    const int64_t ring_size = (1 + ring_rows_ * (keeps_lines_ ? grouped_.blocks : 1)) * line_size_;
    rings_ = scratch.reserve<float>(ring_size, threads_);
    table_size_ = std::max(ring_rows_ * width_.inputs, last_ ? last_->max_pixels() : 0);
    tables_ = scratch.reserve<int64_t>(2 * table_size_ + grouped_.taps * band_rows_, threads_);
    if (last_) bands_ = scratch.reserve<float>(band_rows_ * width_.outputs * pitch_, teams_);
  }

  const PhaseConv& first_phase() const { return first_->phases[0]; }

  // Whether the threads finish sooner if they divide the rows than if they divide the channels.
  // Both threads compute the input rows at a boundary between them, in the first layer, which has
  // `first_share` of the work.
  bool splits_by_rows(double first_share) const {
    if (grouped_.blocks < threads_) return true;
    if (rows_ * width_.outputs < kMinPixelsPerThread * threads_) return false;
    const bool has_boundaries = rows_ / height_.outputs % threads_ != 0;
    const double shared_rows = has_boundaries *
                               static_cast<double>(grouped_.taps - height_.stride) /
                               height_.stride * std::min(threads_ - 1, 2) / 2;
    const double row_time = (ceil_div(rows_, threads_) + first_share * shared_rows) / rows_;
    const double channel_time =
        kChannelSplitSlowdown * ceil_div(grouped_.blocks, threads_) / grouped_.blocks;
    return row_time <= channel_time;
  }

  // A band is as large as the cache allows. It is made larger if the weights are large, because
  // every band reads all of them.
  void choose_bands(int64_t weight_count, double first_share) {
    const int64_t width = width_.outputs;
    const int64_t height = height_.outputs;
    const int64_t images = rows_ / height;
    teams_ = splits_by_rows(first_share) ? threads_ : 1;
    const int64_t row_bytes = (width + height_.stride * width_.inputs) * pitch_ * sizeof(float);
    const int64_t band_bytes = l2_cache_bytes() / 2;
    const bool has_large_weights = weight_count * int64_t{sizeof(float)} > band_bytes / 2;
    const int64_t min_pixels = has_large_weights ? kMinBandPixelsForLargeWeights : kMinBandPixels;
    band_rows_ = std::max(band_bytes / row_bytes, ceil_div(min_pixels, width));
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

  // The row after the last input row that the kernel reads for the output row `row`.
  int64_t input_rows_end(int64_t row) const { return input_row(row, grouped_.taps); }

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
      const PixelMap map{{1, pixels, 0, 0, pitch_}, {1, pixels, 0, 0, filters_}, 0, pixels};
      run_dense_conv(*last_, last, map, activations_.back(), team_size, tables_(a, team),
                     tables_.stride / sizeof(int64_t));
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
    if (first_) first_phase().map.patches.fill(top * width, offsets.count, offsets.sources);
    // The line that each tap of each row reads. Padding reads the line of zeros.
    const int64_t taps = grouped_.taps;
    for (int64_t y = row, *line = lines; y < row + rows; ++y) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const bool inside = height_.contains(height_.input(y % height_.outputs, tap));
        *line++ = inside ? input_row(y, tap) % ring_rows_ * line_size_ : -line_size_;
      }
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
        if (activations_[0]) activate_lines(offsets, range, first.output);
      }
      const int64_t pitch = last_ ? pitch_ : filters_;
      grouped_(middle, lines, rows, block, pitch);
      const int64_t channel = range.begin * kPanelFilters;
      activations_[first_ ? 1 : 0](middle.output + channel, rows * width_.outputs,
                                   std::min(count * kPanelFilters, grouped_.channels - channel),
                                   pitch);
      if (!keeps_lines_) continue;
      first.output += ring_rows_ * line_size_;
      middle.input = first.output;
      // The next block has its own ring, but shares the line of zeros.
      for (int64_t i = 0; i < taps * rows; ++i)
        lines[i] -= lines[i] < 0 ? ring_rows_ * line_size_ : 0;
    }
  }

  // Applies the first layer's activation to the lines that it has just written.
  void activate_lines(const PixelOffsets& offsets, PanelRange range, float* ring) const {
    for (int64_t panel = range.begin; panel < range.end; ++panel, ring += offsets.panel_step) {
      const int64_t count = std::min(kPanelFilters, grouped_.channels - panel * kPanelFilters);
      for (int64_t i = 0; i < offsets.count; i += width_.inputs) {
        activations_[0](ring + offsets.targets[i], width_.inputs, count, kPanelFilters);
      }
    }
  }

  // Fills the ring from a channels-last input, if there is no first convolution to compute it.
  void copy_panels(const float* pixels, const PixelOffsets& offsets, PanelRange range,
                   float* to) const {
    const int64_t channels = grouped_.channels;
    for (int64_t panel = range.begin; panel < range.end; ++panel, to += offsets.panel_step) {
      const int64_t count = std::min(kPanelFilters, channels - panel * kPanelFilters);
      const float* pixel = pixels + panel * kPanelFilters;
      const auto copy_pixels = [&](int64_t count) __attribute__((always_inline)) {
        for (const int64_t target : std::span(offsets.targets, offsets.count)) {
          // The hardware does not prefetch at this stride, so each panel fetches the next one.
          __builtin_prefetch(pixel + kPanelFilters, 0, 2);
          for (int64_t c = 0; c < count; c += kFloatLanes) {
            store(to + target + c, load_up_to(pixel + c, count - c));
          }
          pixel += channels;
        }
      };
      // With a constant count, each pixel is a few moves.
      count == kPanelFilters ? copy_pixels(kPanelFilters) : copy_pixels(count);
    }
  }

  ConvAxis height_, width_;
  std::optional<InputConv> first_;
  GroupedConv grouped_;
  std::optional<DenseConv> last_;
  std::vector<InPlaceActivation> activations_;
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

bool can_accumulate_in_float(const Signature& layer) {
  const Layout& weight = layer.inputs[1];
  return weight.numel() / weight.shape[0] <= kMaxFloatReductionSize;
}

// The fallback for any bottleneck: its layers' kernels in sequence, with full tensors between them.
Kernel sequential_kernel(const std::vector<Signature>& layers) {
  Kernel kernel;
  std::vector<Kernel> parts;
  int64_t bytes = 0;
  for (const Signature& layer : layers) {
    parts.push_back(Registry::of(Backend::native).prepare(layer));
    bytes = std::max(bytes, parts.back().scratch.bytes());
  }
  const auto scratch = kernel.scratch.reserve(bytes);
  std::vector<Scratch::Slot<std::byte>> intermediates;
  for (const Signature& layer : std::span(layers).subspan(1)) {
    intermediates.push_back(kernel.scratch.reserve(layer.inputs[0].bytes()));
  }
  kernel.run = [=](const KernelArgs& a) {
    Operand input = a.inputs[0];
    for (size_t i = 0; i < parts.size(); ++i) {
      const bool is_last = i == parts.size() - 1;
      const Operand output = is_last ? a.outputs[0] : Operand{intermediates[i](a)};
      const Operand inputs[]{input, a.inputs[weight_input(i)], a.inputs[weight_input(i) + 1],
                             a.inputs.back()};
      // Only the last convolution takes the residual, if there is one.
      const bool has_residual = is_last && a.inputs.size() > weight_input(parts.size());
      parts[i].run({{inputs, has_residual ? size_t{4} : size_t{3}}, {&output, 1}, scratch(a)});
      input = output;
    }
  };
  return kernel;
}

Kernel prepare_bottleneck(const Signature& s) {
  const size_t count = count_layers(s);
  const size_t grouped = grouped_layer(s);
  Signature required = with_layouts(s, [](const Layout& x) {
    return x.dtype == compute_dtype(x.dtype) ? x : Layout::dense(DType::f32, x.shape, x.order());
  });
  Layout& x = required.inputs[0];
  x = grouped > 0 ? dense_input_layout(x) : Layout::channels_last(x.dtype, x.shape);
  required.outputs[0] = Layout::channels_last(required.outputs[0].dtype, s.outputs[0].shape);
  for (size_t i = 0; i < count; ++i) required.inputs[weight_input(i) + 1].strides = {1};
  if (s.inputs.size() > weight_input(count)) required.inputs.back() = required.outputs[0];
  return with_staging(s, required, [&](const Signature& staged_signature) {
    const auto layers = bottleneck_layers(staged_signature);
    if (!has_narrow_groups(layers[grouped]) ||
        !std::ranges::all_of(layers, can_accumulate_in_float)) {
      return sequential_kernel(layers);
    }
    Kernel kernel{.note = "bands"};
    kernel.run = BandedConv(layers, grouped, kernel.scratch);
    return kernel;
  });
}

void check_bottleneck(const Signature& s) {
  const size_t count = count_layers(s);
  check(count == 2 || count == 3, "two or three layers");
  check(s.inputs[0].rank() == 4, "an input and weights with two spatial axes");
  for (size_t i = 0; i < count; ++i) {
    check(s.inputs[weight_input(i)].rank() == 4, "an input and weights with two spatial axes");
  }
  check_images(s.inputs[0], s.outputs[0]);
  checked_window(s, "stride", 4, 1);
  checked_window(s, "padding", 4, 0);
  const size_t parameters = std::get<std::vector<double>>(s.attribute("parameters")).size();
  check(parameters == count || parameters == 3 * count, "one or three `parameters` for each layer");
  const size_t grouped = grouped_layer(s);
  check(s.inputs[weight_input(grouped)].shape[1] > 0, "groups that are not empty");
  auto layers = bottleneck_layers(s);
  if (grouped + 1 < count) {
    const Signature& last = layers.back();
    check(last.inputs[1].shape[2] == 1 && last.inputs[1].shape[3] == 1 &&
              last.dims("stride") == Dims{1, 1} && last.dims("padding") == Dims{0, 0},
          "a pointwise convolution after the grouped one");
  }
  double elements = 1;
  for (const int64_t size : layers[0].outputs[0].shape) elements *= static_cast<double>(size);
  check(elements <= kMaxPaddedElements, "a first layer with at most 2^48 output elements");
  for (Signature& layer : layers) {
    find_schema(layer.op)->validate(layer);
    check_convolution(layer);
  }
}

void add_kernels(Registry& registry) {
  registry.add("bottleneck", prepare_bottleneck, check_bottleneck);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace

Kernel convolve_by_bands(const Signature& signature) {
  Signature required = signature;
  required.inputs[0] = Layout::channels_last(DType::f32, required.inputs[0].shape);
  return with_staging(signature, required, [](const Signature& s) {
    Kernel kernel{.note = "bands"};
    kernel.run = BandedConv({&s, 1}, 0, kernel.scratch);
    return kernel;
  });
}

}  // namespace tenon::TENON_ISA
