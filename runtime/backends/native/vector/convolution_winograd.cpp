// Float32 convolutions of any size by Winograd's method, in one or two dimensions, forward or
// transposed, with any dilation.
//
// Algorithm: the output is cut into tiles. The transforms of winograd_transforms.h map a tile's
// inputs and the filters to "points". At each point the convolution is a GEMM of (tiles x inputs)
// by (inputs x filters), which runs on the micro-kernel of convolution_panels.h. A third transform
// maps the sums back to pixels. A filter that is strided, or longer than the form's, is cut into
// segments, each of which counts as further input channels. Each phase of a transposed convolution
// is separate.
//
// Layout: images are channels-last, so the transforms are vectorised over channels. Transformed
// inputs and sums are [point][tile][channel], and the weights [point][panel][input][filter].
//
// Blocking: each thread takes a block of tiles through all three steps while it is in the L2 cache.
// If there are few tiles, they form one block and the threads share each step, so that each reads
// only a part of the weights.
//
// An infinity or a NaN would spread over its tile, so the direct method then computes the layer.
#include <atomic>

#include "backends/native/vector/convolution.h"
#include "backends/native/vector/convolution_dense.h"
#include "backends/native/vector/convolution_packing.h"
#include "backends/native/vector/winograd_transforms.h"
#include "base/caches.h"
#include "kernel/convolution_cost.h"

namespace tenon::TENON_ISA {
namespace {

using Floats = Vector<float>;

constexpr int kMaxPoints = 36;
// The rows of the micro-kernel's register tile.
constexpr int64_t kTileMultiple = 6;
// Each block reads all the weights, so it has at least this many tiles, and more if the weights do
// not fit in the caches.
constexpr int64_t kMinBlockTiles = 18;
constexpr int64_t kMinBlockTilesForLargeWeights = 48;
constexpr int64_t kMaxBlockTiles = 96;
constexpr int64_t kLargeWeightBytes = 2 << 20;

// The outputs of one tile, and their epilogue. A pixel beyond the edge of the image is null.
struct OutputTile {
  float* pixels[kMaxPoints];
  const float* bias;
  // The distance in bytes from an output to its residual, if `has_residual`.
  intptr_t residual_distance;
  bool has_residual;
  ClampActivation<float> activation;
};

// The three transforms of one form. Consecutive points are `point_step` floats apart.
template <WinogradAxis kHeight, WinogradAxis kWidth>
struct TileTransforms {
  using Down = WinogradTransforms<kHeight.points()>;
  using Across = WinogradTransforms<kWidth.points()>;

  // Reads whole vectors of channels.
  [[gnu::flatten]] static void input(const float* const* pixels, int64_t channels, float* points,
                                     int64_t point_step) {
    for (int64_t c = 0; c < channels; c += kFloatLanes) {
      float* point = points + c;
      transform_grid<kHeight.points(), kWidth.points()>(
          [&](int y, int x) { return load(pixels[y * kWidth.points() + x] + c); },
          [](const auto& column) { return Down::input(column); },
          [](const auto& row) { return Across::input(row); },
          [&](int, int, Floats value) { store(std::exchange(point, point + point_step), value); });
    }
  }

  [[gnu::flatten]] static void weight(const float* taps, float* point, int64_t point_step) {
    transform_grid<kHeight.taps, kWidth.taps>(
        [&](int y, int x) { return load(taps + (y * kWidth.taps + x) * kFloatLanes); },
        [](const auto& column) { return Down::weight(column); },
        [](const auto& row) { return Across::weight(row); },
        [&](int, int, Floats value) { store(std::exchange(point, point + point_step), value); });
  }

  // Returns whether all the sums were finite.
  [[gnu::flatten]] static bool output(const float* points, int64_t point_step, int64_t channels,
                                      const OutputTile& tile) {
    constexpr int kPixels = kHeight.outputs * kWidth.outputs;
    const ClampActivation<float> activation = tile.activation;
    // The sum of the outputs is not finite if any of them is not. Times zero, it is then NaN.
    Floats nan_if_special{};
    for (int64_t c = 0; c < channels; c += kFloatLanes) {
      Floats sums[kPixels], total{};
      transform_grid<kHeight.points(), kWidth.points()>(
          [&](int y, int x) { return load(points + (y * kWidth.points() + x) * point_step + c); },
          [](const auto& column) { return Down::template output<kHeight.outputs>(column); },
          [](const auto& row) { return Across::template output<kWidth.outputs>(row); },
          [&](int y, int x, Floats value) { total += sums[y * kWidth.outputs + x] = value; });
      nan_if_special += total * 0.0f;
      const auto write = [&](int64_t count) {
        const Floats bias = tile.bias ? load_up_to(tile.bias + c, count) : Floats{};
#pragma GCC unroll 4
        for (int i = 0; i < kPixels; ++i) {
          if (!tile.pixels[i]) continue;
          float* const output = tile.pixels[i] + c;
          Floats sum = sums[i] + bias;
          if (tile.has_residual) {
            const intptr_t residual = reinterpret_cast<intptr_t>(output) + tile.residual_distance;
            sum += load_up_to(reinterpret_cast<const float*>(residual), count);
          }
          store_up_to(output, activation(sum), count);
        }
      };
      c + kFloatLanes <= channels ? write(kFloatLanes) : write(channels - c);
    }
    return sum_lanes(nan_if_special) == 0;
  }
};

struct Transforms {
  void (*input)(const float* const*, int64_t, float*, int64_t);
  void (*weight)(const float*, float*, int64_t);
  bool (*output)(const float*, int64_t, int64_t, const OutputTile&);
};

constexpr auto kTransforms = []<size_t... kForm>(std::index_sequence<kForm...>) {
  const auto of_form = []<class T>(T) { return Transforms{T::input, T::weight, T::output}; };
  return std::array{
      of_form(TileTransforms<kWinogradForms[kForm].height, kWinogradForms[kForm].width>())...};
}(std::make_index_sequence<kWinogradForms.size()>());

// The tiles along one axis.
struct TiledAxis : WinogradAxis {
  TiledAxis(const WinogradAxis& form, const ConvAxis& axis)
      : WinogradAxis(form),
        conv(axis),
        count(tiles(axis)),
        segment_count(segments(axis)),
        step(spacing(axis)),
        taps_apart(tap_step(axis)) {}

  int64_t first_output(int64_t tile) const { return group_start(tile, outputs, step); }
  // The filter's tap that is number `index` of a segment. Further indices give a tile's other
  // inputs.
  int64_t tap(int64_t segment, int64_t index) const {
    return group_start(segment, taps, taps_apart) + index * taps_apart;
  }

  ConvAxis conv;
  int64_t count, segment_count, step, taps_apart;
};

// A distance of at least `count` floats at which many rows spread over the sets of a cache.
int64_t spread_pitch(int64_t count) {
  constexpr int64_t kLineFloats = kAlignment / sizeof(float);
  return (ceil_div(count, kLineFloats) | 1) * kLineFloats;
}

// One phase of a convolution.
class WinogradPhase {
 public:
  WinogradPhase(const Signature& s, const ConvolutionGeometry& g, const ConvPhase& phase,
                size_t form, Scratch& scratch)
      : transforms_(kTransforms[form]),
        height_(kWinogradForms[form].height, phase[1]),
        width_(kWinogradForms[form].width, phase[2]),
        input_(g.input),
        output_(g.output),
        weight_(phase_weight(g, phase)),
        weight_offset_(first_weight(phase, ConvStrides(g.weight))),
        output_offset_(first_output(phase, output_)),
        points_(kWinogradForms[form].points()),
        tiles_(g.images * height_.count * width_.count),
        inputs_(g.group_inputs),
        filters_(g.group_outputs),
        padded_inputs_(round_up(inputs_, kFloatLanes)),
        depth_(height_.segment_count * width_.segment_count * padded_inputs_),
        row_pitch_(depth_ % 256 ? depth_ : spread_pitch(depth_)),
        sum_pitch_(round_up(filters_, kFloatLanes)),
        gemm_(Layout::row_major(DType::f32, {sum_pitch_, depth_, 1, 1}),
              ConvStrides(Layout::channels_last(DType::f32, {1, depth_, 1, 1})), {1, 1}, {},
              scratch, 1),
        point_weights_(gemm_.panels.count * gemm_.panels.size),
        format_(weight_, "winograd", {static_cast<int64_t>(form)},
                points_ * point_weights_ * sizeof(float)),
        is_in_panels_(s.has_packed_weight),
        keeps_weights_(keeps_winograd_weights(s, tiles_)),
        clamp_(s),
        activation_(s),
        threads_(s.threads) {
    choose_blocks();
    uncached_weight_ = scratch.reserve(format_.bytes);
    transformed_ = scratch.reserve<float>(points_ * input_step_, teams_);
    sums_ = scratch.reserve<float>(points_ * sum_step_, teams_);
    zeros_ = scratch.reserve<float>(padded_inputs_);
  }

  // Returns whether all the results are finite.
  bool operator()(const KernelArgs& a) const {
    Operand source = a.inputs[1];
    source.data = static_cast<float*>(source.data) + weight_offset_;
    if (!keeps_weights_) source.storage = nullptr;
    const PackedWeight weight = get_packed_weight(
        source, format_, uncached_weight_(a), [&](std::byte* to, WeightTraits& traits) {
          if (is_in_panels_) return transform_panels(model_panels(a, weight_), to, traits);
          pack_weight(static_cast<const float*>(source.data), reinterpret_cast<float*>(to), traits);
        });
    std::fill_n(zeros_(a), padded_inputs_, 0.0f);
    std::atomic<bool> is_finite;
    run_on_weights({&weight, 1}, [&] {
      is_finite = true;
      parallel_for(teams_, blocks_, 1, [&](int64_t block, int64_t end, int team) {
        for (; block < end && is_finite; ++block) {
          if (!run_block(a, as_floats(weight), block, team)) is_finite = false;
        }
      });
    });
    return is_finite;
  }

 private:
  struct TileOrigin {
    int64_t image, y, x;
  };

  void choose_blocks() {
    const int64_t min_tiles =
        format_.bytes > kLargeWeightBytes ? kMinBlockTilesForLargeWeights : kMinBlockTiles;
    const int64_t tile_bytes = points_ * (row_pitch_ + sum_pitch_) * sizeof(float);
    const int64_t fitting_tiles = l2_cache_bytes() / 2 / tile_bytes / kTileMultiple * kTileMultiple;
    const int64_t max_tiles = std::clamp(fitting_tiles, min_tiles, kMaxBlockTiles);
    teams_ = tiles_ >= min_tiles * threads_ ? threads_ : 1;
    const bool is_one_block = tiles_ <= std::min(max_tiles * 3 / 2, kMaxBlockTiles);
    blocks_ = round_up(is_one_block ? 1 : ceil_div(tiles_, max_tiles), teams_);
    input_step_ = spread_pitch(ceil_div(tiles_, blocks_) * row_pitch_);
    sum_step_ = spread_pitch(ceil_div(tiles_, blocks_) * sum_pitch_);
  }

  void pack_weight(const float* weight, float* to, WeightTraits& traits) const {
    std::atomic<bool> has_denormal = false;
    const int64_t rows = gemm_.panels.count * depth_;
    parallel_for(threads_, rows, 256, [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        for (int64_t lane = 0; lane < kPanelFilters; lane += kFloatLanes) {
          float taps[kMaxPoints * kFloatLanes];
          if (gather_taps(weight, row / depth_ * kPanelFilters + lane, row % depth_, taps)) {
            has_denormal = true;
          }
          transforms_.weight(taps, to + row * kPanelFilters + lane, point_weights_);
        }
      }
    });
    traits.denormal = has_denormal;
  }

  // As `pack_weight`, from the panels of a 1-d layer. This may run on every call.
  void transform_panels(const PackedWeight& weight, std::byte* to, WeightTraits& traits) const {
    traits = weight.traits;
    const int64_t tap_size = inputs_ * kPanelFilters;
    const int64_t segment_size = padded_inputs_ * kPanelFilters;
    const int64_t segments = width_.segment_count;
    const auto transform_segment = [&](int64_t index) {
      const float* panel = as_floats(weight) + index / segments * width_.conv.taps * tap_size;
      const int64_t first = width_.tap(index % segments, 0);
      const int64_t count =
          std::min<int64_t>(width_.taps, ceil_div(width_.conv.taps - first, width_.taps_apart));
      float* const points = reinterpret_cast<float*>(to) + index * segment_size;
      float taps[kMaxPoints * kFloatLanes]{};
      for (int64_t offset = 0; offset < segment_size; offset += kFloatLanes) {
        for (int64_t i = 0; i < count; ++i) {
          const float* tap = panel + (first + i * width_.taps_apart) * tap_size;
          store(taps + i * kFloatLanes, offset < tap_size ? load(tap + offset) : Floats{});
        }
        transforms_.weight(taps, points + offset, point_weights_);
      }
    };
    parallel_for(threads_, gemm_.panels.count * segments, 1, [&](int64_t index, int64_t end, int) {
      for (; index < end; ++index) transform_segment(index);
    });
  }

  // Gathers one vector of filters for each tap of one segment and input channel, which together
  // are the GEMM's index `k`. Returns whether a transform of them is likely to be denormal.
  bool gather_taps(const float* weight, int64_t first_filter, int64_t k, float* taps) const {
    constexpr float kMinSafeWeight = 0x1p-120f;
    const int64_t segment = k / padded_inputs_;
    const int64_t channel = k % padded_inputs_;
    const int64_t lanes = std::min<int64_t>(kFloatLanes, filters_ - first_filter);
    const Dims& strides = weight_.strides;
    bool is_tiny = false;
    for (int i = 0; i < height_.taps; ++i) {
      const int64_t y = height_.tap(segment / width_.segment_count, i);
      const int64_t left = width_.tap(segment % width_.segment_count, 0);
      for (int j = 0; j < width_.taps; ++j, taps += kFloatLanes) {
        const int64_t x = left + j * width_.taps_apart;
        store(taps, Floats{});
        if (channel >= inputs_ || y >= height_.conv.taps || x >= width_.conv.taps) continue;
        const int64_t offset = channel * strides[1] + y * strides[2] + x * strides[3];
        for (int64_t lane = 0; lane < lanes; ++lane) {
          taps[lane] = weight[offset + (first_filter + lane) * strides[0]];
          is_tiny |= (taps[lane] != 0) & (std::abs(taps[lane]) < kMinSafeWeight);
        }
      }
    }
    return is_tiny;
  }

  // Calls `body(index in the block, origin)` for the tiles [first, first + count), in parallel.
  // Tiles are numbered by image, then by row, then by column.
  void for_each_tile(int64_t first, int64_t count, const auto& body) const {
    parallel_for(threads_ / teams_, count, 1, [&](int64_t i, int64_t end, int) {
      int64_t row = (first + i) / width_.count;
      for (int64_t column = (first + i) % width_.count; i < end; ++row, column = 0) {
        const int64_t image = row / height_.count;
        const int64_t y = height_.first_output(row % height_.count);
        for (; column < width_.count && i < end; ++column, ++i) {
          body(i, TileOrigin{image, y, width_.first_output(column)});
        }
      }
    });
  }

  bool run_block(const KernelArgs& a, const float* weight, int64_t block, int team) const {
    const int64_t first = tiles_ * block / blocks_;
    const int64_t count = tiles_ * (block + 1) / blocks_ - first;
    float* const transformed = transformed_(a, team);
    float* const sums = sums_(a, team);
    for_each_tile(first, count, [&](int64_t i, const TileOrigin& origin) {
      transform_input(a.input<float>(0), zeros_(a), origin, transformed + i * row_pitch_);
    });
    multiply(transformed, weight, sums, count);
    const auto operands = GemmOperands<float>::from_arguments(a);
    std::atomic<bool> is_finite = true;
    for_each_tile(first, count, [&](int64_t i, const TileOrigin& origin) {
      if (!transform_output(sums + i * sum_pitch_, origin, operands)) is_finite = false;
    });
    return is_finite;
  }

  void transform_input(const float* images, const float* zeros, const TileOrigin& origin,
                       float* to) const {
    const float* image = images + origin.image * input_.outer;
    const int64_t x_step = width_.taps_apart * width_.conv.dilation;
    const int64_t y_step = height_.taps_apart * height_.conv.dilation;
    for (int64_t row = 0; row < height_.segment_count; ++row) {
      const int64_t top = height_.conv.input(origin.y, height_.tap(row, 0));
      for (int64_t column = 0; column < width_.segment_count; ++column, to += padded_inputs_) {
        const int64_t left = width_.conv.input(origin.x, width_.tap(column, 0));
        const float *pixels[kMaxPoints], **pixel = pixels;
        for (int64_t i = 0, y = top; i < height_.points(); ++i, y += y_step) {
          const uint64_t limit = height_.conv.contains(y) ? width_.conv.inputs : 0;
          for (int64_t j = 0, x = left; j < width_.points(); ++j, x += x_step) {
            *pixel++ = static_cast<uint64_t>(x) < limit
                           ? image + y * input_.spatial[1] + x * input_.spatial[2]
                           : zeros;
          }
        }
        const int64_t whole = inputs_ / kFloatLanes * kFloatLanes;
        transforms_.input(pixels, whole, to, input_step_);
        if (whole == inputs_) continue;
        float padded[kMaxPoints][kFloatLanes];
        for (int i = 0; i < points_; ++i) {
          store(padded[i], load_first(pixels[i] + whole, inputs_ - whole));
          pixels[i] = padded[i];
        }
        transforms_.input(pixels, kFloatLanes, to + whole, input_step_);
      }
    }
  }

  void multiply(const float* transformed, const float* weight, float* sums, int64_t count) const {
    int64_t sources[kMaxBlockTiles], targets[kMaxBlockTiles];
    for (int64_t i = 0; i < count; ++i) {
      sources[i] = i * row_pitch_;
      targets[i] = i * sum_pitch_;
    }
    const PixelOffsets offsets{sources, targets, count, kPanelFilters, true};
    const int64_t panels = gemm_.panels.count;
    parallel_for(threads_ / teams_, points_ * panels, 1, [&](int64_t task, int64_t end, int) {
      while (task < end) {
        const int64_t point = task / panels;
        const PanelRange range{task % panels, std::min(panels, end - point * panels)};
        // The weights of the next point follow the last panel.
        gemm_({transformed + point * input_step_, weight + point * point_weights_, nullptr, nullptr,
               sums + point * sum_step_ + range.begin * kPanelFilters},
              offsets, range, point + 1 < points_ ? range.end : -point * panels);
        task += range.end - range.begin;
      }
    });
  }

  bool transform_output(const float* sums, const TileOrigin& origin,
                        const GemmOperands<float>& operands) const {
    OutputTile tile;
    tile.bias = operands.bias;
    tile.has_residual = operands.residual != nullptr;
    tile.residual_distance =
        reinterpret_cast<intptr_t>(operands.residual) - reinterpret_cast<intptr_t>(operands.out);
    tile.activation = clamp_;
    const int64_t row_step = height_.conv.output_step * output_.spatial[1];
    const int64_t pixel_step = width_.conv.output_step * output_.spatial[2];
    float* const image = operands.out + output_offset_ + origin.image * output_.outer;
    int columns = width_.outputs;
    while (origin.x + (columns - 1) * width_.step >= width_.conv.outputs) --columns;
    for (int i = 0; i < height_.outputs; ++i) {
      const int64_t y = origin.y + i * height_.step;
      for (int j = 0; j < width_.outputs; ++j) {
        const int64_t offset = y * row_step + (origin.x + j * width_.step) * pixel_step;
        const bool is_inside = y < height_.conv.outputs && j < columns;
        tile.pixels[i * width_.outputs + j] = is_inside ? image + offset : nullptr;
      }
    }
    const bool is_finite = transforms_.output(sums, sum_step_, filters_, tile);
    for (int i = 0; activation_ && i < height_.outputs; ++i) {
      float* const row = tile.pixels[i * width_.outputs];
      if (row) activation_(row, columns, filters_, width_.step * pixel_step);
    }
    return is_finite;
  }

  Transforms transforms_;
  TiledAxis height_, width_;
  ConvStrides input_, output_;
  Layout weight_;
  int64_t weight_offset_, output_offset_, points_, tiles_, inputs_, filters_, padded_inputs_;
  // The GEMM's inner dimension, and the distances between the rows of its input and of its output.
  int64_t depth_, row_pitch_, sum_pitch_;
  DenseConv gemm_;
  // The distances between consecutive points in the weights, transformed inputs and sums.
  int64_t point_weights_, input_step_, sum_step_;
  PackedFormat format_;
  bool is_in_panels_, keeps_weights_;
  ClampActivation<float> clamp_;
  InPlaceActivation activation_;
  // Either each thread is a team with its own blocks, or all threads form one team.
  int threads_, teams_;
  int64_t blocks_;
  Scratch::Slot<std::byte> uncached_weight_;
  Scratch::Slot<float> transformed_, sums_, zeros_;
};

std::string name_of(const WinogradForm& form) {
  const std::string outputs = std::to_string(form.width.outputs);
  return form.height.outputs > 1 ? "winograd" + outputs : "winograd1x" + outputs;
}

}  // namespace

Kernel convolve_by_winograd(const Signature& s, size_t form,
                            Kernel (*prepare_direct)(const Signature&)) {
  const ConvolutionGeometry g(s);
  Kernel kernel{.note = name_of(kWinogradForms[form])};
  std::vector<WinogradPhase> phases;
  // The phases run one after another, so they share their scratch memory.
  int64_t scratch_bytes = 0;
  for (const ConvPhase& phase : g.phases) {
    Scratch scratch;
    phases.emplace_back(s, g, phase, form, scratch);
    scratch_bytes = std::max(scratch_bytes, scratch.bytes());
  }
  kernel.scratch.reserve(scratch_bytes);
  kernel.run = [phases = std::move(phases), s, prepare_direct](const KernelArgs& a) {
    if (std::ranges::all_of(phases, [&](const WinogradPhase& phase) { return phase(a); })) return;
    const Kernel direct = prepare_direct(s);
    const PooledBuffer scratch(direct.scratch.bytes() + 1);
    direct.run({a.inputs, a.outputs, scratch.data()});
  };
  return kernel;
}

}  // namespace tenon::TENON_ISA
