// The building blocks of 2-d float32 convolutions whose weights are packed in panels of filters
// (output channels). convolution_panels.cpp has their micro-kernels, and convolution_dense.cpp,
// convolution_winograd.cpp and convolution_bands.cpp run them.
#pragma once

#include "backends/native/vector/epilogue.h"
#include "kernel/convolution_geometry.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {

constexpr int kPanelVectors = kVectorRegisters / 8;
constexpr int64_t kPanelFilters = kPanelVectors * kFloatLanes;

// A weight packed as panels of `kPanelFilters` filters. The last panel is padded with zeros.
class PackedFilters {
 public:
  // Within a panel, the weight's other axes follow `order`, and the filters are innermost.
  PackedFilters(const Layout& weight, const Dims& order, Scratch& scratch, int threads);

  // Packs input number `input_index`, or fetches its packed copy from the weight cache. The weight
  // starts `offset` elements into that input.
  PackedWeight operator()(const KernelArgs& arguments, size_t input_index,
                          int64_t offset = 0) const;

  // The number of panels, and the number of elements in each.
  int64_t count, size;

 private:
  int64_t full_panels_, filter_stride_;
  PackedFormat format_;
  Kernel copy_full_, copy_last_;
  Scratch::Slot<std::byte> buffer_;
};

// The pointers that a convolution reads and writes. The bias and the residual may be null. The
// residual has the layout of the output.
struct ConvOperands {
  const float *input, *panels, *bias, *residual;
  float* output;
};

// For each of `count` pixels, the offset of its patch in the input and of its result in the output.
struct PixelOffsets {
  int64_t *sources, *targets;
  int64_t count;
  // The distance in the output between a pixel's results for consecutive panels.
  int64_t panel_step = kPanelFilters;
  // Whether the output is already in the cache, so that it need not be prefetched.
  bool is_cached = false;
};

struct PanelRange {
  int64_t begin, end;
};

// A convolution with one group. It reads the patches in place, so any padding must be in memory.
class DenseConv {
 public:
  DenseConv(const Layout& weight, const ConvStrides& input, const Dims& dilation,
            ClampActivation<float> activation, Scratch& scratch, int threads);

  // Computes a range of panels. The results of the first panel are written at `offsets.targets`.
  // Toward the end, it prefetches the weights from the panel `next` on.
  void operator()(const ConvOperands& data, const PixelOffsets& offsets, PanelRange range,
                  int64_t next) const;

  // The maximum number of pixels whose patches stay in the L2 cache while all panels are applied.
  int64_t max_pixels() const;
  int64_t filters() const { return filters_; }

  PackedFilters panels;

 private:
  int64_t filters_;
  // The offsets of a patch's elements in the input, in the order of a panel.
  Dims patch_;
  bool is_contiguous_;
  ClampActivation<float> activation_;
};

// Computes the offsets of pixels, which are numbered in (image, row, column) order.
struct PixelGrid {
  void fill(int64_t first, int64_t count, int64_t* offsets) const;

  int64_t height, width, image_step, row_step, pixel_step;
};

// A convolution for which `has_narrow_groups` holds. It computes one block of channels at a
// time. Its input is a set of "lines". A line is one padded image row of a block, with the axes
// (panel, pixel, channel within the panel).
class GroupedConv {
 public:
  GroupedConv(const Layout& weight, const ConvAxis& width_axis, ClampActivation<float> activation,
              Scratch& scratch, int threads);

  // Computes `rows` output rows of a block. `lines` has the offsets of `taps` input lines for each
  // row. Consecutive output pixels are `pitch` elements apart.
  void operator()(const ConvOperands& data, const int64_t* lines, int64_t rows, int64_t block,
                  int64_t pitch) const;

  PackedFilters panels;
  int64_t taps, channels, block_panels, blocks, line_pixels;

 private:
  struct Row;
  template <int kGroup, int kTaps, int kStride>
  static void convolve_row(const Row& row);

  int64_t group_, outputs_;
  ClampActivation<float> activation_;
  void (*convolve_row_)(const Row&) = nullptr;
};

}  // namespace tenon::TENON_ISA
