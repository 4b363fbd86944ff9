// Any 8-bit convolution, on `IntegerGemm`.
//
// Layout: a row of the GEMM is the window of one output pixel, as (tap, channel). The windows of a
// block of pixels are gathered into scratch, with the input's zero point as padding. A pointwise
// convolution reads its input in place.
//
// Groups: each is a GEMM of its own. Groups that are narrower than a vector are merged into one
// with a block-diagonal weight, unless the weight has zero points.
//
// Threads divide the pixels and the panels of the weight.
#include "backends/native/vector/integer_gemm.h"
#include "backends/native/vector/quantized_conv.h"
#include "backends/native/work_grid.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {
namespace {

// Copies the windows of output pixels into rows.
class WindowGatherer {
 public:
  // A window is copied in pieces of this size, so a row's copy may overrun it by less than this.
  static constexpr int64_t kPieceBytes = kVectorBytes;

  // A row takes `channels` of each input pixel, and is padded to `pitch` bytes.
  WindowGatherer(const ConvolutionGeometry& g, int64_t channels, int64_t pitch)
      : axes_(g.phases[0]),
        channels_(channels),
        pitch_(pitch),
        depth_(g.taps * channels),
        pixel_bytes_(g.input_channels()),
        input_bytes_(g.input.numel()) {
    const bool taps_are_adjacent = channels == pixel_bytes_ && axes_[2].dilation == 1;
    run_taps_ = taps_are_adjacent ? axes_[2].taps : 1;
  }

  // Writes `count` rows, for the pixels from `first` and the channels from `channel`.
  void operator()(const uint8_t* input, uint8_t padding, int64_t channel, int64_t first,
                  int64_t count, uint8_t* rows) const {
    const auto& [depth, height, width] = axes_;
    for (int64_t line = first / width.outputs, x = first % width.outputs; count > 0;
         ++line, x = 0) {
      const int64_t pixels = std::min(count, width.outputs - x);
      const int64_t plane = line / height.outputs;
      const int64_t image = plane / depth.outputs;
      for (int64_t tap = 0; tap < depth.taps * height.taps; ++tap) {
        const int64_t z = depth.input(plane % depth.outputs, tap / height.taps);
        const int64_t y = height.input(line % height.outputs, tap % height.taps);
        uint8_t* to = rows + tap * width.taps * channels_;
        if (depth.contains(z) && height.contains(y)) {
          const int64_t input_line = (image * depth.inputs + z) * height.inputs + y;
          const int64_t offset = input_line * width.inputs * pixel_bytes_ + channel;
          copy_line(input + offset, input_bytes_ - offset, padding, x, pixels, to);
        } else {
          for (int64_t i = 0; i < pixels; ++i)
            fill(to + i * pitch_, padding, width.taps * channels_);
        }
      }
      for (int64_t i = 0; depth_ % 4 && i < pixels; ++i)
        std::memset(rows + i * pitch_ + depth_, padding, 4);
      rows += pixels * pitch_;
      count -= pixels;
    }
  }

 private:
  static void copy(uint8_t* to, const uint8_t* from, int64_t bytes) {
    int64_t i = 0;
    do {
      Vector<uint8_t> piece = load(from + i);
      // This keeps the compiler from turning the loop into a call of memcpy.
      pin(piece);
      store(to + i, piece);
    } while ((i += kPieceBytes) < bytes);
  }

  static void fill(uint8_t* to, uint8_t value, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += kPieceBytes) {
      Vector<uint8_t> piece = splat(value);
      pin(piece);
      store(to + i, piece);
    }
  }

  // Copies the taps on one line of the input, of which `readable` bytes exist, for `count` pixels.
  void copy_line(const uint8_t* line, int64_t readable, uint8_t padding, int64_t x, int64_t count,
                 uint8_t* to) const {
    const ConvAxis width = axes_[2];
    const int64_t pitch = pitch_, channels = channels_, pixel_bytes = pixel_bytes_;
    const int64_t run_bytes = run_taps_ * channels;
    // The pixels that may be read in whole pieces.
    const int64_t safe_pixels = (readable - channels - kPieceBytes + pixel_bytes) / pixel_bytes;
    const int64_t max_start = std::min(width.inputs, safe_pixels) - run_taps_;
    for (int64_t tap = 0; tap < width.taps; tap += run_taps_, to += run_bytes) {
      int64_t start = width.input(x, tap);
      for (int64_t i = 0; i < count; ++i, start += width.stride) {
        uint8_t* run = to + i * pitch;
        if (start >= 0 && start <= max_start) {
          copy(run, line + start * pixel_bytes, run_bytes);
          continue;
        }
        const int64_t begin = std::clamp<int64_t>(-start, 0, run_taps_);
        const int64_t end = std::clamp(width.inputs - start, begin, run_taps_);
        fill(run, padding, begin * channels);
        if (begin < end) {
          std::memcpy(run + begin * channels, line + (start + begin) * pixel_bytes,
                      (end - begin) * channels);
        }
        fill(run + end * channels, padding, (run_taps_ - end) * channels);
      }
    }
  }

  ConvPhase axes_;
  int64_t channels_, pitch_, depth_, pixel_bytes_, input_bytes_;
  // The number of taps along the width that are contiguous in the input.
  int64_t run_taps_;
};

// The weight as a matrix for each set of `merged` groups, with the columns (tap, channel).
class ConvWeightPacker {
 public:
  ConvWeightPacker(const Layout& weight, int64_t groups, int64_t merged)
      : weight_(weight),
        merged_(merged),
        taps_(weight.numel() / (weight.shape[0] * weight.shape[1])),
        sets(groups / merged),
        inputs(weight.shape[1] * merged),
        outputs(weight.shape[0] / sets),
        panels(ceil_div(outputs, IntegerGemm::kPanelColumns)),
        depth(taps_ == 1 ? inputs : round_up(taps_ * inputs, 4)),
        gemm(outputs, depth) {}

  int64_t bytes() const { return sets * gemm.packed_bytes(); }

  void operator()(const uint8_t* weight, std::byte* packed, int threads) const {
    constexpr int64_t kPanel = IntegerGemm::kPanelColumns;
    const bool is_signed = weight_.dtype == DType::i8;
    const Dims tap_offsets = find_tap_offsets();
    const int64_t grain = ceil_div(kGrainSize, kPanel * depth);
    parallel_for(threads, sets * panels, grain, [&](int64_t begin, int64_t end, int) {
      std::vector<uint8_t> matrix(kPanel * depth);
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t set = panel / panels;
        const int64_t first = panel % panels * kPanel;
        const int64_t count = std::min(kPanel, outputs - first);
        std::ranges::fill(matrix, is_signed ? 0 : 128);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t group = (first + i) / (outputs / merged_);
          copy_filter(weight + (set * outputs + first + i) * weight_.strides[0], tap_offsets,
                      &matrix[i * depth + group * weight_.shape[1]]);
        }
        // A panel is packed as a weight of only its own columns would be.
        std::byte* to =
            packed + set * gemm.packed_bytes() + IntegerGemm(first, depth).packed_bytes();
        IntegerGemm(count, depth).pack(matrix.data(), depth, 1, is_signed, to, 0, count);
      }
    });
  }

 private:
  Dims find_tap_offsets() const {
    Dims offsets(taps_);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      for (int64_t axis = weight_.rank() - 1, rest = tap; axis >= 2; rest /= weight_.shape[axis--])
        offsets[tap] += rest % weight_.shape[axis] * weight_.strides[axis];
    }
    return offsets;
  }

  void copy_filter(const uint8_t* filter, const Dims& tap_offsets, uint8_t* row) const {
    const int64_t channels = weight_.shape[1], stride = weight_.strides[1];
    for (const int64_t offset : tap_offsets) {
      for (int64_t c = 0; c < channels; ++c) row[c] = filter[offset + c * stride];
      row += inputs;
    }
  }

  Layout weight_;
  int64_t merged_, taps_;

 public:
  // The channels, the panels and the GEMM are those of one set.
  int64_t sets, inputs, outputs, panels, depth;
  IntegerGemm gemm;
};

class QuantizedConvGemm {
 public:
  QuantizedConvGemm(const Signature& s, const ConvolutionGeometry& g, int64_t merged,
                    Scratch& scratch)
      : operands_(s),
        packer_(g.weight, g.groups, merged),
        format_(g.weight, "integer_conv", {g.groups, merged}, packer_.bytes()),
        // The gap keeps a row's overrun out of the next row.
        pitch_(round_up(packer_.depth + WindowGatherer::kPieceBytes, kVectorBytes) | kVectorBytes),
        gather_(g, packer_.inputs, pitch_),
        is_pointwise_(std::ranges::all_of(g.phases[0], is_identity)),
        has_packed_weight_(s.has_packed_weight),
        threads_(s.threads),
        grid_(g.output.numel() / g.output_channels(), packer_.sets, packer_.panels,
              4 * packer_.gemm.grain(4), s.threads),
        block_rows_(packer_.gemm.block_rows(grid_.max_rows())) {
    const int workers = grid_.workers();
    packed_ = scratch.reserve(has_packed_weight_ ? 0 : format_.bytes);
    rows_ = scratch.reserve<uint8_t>(is_pointwise_ ? 0 : block_rows_ * pitch_, workers);
    workspace_ = scratch.reserve(packer_.gemm.workspace_bytes(block_rows_), workers);
  }

  void operator()(const KernelArgs& a) const {
    const auto pack = [&](std::byte* to, WeightTraits&) {
      packer_(a.input<uint8_t>(Input::kWeight), to, threads_);
    };
    const PackedWeight packed =
        has_packed_weight_ ? PackedWeight{a.input(Input::kWeight)}
                           : get_packed_weight(a.inputs[Input::kWeight], format_, packed_(a), pack);
    grid_.run([&](WorkGrid::Range pixels, WorkGrid::Range panels, int worker) {
      for (int64_t pixel = pixels.begin; pixel < pixels.end; pixel += block_rows_) {
        const int64_t count = std::min(block_rows_, pixels.end - pixel);
        multiply(a, packed.data, pixel, count, panels.begin, panels.end, worker);
      }
    });
  }

 private:
  using Input = QuantizedConvOperands::Input;

  static bool is_identity(const ConvAxis& axis) {
    return axis.taps == 1 && axis.start == 0 && axis.stride == 1 && axis.outputs == axis.inputs;
  }

  // Computes the panels [panel, end), which are numbered across the sets, for a block of pixels.
  void multiply(const KernelArgs& a, const std::byte* packed, int64_t pixel, int64_t count,
                int64_t panel, int64_t end, int worker) const {
    const uint8_t* input = a.input<uint8_t>(Input::kX);
    const uint8_t* x_zero = a.input<uint8_t>(Input::kXZero);
    const int64_t pixel_bytes = packer_.sets * packer_.inputs;
    while (panel < end) {
      const int64_t set = panel / packer_.panels;
      const int64_t first = panel % packer_.panels;
      const int64_t panels = std::min(packer_.panels - first, end - panel);
      IntegerRows rows{rows_(a, worker), count, pitch_, operands_.x_dtype == DType::i8, {x_zero}};
      if (is_pointwise_) {
        rows.data = input + pixel * pixel_bytes + set * packer_.inputs;
        rows.pitch = pixel_bytes;
      } else {
        gather_(input, *x_zero, set * packer_.inputs, pixel, count, rows_(a, worker));
      }
      const int64_t channel = set * packer_.outputs;
      const IntegerWeight weight{packed + set * packer_.gemm.packed_bytes(),
                                 operands_.weight_dtype == DType::i8,
                                 operands_.weight_zero_points(a, channel)};
      packer_.gemm.multiply(rows, weight, first * IntegerGemm::kPanelColumns,
                            (first + panels) * IntegerGemm::kPanelColumns,
                            operands_.epilogue(a, pixel, channel), workspace_(a, worker));
      panel += panels;
    }
  }

  QuantizedConvOperands operands_;
  ConvWeightPacker packer_;
  PackedFormat format_;
  int64_t pitch_;
  WindowGatherer gather_;
  bool is_pointwise_, has_packed_weight_;
  int threads_;
  WorkGrid grid_;
  int64_t block_rows_;
  Scratch::Slot<std::byte> packed_, workspace_;
  Scratch::Slot<uint8_t> rows_;
};

// The most groups whose outputs together fit one vector, and that divide the groups evenly.
int64_t groups_to_merge(const ConvolutionGeometry& g) {
  int64_t merged = std::min(kFloatLanes / g.group_outputs, g.groups);
  merged = std::min(merged, kMaxIntegerDepth / (g.taps * g.group_inputs));
  while (merged > 1 && g.groups % merged) --merged;
  return std::max<int64_t>(merged, 1);
}

}  // namespace

std::shared_ptr<Storage> pack_quantized_conv_weight(const Layout& layout, const void* weight,
                                                    int threads) {
  const ConvWeightPacker packer(layout, 1, 1);
  const auto packed = std::make_shared<Storage>(packer.bytes());
  packer(static_cast<const uint8_t*>(weight), packed->data(), threads);
  return packed;
}

Kernel convolve_quantized_by_gemm(const Signature& s) {
  const ConvolutionGeometry g(s);
  Kernel kernel{.note = has_vnni() ? "vnni" : "int16"};
  kernel.run = QuantizedConvGemm(s, g, 1, kernel.scratch);
  if (const int64_t groups = groups_to_merge(g); groups > 1) {
    prefer_if_symmetric(s, QuantizedConvGemm(s, g, groups, kernel.scratch), kernel);
  }
  return kernel;
}

}  // namespace tenon::TENON_ISA
