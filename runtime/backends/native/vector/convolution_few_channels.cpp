#include "backends/native/vector/convolution.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int kMostChannels = 4;
// The outputs are cut into blocks. The inputs under a block are gathered into a patch of padded
// lines, one channel to a line, in which every tap reads consecutive elements.
constexpr int64_t kBlockRows = 8, kBlockWidth = 1024, kLargestPatch = 1 << 20;
constexpr int kVectors = kVectorRegisters / 8;

template <class Body>
void with_channels(int64_t channels, const Body& body) {
  if (channels == 1) return body.template operator()<1>();
  if (channels == 2) return body.template operator()<2>();
  if (channels == 3) return body.template operator()<3>();
  body.template operator()<kMostChannels>();
}

// lines[c * pitch + i] = from[c * channel_step + i * step]
template <class T>
void split_channels(const T* from, int64_t channel_step, int64_t step, int64_t channels,
                    int64_t count, T* lines, int64_t pitch) {
  if (channel_step == 1 && step == channels) {
    return with_channels(channels, [=]<int Channels>() {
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

template <class T>
void merge_channels(const T* lines, int64_t pitch, int64_t channels, int64_t count, T* to) {
  with_channels(channels, [=]<int Channels>() {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 4
      for (int c = 0; c < Channels; ++c) to[i * Channels + c] = lines[c * pitch + i];
    }
  });
}

// A patch is indexed by channel, depth tap, input row, remainder by the width's stride, and column.
struct Blocks {
  struct Block {
    int64_t image, z, y, x, rows, width;
  };

  explicit Blocks(const ConvolutionGeometry& g)
      : sweep(g.sweeps[0]), input(g.input), output(g.output), channels(g.input_channels()) {
    const auto& [depth, height, width] = sweep;
    down = ceil_div(height.outputs, kBlockRows), across = ceil_div(width.outputs, kBlockWidth);
    count = g.images * depth.outputs * down * across;
    grain = ceil_div(4 * kGrain, std::max<int64_t>(g.output.numel() * g.taps / count, 1));
    output_pitch = round_up(std::min(width.outputs, kBlockWidth), 64) + 16;
    line = output_pitch + round_up((width.taps - 1) * width.dilation / width.stride, 16);
    row = width.stride * line;
    plane = input_rows(std::min(height.outputs, kBlockRows)) * row;
    channel = depth.taps * plane;
  }

  int64_t input_rows(int64_t rows) const {
    return sweep[1].input(rows - 1, sweep[1].taps - 1) - sweep[1].start + 1;
  }

  // Where a group's weights, in row-major order, meet the patch.
  Dims tap_offsets(int64_t group_inputs) const {
    const auto& [depth, height, width] = sweep;
    Dims offsets;
    for (int64_t slab = 0; slab < group_inputs * depth.taps; ++slab) {
      for (int64_t y = 0; y < height.taps; ++y) {
        for (int64_t x = 0; x < width.taps * width.dilation; x += width.dilation) {
          offsets.push_back(slab * plane + y * height.dilation * row + x % width.stride * line +
                            x / width.stride);
        }
      }
    }
    return offsets;
  }

  Block operator[](int64_t index) const {
    const int64_t x = index % across * kBlockWidth, y = index / across % down * kBlockRows;
    const int64_t slice = index / across / down;
    return {slice / sweep[0].outputs,
            slice % sweep[0].outputs,
            y,
            x,
            std::min(kBlockRows, sweep[1].outputs - y),
            std::min(kBlockWidth, sweep[2].outputs - x)};
  }

  int64_t output_offset(const Block& block, int64_t y) const {
    return block.image * output.outer + block.z * output.space[0] +
           (block.y + y) * output.space[1] + block.x * output.space[2];
  }

  // Gathers the input rows that the block's row `y` needs beyond those of the rows before it.
  template <class T>
  void gather(const T* from, const Block& block, int64_t y, T* patch) const {
    const auto& [depth, height, width] = sweep;
    for (int64_t phase = 0; phase < width.stride; ++phase) {
      const int64_t x = width.input(block.x, 0) + phase;
      const auto first_at = [&](int64_t position) {
        return std::min(line, ceil_div(std::max<int64_t>(position - x, 0), width.stride));
      };
      const int64_t begin = first_at(0), end = first_at(width.inputs);
      for (int64_t z = 0; z < depth.taps; ++z) {
        for (int64_t i = y ? input_rows(y) : 0; i < input_rows(y + 1); ++i) {
          const int64_t at_z = depth.input(block.z, z), at_y = height.input(block.y, 0) + i;
          const int64_t stop = depth.contains(at_z) && height.contains(at_y) ? end : begin;
          T* lines = patch + z * plane + i * row + phase * line;
          for (int64_t c = 0; c < channels; ++c) {
            std::fill_n(lines + c * channel, begin, 0);
            std::fill_n(lines + c * channel + stop, line - stop, 0);
          }
          if (stop == begin) continue;
          const T* source = from + block.image * input.outer + at_z * input.space[0] +
                            at_y * input.space[1] + (x + begin * width.stride) * input.space[2];
          split_channels(source, input.channel, width.stride * input.space[2], channels,
                         stop - begin, lines + begin, channel);
        }
      }
    }
  }

  Sweep sweep;
  Strides input, output;
  int64_t channels, down, across, count, grain;
  // The distances between the lines of an output row, and between the parts of a patch.
  int64_t output_pitch, line, row, plane, channel;
};

template <class T, int Filters>
void filter_row(const T* patch, std::span<const int64_t> taps, const T* weights, const T* bias,
                int64_t width, T* lines, int64_t pitch) {
  for (int64_t x = 0; x < width; x += kVectors * kLanes<T>) {
    Vector<T> sums[Filters * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < Filters * kVectors; ++i) sums[i] = splat(bias ? bias[i / kVectors] : T{0});
    for (size_t k = 0; k < taps.size(); ++k) {
#pragma GCC unroll 16
      for (int i = 0; i < Filters * kVectors; ++i) {
        sums[i] += weights[i / kVectors * taps.size() + k] *
                   load(patch + taps[k] + x + i % kVectors * kLanes<T>);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Filters * kVectors; ++i) {
      store(lines + i / kVectors * pitch + x + i % kVectors * kLanes<T>, sums[i]);
    }
  }
}

// Adds a row's share of each weight's gradient to a vector of `totals`.
template <class T, int Filters>
void correlate_row(const T* patch, std::span<const int64_t> taps, const T* lines, int64_t pitch,
                   int64_t width, T* totals) {
  // Several taps at once give the multipliers enough independent sums.
  constexpr size_t kTaps = 12 / Filters < 4 ? 3 : 4;
  for (size_t k = 0; k < taps.size(); k += kTaps) {
    const T* inputs[kTaps];
    for (size_t j = 0; j < kTaps; ++j) inputs[j] = patch + taps[std::min(k + j, taps.size() - 1)];
    Vector<T> sums[Filters * kTaps] = {};
    const int64_t whole = width - width % kLanes<T>;
    for (int64_t x = 0; x < whole; x += kLanes<T>) {
#pragma GCC unroll 16
      for (size_t i = 0; i < Filters * kTaps; ++i) {
        sums[i] += load(inputs[i / Filters] + x) * load(lines + i % Filters * pitch + x);
      }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < Filters * kTaps; ++i) {
      if (k + i / Filters >= taps.size()) break;
      T* total = totals + (i % Filters * taps.size() + k + i / Filters) * kLanes<T>;
      store(total, load(total) + sums[i]);
    }
    for (size_t j = 0; j < kTaps && k + j < taps.size(); ++j) {
      for (int i = 0; i < Filters; ++i) {
        T* total = totals + (i * taps.size() + k + j) * kLanes<T>;
        for (int64_t x = whole; x < width; ++x)
          total[x - whole] += inputs[j][x] * lines[i * pitch + x];
      }
    }
  }
}

template <class T>
Kernel prepare_filter(const Signature& s, const ConvolutionGeometry& g) {
  const Blocks blocks(g);
  const Dims taps = blocks.tap_offsets(g.group_inputs);
  const int64_t filters = g.output_channels(), pitch = blocks.output_pitch;
  const int workers = worker_count(s.threads, blocks.count, blocks.grain);
  const Activation<T> activation(s);
  Kernel kernel;
  const auto patches = kernel.scratch.reserve<T>(blocks.channels * blocks.channel, workers);
  const auto planar = kernel.scratch.reserve<T>(filters * pitch, workers);
  const auto merged = kernel.scratch.reserve<T>(filters * pitch, workers);
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    const auto f = Factors<T>::of(a);
    const bool is_plain = !f.residual && activation.is_identity();
    parallel_for(threads, blocks.count, blocks.grain, [&](int64_t begin, int64_t end, int worker) {
      T *patch = patches(a, worker), *lines = planar(a, worker), *sums = merged(a, worker);
      for (int64_t index = begin; index < end; ++index) {
        const auto block = blocks[index];
        for (int64_t y = 0; y < block.rows; ++y) {
          blocks.gather(f.left, block, y, patch);
          const T* row = patch + y * blocks.sweep[1].stride * blocks.row;
          with_channels(g.group_outputs, [&]<int Filters>() {
            for (int64_t i = 0; i < filters; i += Filters, row += g.group_inputs * blocks.channel) {
              filter_row<T, Filters>(row, taps, f.right + i * taps.size(),
                                     f.bias ? f.bias + i : nullptr, block.width, lines + i * pitch,
                                     pitch);
            }
          });
          const int64_t place = blocks.output_offset(block, y), count = block.width * filters;
          merge_channels(lines, pitch, filters, block.width, is_plain ? f.out + place : sums);
          for (int64_t i = 0; !is_plain && i < count; i += kLanes<T>) {
            Vector<T> sum = load_up_to(sums + i, count - i);
            if (f.residual) sum += load_up_to(f.residual + place + i, count - i);
            store_up_to(f.out + place + i, activation(sum), count - i);
          }
        }
      }
    });
  };
  return kernel;
}

template <class T>
Kernel prepare_weight_gradient(const Signature& s, const ConvolutionGeometry& g) {
  const Blocks blocks(g);
  const Dims taps = blocks.tap_offsets(g.group_inputs);
  const int64_t filters = g.output_channels(), pitch = blocks.output_pitch, size = g.weight.numel();
  const int workers = worker_count(s.threads, blocks.count, blocks.grain);
  Kernel kernel;
  const auto patches = kernel.scratch.reserve<T>(blocks.channels * blocks.channel, workers);
  const auto planar = kernel.scratch.reserve<T>(filters * pitch, workers);
  const auto recent = kernel.scratch.reserve<T>(size * kLanes<T>, workers);
  const auto totals = kernel.scratch.reserve<double>(size, workers);
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    parallel_for(threads, blocks.count, blocks.grain, [&](int64_t begin, int64_t end, int worker) {
      T *patch = patches(a, worker), *lines = planar(a, worker), *sums = recent(a, worker);
      double* total = totals(a, worker);
      std::fill_n(total, size, 0);
      for (int64_t index = begin; index < end; ++index) {
        const auto block = blocks[index];
        std::fill_n(sums, size * kLanes<T>, 0);
        for (int64_t y = 0; y < block.rows; ++y) {
          blocks.gather(a.input<T>(0), block, y, patch);
          split_channels(a.input<T>(1) + blocks.output_offset(block, y), blocks.output.channel,
                         blocks.output.space[2], filters, block.width, lines, pitch);
          const T* row = patch + y * blocks.sweep[1].stride * blocks.row;
          with_channels(g.group_outputs, [&]<int Filters>() {
            for (int64_t i = 0; i < filters; i += Filters, row += g.group_inputs * blocks.channel) {
              correlate_row<T, Filters>(row, taps, lines + i * pitch, pitch, block.width,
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

bool suits_few_channels(const ConvolutionGeometry& g) {
  return !g.transposed && std::max(g.input_channels(), g.output_channels()) <= kMostChannels &&
         g.sweeps[0][2].outputs >= 8 && Blocks(g).channel <= kLargestPatch;
}

Kernel convolve_few_channels(const Signature& s) {
  const ConvolutionGeometry g(s);
  return visit_floating(g.input.dtype, [&]<class T>() {
    return g.weight_gradient ? prepare_weight_gradient<T>(s, g) : prepare_filter<T>(s, g);
  });
}

}  // namespace tenon::TENON_ISA
