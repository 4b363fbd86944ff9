// The 8-bit 3x3 convolution by Winograd's F(2x2, 3x3), for CPUs without VNNI.
//
// A tile of 2x2 outputs is A' [(G w G') * (B' x B)] A, summed over the input channels, where x is a
// patch of 4x4 inputs. That takes 16 products instead of 36. With G doubled, every transform is a
// sum of integers. The transformed input and weight fit the 16 bits that the GEMM multiplies in
// anyway, and the result is exactly four times the direct sum.
//
// Layout: each of the 16 positions of a patch is one GEMM, whose rows are the tiles. The weight is
// (panel, position), and each of those holds the columns' sums of w[2i] * w[2i + 1] and then a
// `TileMethod::widened_weight`.
//
// Blocking: the transformed patches of a block of tiles stay in the L2 cache while each panel is
// multiplied by them. Threads divide the tiles and the panels.
#include "backends/native/vector/blocking.h"
#include "backends/native/vector/integer_tiles.h"
#include "backends/native/vector/quantized_conv.h"
#include "backends/native/vector/simd_helpers.h"
#include "backends/native/work_grid.h"
#include "base/caches.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int kPatchSide = 4;
constexpr int kPositions = kPatchSide * kPatchSide;
constexpr int64_t kWinogradColumns = kIntegerPanelVectors * kQuadLanes;
// Four times a sum over this many channels fits int32.
constexpr int64_t kMaxWinogradChannels = 1024;
// Below these, the transforms or the larger weight cost more than the products that they save.
constexpr int64_t kMinWinogradChannels = 32;
constexpr int64_t kMinWinogradTiles = 32;
constexpr int64_t kMaxBlockTiles = 64;

// Each function transforms one column or one row, whose elements are `step` apart, in place.
template <class T>
[[gnu::always_inline]] inline void transform_patch_line(T* x, int step) {
  const T a = x[0], b = x[step], c = x[2 * step], d = x[3 * step];
  x[0] = a - c, x[step] = b + c, x[2 * step] = c - b, x[3 * step] = b - d;
}

template <class T>
[[gnu::always_inline]] inline void transform_filter_line(T* w, int step) {
  const T a = w[0], b = w[step], c = w[2 * step];
  w[0] = a + a, w[step] = a + b + c, w[2 * step] = a - b + c, w[3 * step] = c + c;
}

template <class T>
[[gnu::always_inline]] inline void transform_sum_line(T* y, int step) {
  const T a = y[0], b = y[step], c = y[2 * step], d = y[3 * step];
  y[0] = a + b + c, y[step] = b - c - d;
}

// Transforms the four columns of a square, and then its first `rows` rows.
template <auto transform_line, class T>
[[gnu::always_inline]] inline void transform_square(T* square, int rows = kPatchSide) {
#pragma GCC unroll 4
  for (int column = 0; column < kPatchSide; ++column) transform_line(square + column, kPatchSide);
#pragma GCC unroll 4
  for (int row = 0; row < rows; ++row) transform_line(square + row * kPatchSide, 1);
}

int64_t count_tiles(const Layout& y) {
  return y.shape[0] * ceil_div(y.shape[2], 2) * ceil_div(y.shape[3], 2);
}

class QuantizedWinograd {
 public:
  QuantizedWinograd(const Signature& s, Scratch& scratch)
      : g_(s),
        height_(g_.phases[0][1]),
        width_(g_.phases[0][2]),
        operands_(s),
        quads_(ceil_div(g_.group_inputs, 4)),
        pitch_(2 * plane_bytes(g_.group_inputs)),
        tiles_down_(ceil_div(height_.outputs, 2)),
        tiles_across_(ceil_div(width_.outputs, 2)),
        panels_(ceil_div(g_.group_outputs, kWinogradColumns)),
        format_(g_.weight, "integer_winograd", {},
                round_up(g_.group_outputs, kQuadLanes) * kPositions * column_bytes()),
        threads_(s.threads),
        grid_(count_tiles(g_.output), 1, panels_, ceil_div(kGrainSize / 8, g_.group_inputs),
              threads_) {
    const int64_t cached_tiles = l2_cache_bytes() / 2 / (kPositions * pitch_);
    block_tiles_ = balanced_block_size(grid_.max_rows(),
                                       std::clamp(cached_tiles, kMaxBlockTiles / 2, kMaxBlockTiles),
                                       kIntegerTileRows<false>);
    const int workers = grid_.workers();
    packed_ = scratch.reserve(format_.bytes);
    padding_ = scratch.reserve<uint8_t>(g_.group_inputs);
    patches_ = scratch.reserve<uint8_t>(kPositions * patch_stride(), workers);
    row_initial_ = scratch.reserve<int32_t>(kPositions * block_tiles_, workers);
    sums_ = scratch.reserve<int32_t>(kPositions * sum_stride(), workers);
  }

  void operator()(const KernelArgs& a) const {
    const auto pack = [&](std::byte* to, WeightTraits&) {
      parallel_for(threads_, panels_, 1, [&](int64_t panel, int64_t end, int) {
        for (; panel < end; ++panel) pack_panel(a.input<uint8_t>(Input::kWeight), panel, to);
      });
    };
    const PackedWeight packed =
        get_packed_weight(a.inputs[Input::kWeight], format_, packed_(a), pack);
    std::fill_n(padding_(a), g_.group_inputs, *a.input<uint8_t>(Input::kXZero));
    grid_.run([&](WorkGrid::Range tiles, WorkGrid::Range panels, int worker) {
      const IntegerEpilogue epilogue = operands_.epilogue(a, 0, 0);
      for (int64_t first = tiles.begin; first < tiles.end; first += block_tiles_) {
        const int64_t count = std::min(block_tiles_, tiles.end - first);
        for (int64_t i = 0; i < count; ++i) {
          transform_patch(a, first + i, patches_(a, worker) + i * pitch_,
                          row_initial_(a, worker) + i);
        }
        for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
          multiply_panel(a, packed.data, panel, count, worker);
          write_outputs(sums_(a, worker), first, count, panel, epilogue);
        }
      }
    });
  }

 private:
  using Input = QuantizedConvOperands::Input;

  // The bytes of one column of the weight at one position.
  int64_t column_bytes() const { return sizeof(int32_t) + 4 * quads_ * sizeof(int16_t); }
  int64_t panel_offset(int64_t panel) const {
    return panel * kWinogradColumns * kPositions * column_bytes();
  }
  int64_t panel_columns(int64_t panel) const {
    return std::min(kWinogradColumns, g_.group_outputs - panel * kWinogradColumns);
  }
  // The distances between positions. Their odd cache line spreads them over the cache's sets.
  int64_t patch_stride() const { return block_tiles_ * pitch_ + kAlignment; }
  int64_t sum_stride() const { return block_tiles_ * kWinogradColumns + kAlignment / 4; }

  // The filters of a vector of columns for the channels `channel` and `channel + 2`, transformed.
  void transform_filters(const uint8_t* filters, int64_t columns, int64_t channel,
                         Shorts* square) const {
    const ConvStrides strides(g_.weight);
    const uint8_t flip = operands_.weight_dtype == DType::i8 ? 0 : 0x80;
    int16_t elements[kPositions][2 * kQuadLanes] = {};
    for (int64_t i = 0; i < 2 * columns; ++i) {
      if (channel + i % 2 * 2 >= g_.group_inputs) continue;
      const uint8_t* filter =
          filters + i / 2 * strides.outer + (channel + i % 2 * 2) * strides.channel;
#pragma GCC unroll 9
      for (int tap = 0; tap < 9; ++tap) {
        const uint8_t stored = filter[tap / 3 * strides.spatial[1] + tap % 3 * strides.spatial[2]];
        elements[tap / 3 * kPatchSide + tap % 3][i] = static_cast<int8_t>(stored ^ flip);
      }
    }
    std::memcpy(square, elements, sizeof elements);
    transform_square<transform_filter_line<Shorts>>(square);
  }

  void pack_panel(const uint8_t* weight, int64_t panel, std::byte* packed) const {
    const int64_t columns = panel_columns(panel);
    const int64_t vectors = ceil_div(columns, kQuadLanes);
    const int64_t position_bytes = vectors * kQuadLanes * column_bytes();
    packed += panel_offset(panel);
    for (int64_t j = 0; j < vectors; ++j) {
      const int64_t first = panel * kWinogradColumns + j * kQuadLanes;
      const uint8_t* filters = weight + first * g_.weight.strides[0];
      const int64_t count = std::min<int64_t>(kQuadLanes, g_.group_outputs - first);
      Quads initial[kPositions] = {};
      for (int64_t quad = 0; quad < quads_; ++quad) {
        Shorts even[kPositions], odd[kPositions];
        transform_filters(filters, count, 4 * quad, even);
        transform_filters(filters, count, 4 * quad + 1, odd);
        std::byte* to = packed + (vectors + 2 * (quad * vectors + j)) * kVectorBytes;
        for (int p = 0; p < kPositions; ++p, to += position_bytes) {
          store(to, even[p]);
          store(to + kVectorBytes, odd[p]);
          initial[p] -= dot_pairs(even[p], odd[p]);
        }
      }
      for (int p = 0; p < kPositions; ++p)
        store(packed + p * position_bytes + j * kVectorBytes, initial[p]);
    }
  }

  // Writes one tile's row of each position's GEMM, and what the sums of that row start from.
  void transform_patch(const KernelArgs& a, int64_t tile, uint8_t* row, int32_t* initial) const {
    const int64_t channels = g_.group_inputs, plane = pitch_ / 2, stride = patch_stride();
    const int64_t line = tile / tiles_across_, image = line / tiles_down_;
    const uint8_t* const padding = padding_(a);
    const uint8_t* pixels[kPositions];
    for (int p = 0; p < kPositions; ++p) {
      const int64_t y = height_.input(line % tiles_down_ * 2, p / kPatchSide);
      const int64_t x = width_.input(tile % tiles_across_ * 2, p % kPatchSide);
      pixels[p] = height_.contains(y) && width_.contains(x)
                      ? a.input<uint8_t>(Input::kX) +
                            ((image * height_.inputs + y) * width_.inputs + x) * channels
                      : padding;
    }
    const auto flip = Quads(splat(operands_.x_zero_point(a).flip));
    const auto transform_plane = [&](auto chunk, auto widen, uint8_t* to) {
      Shorts square[kPositions];
#pragma GCC unroll 16
      for (int p = 0; p < kPositions; ++p) square[p] = widen(Quads(chunk.read(pixels[p])) ^ flip);
      transform_square<transform_patch_line<Shorts>>(square);
      // The transform of a constant is zero except at this position.
      square[kPatchSide + 1] -= widen(Quads(chunk.read(padding)) ^ flip) * 4;
#pragma GCC unroll 16
      for (int p = 0; p < kPositions; ++p) store(to + p * stride + chunk.start, square[p]);
    };
    for_each_chunk<uint8_t>(channels, [&](auto chunk) {
      transform_plane(chunk, [](Quads x) { return even_unsigned(x); }, row);
      transform_plane(chunk, [](Quads x) { return odd_unsigned(x); }, row + plane);
    });
    for (int p = 0; p < kPositions; ++p, row += stride) {
      Quads products{};
      for (int64_t c = 0; c < channels; c += kVectorBytes)
        products -= dot_pairs(Shorts(load_quads(row + c)), Shorts(load_quads(row + plane + c)));
      initial[p * block_tiles_] = sum_lanes_pairwise(products);
    }
  }

  void multiply_panel(const KernelArgs& a, const std::byte* packed, int64_t panel, int64_t tiles,
                      int worker) const {
    const int64_t vectors = ceil_div(panel_columns(panel), kQuadLanes);
    const int64_t position_bytes = vectors * kQuadLanes * column_bytes();
    const int64_t steps = ceil_div(tiles, kIntegerTileRows<false>) * quads_;
    const std::byte* weight = packed + panel_offset(panel);
    for (int p = 0; p < kPositions; ++p, weight += position_bytes) {
      IntegerTile tile{.x = patches_(a, worker) + p * patch_stride(),
                       .pitch = pitch_,
                       .quads = quads_,
                       .weight = weight + vectors * kVectorBytes,
                       .row_initial = row_initial_(a, worker) + p * block_tiles_,
                       .column_initial = reinterpret_cast<const int32_t*>(weight),
                       .sums = sums_(a, worker) + p * sum_stride(),
                       .prefetch = weight + position_bytes,
                       .prefetch_step = ceil_div(position_bytes, steps)};
      multiply_strip<TileMethod::widened_weight>(tile, tiles, vectors);
    }
  }

  // Transforms the sums of a block of tiles, and gives each line of its outputs to the epilogue.
  void write_outputs(const int32_t* sums, int64_t tile, int64_t count, int64_t panel,
                     const IntegerEpilogue& epilogue) const {
    constexpr int64_t kMaxRunTiles = 16;
    alignas(kVectorBytes) int32_t lines[2][2 * kMaxRunTiles * kWinogradColumns];
    const int64_t columns = panel_columns(panel), stride = sum_stride();
    while (count > 0) {
      const int64_t line = tile / tiles_across_, x = tile % tiles_across_;
      const int64_t run = std::min({count, tiles_across_ - x, kMaxRunTiles});
      for (int64_t i = 0; i < run; ++i, sums += kWinogradColumns) {
        for (int64_t j = 0; j < columns; j += kQuadLanes) {
          Quads square[kPositions];
#pragma GCC unroll 16
          for (int p = 0; p < kPositions; ++p) square[p] = load(sums + p * stride + j);
          transform_square<transform_sum_line<Quads>>(square, 2);
#pragma GCC unroll 4
          for (int k = 0; k < 4; ++k) {
            store(lines[k / 2] + (2 * i + k % 2) * kWinogradColumns + j,
                  square[k / 2 * kPatchSide + k % 2] >> 2);
          }
        }
      }
      const int64_t image = line / tiles_down_, top = line % tiles_down_ * 2;
      for (int64_t y = top; y < std::min(top + 2, height_.outputs); ++y) {
        epilogue(lines[y - top], (image * height_.outputs + y) * width_.outputs + 2 * x,
                 std::min(2 * run, width_.outputs - 2 * x), panel * kWinogradColumns, columns);
      }
      tile += run;
      count -= run;
    }
  }

  ConvolutionGeometry g_;
  ConvAxis height_, width_;
  QuantizedConvOperands operands_;
  int64_t quads_, pitch_, tiles_down_, tiles_across_, panels_;
  PackedFormat format_;
  int threads_;
  WorkGrid grid_;
  int64_t block_tiles_;
  Scratch::Slot<std::byte> packed_;
  // `padding_` is one pixel of zero points.
  Scratch::Slot<uint8_t> padding_, patches_;
  Scratch::Slot<int32_t> row_initial_, sums_;
};

}  // namespace

bool can_use_quantized_winograd(const Signature& layer, const Layout& weight) {
  const auto has = [&](const char* name, const Attribute& value) {
    return layer.attributes.contains(name) && layer.attribute(name) == value;
  };
  return !has_vnni() && weight.rank() == 4 && weight.shape[2] == 3 && weight.shape[3] == 3 &&
         std::min(weight.shape[0], weight.shape[1]) >= kMinWinogradChannels &&
         weight.shape[1] <= kMaxWinogradChannels && has("groups", int64_t{1}) &&
         has("stride", Dims{1, 1}) && has("dilation", Dims{1, 1});
}

Kernel convolve_quantized_by_winograd(const Signature& s) {
  Kernel kernel = convolve_quantized_by_gemm(s);
  const Layout& y = s.outputs[0];
  if (count_tiles(y) < kMinWinogradTiles || std::min(y.shape[2], y.shape[3]) < 2) return kernel;
  kernel.note = "winograd";
  prefer_if_symmetric(s, QuantizedWinograd(s, kernel.scratch), kernel);
  return kernel;
}

}  // namespace tenon::TENON_ISA
