// Convolution with at most four input and output channels, and its weight gradient. The channels
// cannot fill a vector, so the SIMD lanes are adjacent pixels of a row.
//
// Layout: the inputs of a block of outputs are gathered into a padded planar buffer, the "patch".
// Its axes are (channel, depth tap, input row, column modulo the stride, column / stride). Every
// tap then reads contiguous elements, even with a stride. A "line" is such a contiguous run of one
// channel. Outputs are computed as lines too, and then interleaved into the channels-last output.
//
// Blocking: a task is a block of up to `kBlockRows` by `kBlockWidth` outputs. The inner loop holds
// `kVectors` vectors for each filter in registers.
#include "backends/native/vector/convolution.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int kMaxChannels = 4;
constexpr int64_t kBlockRows = 8;
constexpr int64_t kBlockWidth = 1024;
constexpr int64_t kMaxPatchElements = 1 << 20;
constexpr int kVectors = kVectorRegisters / 8;

// Calls `body` with the number of channels as a template argument.
template <class Body>
void dispatch_channels(int64_t channels, const Body& body) {
  if (channels == 1) return body.template operator()<1>();
  if (channels == 2) return body.template operator()<2>();
  if (channels == 3) return body.template operator()<3>();
  body.template operator()<kMaxChannels>();
}

// Deinterleaves pixels into planar rows: lines[c * pitch + i] = from[c * channel_step + i * step].
template <class T>
void split_channels(const T* from, int64_t channel_step, int64_t step, int64_t channels,
                    int64_t count, T* lines, int64_t pitch) {
  if (channel_step == 1 && step == channels) {
    return dispatch_channels(channels, [=]<int Channels>() {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
        for (int c = 0; c < Channels; ++c) lines[c * pitch + i] = from[i * Channels + c];
      }
    });
  }
  for (int64_t c = 0; c < channels; ++c, from += channel_step, lines += pitch) {
    if (step == 1) {
      std::copy_n(from, count, lines);
    } else {
      for (int64_t i = 0; i < count; ++i) lines[i] = from[i * step];
    }
  }
}

// Interleaves planar rows into channels-last pixels.
template <class T>
void merge_channels(const T* lines, int64_t pitch, int64_t channels, int64_t count, T* to) {
  dispatch_channels(channels, [=]<int Channels>() {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
      for (int c = 0; c < Channels; ++c) to[i * Channels + c] = lines[c * pitch + i];
    }
  });
}

// The division of the output into blocks, and the layout of a block's patch.
struct BlockGrid {
  struct OutputBlock {
    int64_t image, z, y, x, rows, width;
  };

  explicit BlockGrid(const ConvolutionGeometry& g)
      : axes(g.phases[0]), input(g.input), output(g.output), channels(g.input_channels()) {
    const auto& [depth, height, width] = axes;
    row_blocks = ceil_div(height.outputs, kBlockRows);
    column_blocks = ceil_div(width.outputs, kBlockWidth);
    count = g.images * depth.outputs * row_blocks * column_blocks;
    grain = ceil_div(4 * kGrainSize, std::max<int64_t>(g.output.numel() * g.taps / count, 1));
    // The extra cache line keeps the lines of different filters out of the same cache sets.
    output_pitch = round_up(std::min(width.outputs, kBlockWidth), 64) + 16;
    line_stride = output_pitch + round_up((width.taps - 1) * width.dilation / width.stride, 16);
    row_stride = width.stride * line_stride;
    plane_stride = input_rows(std::min(height.outputs, kBlockRows)) * row_stride;
    channel_stride = depth.taps * plane_stride;
  }

  int64_t input_rows(int64_t rows) const {
    const auto& height = axes[1];
    return height.input(rows - 1, height.taps - 1) - height.start + 1;
  }

  // The offset in the patch of the input that each weight of a filter multiplies, in row-major
  // order.
  Dims tap_offsets(int64_t group_inputs) const {
    const auto& [depth, height, width] = axes;
    Dims offsets;
    for (int64_t slab = 0; slab < group_inputs * depth.taps; ++slab) {
      for (int64_t y = 0; y < height.taps; ++y) {
        for (int64_t x = 0; x < width.taps * width.dilation; x += width.dilation) {
          offsets.push_back(slab * plane_stride + y * height.dilation * row_stride +
                            x % width.stride * line_stride + x / width.stride);
        }
      }
    }
    return offsets;
  }

  OutputBlock operator[](int64_t index) const {
    const int64_t x = index % column_blocks * kBlockWidth;
    const int64_t y = index / column_blocks % row_blocks * kBlockRows;
    const int64_t slice = index / column_blocks / row_blocks;
    return {slice / axes[0].outputs,
            slice % axes[0].outputs,
            y,
            x,
            std::min(kBlockRows, axes[1].outputs - y),
            std::min(kBlockWidth, axes[2].outputs - x)};
  }

  int64_t output_offset(const OutputBlock& block, int64_t y) const {
    return block.image * output.outer + block.z * output.spatial[0] +
           (block.y + y) * output.spatial[1] + block.x * output.spatial[2];
  }

  // Gathers the input rows that the block's output row `y` needs and that earlier rows did not.
  template <class T>
  void gather(const T* from, const OutputBlock& block, int64_t y, T* patch) const {
    const auto& [depth, height, width] = axes;
    for (int64_t remainder = 0; remainder < width.stride; ++remainder) {
      const int64_t x = width.input(block.x, 0) + remainder;
      const auto first_column_from = [&](int64_t position) {
        return std::min(line_stride, ceil_div(std::max<int64_t>(position - x, 0), width.stride));
      };
      const int64_t begin = first_column_from(0);
      const int64_t end = first_column_from(width.inputs);
      for (int64_t z = 0; z < depth.taps; ++z) {
        for (int64_t i = y ? input_rows(y) : 0; i < input_rows(y + 1); ++i) {
          const int64_t input_z = depth.input(block.z, z);
          const int64_t input_y = height.input(block.y, 0) + i;
          const int64_t stop = depth.contains(input_z) && height.contains(input_y) ? end : begin;
          T* lines = patch + z * plane_stride + i * row_stride + remainder * line_stride;
          for (int64_t c = 0; c < channels; ++c) {
            std::fill_n(lines + c * channel_stride, begin, 0);
            std::fill_n(lines + c * channel_stride + stop, line_stride - stop, 0);
          }
          if (stop == begin) continue;
          const T* source = from + block.image * input.outer + input_z * input.spatial[0] +
                            input_y * input.spatial[1] +
                            (x + begin * width.stride) * input.spatial[2];
          split_channels(source, input.channel, width.stride * input.spatial[2], channels,
                         stop - begin, lines + begin, channel_stride);
        }
      }
    }
  }

  ConvPhase axes;
  ConvStrides input, output;
  int64_t channels, row_blocks, column_blocks, count, grain;
  // The stride between the planar rows of the output, and the strides of the patch's axes.
  int64_t output_pitch, line_stride, row_stride, plane_stride, channel_stride;
};

// Computes one output row of `Filters` filters, as planar rows.
template <class T, int Filters>
void convolve_row(const T* patch, std::span<const int64_t> taps, const T* weights, const T* bias,
                  int64_t width, T* lines, int64_t pitch) {
  for (int64_t x = 0; x < width; x += kVectors * kLanes<T>) {
    Vector<T> sums[Filters * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < Filters * kVectors; ++i) sums[i] = splat(bias ? bias[i / kVectors] : T{0});
    for (size_t k = 0; k < taps.size(); ++k) {
#pragma GCC unroll 16
      for (int i = 0; i < Filters * kVectors; ++i) {
        const int filter = i / kVectors, vector = i % kVectors;
        sums[i] +=
            weights[filter * taps.size() + k] * load(patch + taps[k] + x + vector * kLanes<T>);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Filters * kVectors; ++i) {
      const int filter = i / kVectors, vector = i % kVectors;
      store(lines + filter * pitch + x + vector * kLanes<T>, sums[i]);
    }
  }
}

// Adds one row's contribution to the weight gradient. `totals` has a vector for each weight.
template <class T, int Filters>
void add_weight_gradient(const T* patch, std::span<const int64_t> taps, const T* lines,
                         int64_t pitch, int64_t width, T* totals) {
  // Several taps at once give the FMA units enough independent sums.
  constexpr size_t kTaps = Filters == 4 ? 3 : 4;
  for (size_t k = 0; k < taps.size(); k += kTaps) {
    const T* inputs[kTaps];
    for (size_t j = 0; j < kTaps; ++j) inputs[j] = patch + taps[std::min(k + j, taps.size() - 1)];
    Vector<T> sums[Filters * kTaps] = {};
    const int64_t full_width = width - width % kLanes<T>;
    for (int64_t x = 0; x < full_width; x += kLanes<T>) {
#pragma GCC unroll 16
      for (size_t i = 0; i < Filters * kTaps; ++i) {
        const size_t tap = i / Filters, filter = i % Filters;
        sums[i] += load(inputs[tap] + x) * load(lines + filter * pitch + x);
      }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < Filters * kTaps; ++i) {
      const size_t tap = k + i / Filters, filter = i % Filters;
      if (tap >= taps.size()) break;
      T* total = totals + (filter * taps.size() + tap) * kLanes<T>;
      store(total, load(total) + sums[i]);
    }
    for (size_t j = 0; j < kTaps && k + j < taps.size(); ++j) {
      for (int i = 0; i < Filters; ++i) {
        T* total = totals + (i * taps.size() + k + j) * kLanes<T>;
        for (int64_t x = full_width; x < width; ++x)
          total[x - full_width] += inputs[j][x] * lines[i * pitch + x];
      }
    }
  }
}

template <class T>
Kernel prepare_forward(const Signature& s, const ConvolutionGeometry& g) {
  const BlockGrid blocks(g);
  const Dims taps = blocks.tap_offsets(g.group_inputs);
  const int64_t filters = g.output_channels();
  const int64_t pitch = blocks.output_pitch;
  const int workers = worker_count(s.threads, blocks.count, blocks.grain);
  const ClampActivation<T> activation(s);
  Kernel kernel;
  const auto patches = kernel.scratch.reserve<T>(blocks.channels * blocks.channel_stride, workers);
  const auto planar = kernel.scratch.reserve<T>(filters * pitch, workers);
  const auto merged = kernel.scratch.reserve<T>(filters * pitch, workers);
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    const auto operands = GemmOperands<T>::from_arguments(a);
    const bool has_no_epilogue = !operands.residual && activation.is_identity();
    parallel_for(threads, blocks.count, blocks.grain, [&](int64_t begin, int64_t end, int worker) {
      T* patch = patches(a, worker);
      T* lines = planar(a, worker);
      T* sums = merged(a, worker);
      for (int64_t index = begin; index < end; ++index) {
        const auto block = blocks[index];
        for (int64_t y = 0; y < block.rows; ++y) {
          blocks.gather(operands.left, block, y, patch);
          const T* row = patch + y * blocks.axes[1].stride * blocks.row_stride;
          dispatch_channels(g.group_outputs, [&]<int Filters>() {
            for (int64_t i = 0; i < filters;
                 i += Filters, row += g.group_inputs * blocks.channel_stride) {
              convolve_row<T, Filters>(row, taps, operands.right + i * taps.size(),
                                       operands.bias ? operands.bias + i : nullptr, block.width,
                                       lines + i * pitch, pitch);
            }
          });
          const int64_t out_offset = blocks.output_offset(block, y);
          const int64_t count = block.width * filters;
          merge_channels(lines, pitch, filters, block.width,
                         has_no_epilogue ? operands.out + out_offset : sums);
          for (int64_t i = 0; !has_no_epilogue && i < count; i += kLanes<T>) {
            Vector<T> sum = load_up_to(sums + i, count - i);
            if (operands.residual) sum += load_up_to(operands.residual + out_offset + i, count - i);
            store_up_to(operands.out + out_offset + i, activation(sum), count - i);
          }
        }
      }
    });
  };
  return kernel;
}

template <class T>
Kernel prepare_weight_gradient(const Signature& s, const ConvolutionGeometry& g) {
  const BlockGrid blocks(g);
  const Dims taps = blocks.tap_offsets(g.group_inputs);
  const int64_t filters = g.output_channels();
  const int64_t pitch = blocks.output_pitch;
  const int64_t size = g.weight.numel();
  const int workers = worker_count(s.threads, blocks.count, blocks.grain);
  Kernel kernel;
  const auto patches = kernel.scratch.reserve<T>(blocks.channels * blocks.channel_stride, workers);
  const auto planar = kernel.scratch.reserve<T>(filters * pitch, workers);
  const auto partial_sums = kernel.scratch.reserve<T>(size * kLanes<T>, workers);
  const auto totals = kernel.scratch.reserve<double>(size, workers);
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, blocks.count, blocks.grain, [&](int64_t begin, int64_t end, int worker) {
      T* patch = patches(a, worker);
      T* lines = planar(a, worker);
      T* sums = partial_sums(a, worker);
      double* total = totals(a, worker);
      std::fill_n(total, size, 0);
      for (int64_t index = begin; index < end; ++index) {
        const auto block = blocks[index];
        std::fill_n(sums, size * kLanes<T>, 0);
        for (int64_t y = 0; y < block.rows; ++y) {
          blocks.gather(a.input<T>(0), block, y, patch);
          split_channels(a.input<T>(1) + blocks.output_offset(block, y), blocks.output.channel,
                         blocks.output.spatial[2], filters, block.width, lines, pitch);
          const T* row = patch + y * blocks.axes[1].stride * blocks.row_stride;
          dispatch_channels(g.group_outputs, [&]<int Filters>() {
            for (int64_t i = 0; i < filters;
                 i += Filters, row += g.group_inputs * blocks.channel_stride) {
              add_weight_gradient<T, Filters>(row, taps, lines + i * pitch, pitch, block.width,
                                              sums + i * taps.size() * kLanes<T>);
            }
          });
        }
        for (int64_t i = 0; i < size; ++i) total[i] += sum_lanes(load(sums + i * kLanes<T>));
      }
    });
    for (int64_t i = 0; i < size; ++i) {
      double total = 0;
      for (int worker = 0; worker < workers; ++worker) total += totals(a, worker)[i];
      a.output<T>()[i] = static_cast<T>(total);
    }
  };
  return kernel;
}

}  // namespace

bool can_use_few_channels(const ConvolutionGeometry& g) {
  return !g.transposed && std::max(g.input_channels(), g.output_channels()) <= kMaxChannels &&
         g.phases[0][2].outputs >= 8 && BlockGrid(g).channel_stride <= kMaxPatchElements;
}

Kernel convolve_few_channels(const Signature& s) {
  const ConvolutionGeometry g(s);
  return visit_floating(g.input.dtype, [&]<class T>() {
    return g.weight_gradient ? prepare_weight_gradient<T>(s, g) : prepare_forward<T>(s, g);
  });
}

}  // namespace tenon::TENON_ISA
