// Float32 convolutions over two axes whose weights are packed in panels of output channels.
#pragma once

#include "backends/native/convolution_geometry.h"
#include "backends/native/vector/epilogue.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {

constexpr int kPanelVectors = kVectorRegisters / 8;
constexpr int64_t kWidth = kLanes<float>, kPanel = kPanelVectors * kWidth;

// A weight as panels of `kPanel` filters, the last one filled with zeros.
class Panels {
 public:
  // Within a panel, the weight's other axes follow `order`, and the filters are innermost.
  Panels(const Layout& weight, const Dims& order, Scratch& scratch, int threads);

  // Packs input `place` through the weight cache.
  PackedWeight operator()(const Arguments& arguments, size_t place) const;

  int64_t count, size;

 private:
  int64_t whole_, filter_stride_;
  PackedForm form_;
  Kernel copy_whole_, copy_rest_;
  Scratch::Slot<std::byte> spare_;
};

// What a layer reads and writes. The residual may be null, and is laid out as the output is.
struct LayerData {
  const float *input, *panels, *bias, *residual;
  float* output;
};

// The offsets of some pixels' patches in the input, and of their results in the output.
struct Places {
  int64_t *sources, *targets;
  int64_t count;
  // From a pixel's results of one panel to those of the next.
  int64_t panel_step = kPanel;
  // Whether the results overwrite memory that is in the cache already.
  bool is_cached = false;
};

struct Span {
  int64_t begin, end;
};

// A convolution of one group. It reads patches where they lie, so padding must be in memory.
class DenseLayer {
 public:
  DenseLayer(const Layout& weight, const Strides& input, const Dims& dilation,
             Activation<float> activation, Scratch& scratch, int threads);

  // Computes a span of panels, the first of which goes to the targets. At the end it fetches the
  // weights from the panel `next` on.
  void operator()(const LayerData& data, const Places& places, Span span, int64_t next) const;

  // The most pixels whose patches stay in the cache while all the panels pass.
  int64_t most_pixels() const;

  Panels panels;

 private:
  int64_t filters_;
  // The offsets within a patch, in the order of a panel.
  Dims patch_;
  bool is_contiguous_;
  Activation<float> activation_;
};

// The offsets of the pixels of images, which are numbered row after row and image after image.
struct PixelGrid {
  void fill(int64_t first, int64_t count, int64_t* offsets) const;

  int64_t height, width, image_step, row_step, pixel_step;
};

// A convolution that `has_narrow_groups`. It takes a block of channels at a time, from lines: a
// line is one padded row of an image, as (panel of the block, pixel, channel of the panel).
class GroupedLayer {
 public:
  GroupedLayer(const Layout& weight, const Slide& along_row, Activation<float> activation,
               Scratch& scratch, int threads);

  // Computes `rows` rows of a block. Each has the offsets of three lines in `lines`. Output pixels
  // follow each other `pitch` apart.
  void operator()(const LayerData& data, const int64_t* lines, int64_t rows, int64_t block,
                  int64_t pitch) const;

  Panels panels;
  int64_t channels, block_panels, blocks, line_pixels;

 private:
  struct Row;
  template <int kGroup, int kStride>
  static void filter(const Row& row);

  int64_t group_, outputs_;
  Activation<float> activation_;
  void (*filter_)(const Row&) = nullptr;
};

}  // namespace tenon::TENON_ISA
