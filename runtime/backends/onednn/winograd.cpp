#include "backends/onednn/winograd.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/signal_stack.h"
#include "backends/onednn/special_values.h"
#include "backends/onednn/weighted_op.h"
#include "backends/onednn/winograd_transforms.h"
#include "kernel/weight_cache.h"

namespace tenon::onednn {
namespace {

constexpr int64_t kMaxPoints = kMaxTileSide * kMaxTileSide;
constexpr int kTaps = 3 * 3;
// The number of filters that are transformed at once when the weight is packed.
constexpr int64_t kWeightChunk = 128;
constexpr const char* kNotFinite = "Winograd's method would spread an infinity or a NaN";

// A grid of `side` x `side` vectors that start `stride` floats apart.
TileGrid strided_grid(float* first, int64_t side, int64_t stride) {
  TileGrid grid;
  for (int64_t i = 0; i < side * side; ++i) grid[i] = first + i * stride;
  return grid;
}

// A convolution from `x` to `y`, whose output is cut into tiles of m x m pixels.
struct WinogradTiling {
  WinogradTiling(const Layout& x, const Layout& y, Dims padding, int m)
      : x(x), y(y), padding(std::move(padding)), m(m) {}

  // The input pixels that a tile reads. Pixels in the padding point to `zeros`.
  TileGrid input_pixels(const float* images, int64_t tile, float* zeros) const {
    return pixels(x, m + 2, padding[0], padding[1], images, tile, zeros);
  }

  // The output pixels of a tile. Pixels beyond the edge of the image point to `outside`.
  TileGrid output_pixels(const float* images, int64_t tile, float* outside) const {
    return pixels(y, m, 0, 0, images, tile, outside);
  }

  // Tiles are numbered by image, then by row, then by column.
  TileGrid pixels(const Layout& layout, int64_t side, int64_t top_padding, int64_t left_padding,
                  const float* images, int64_t tile, float* outside) const {
    const int64_t image = tile / tile_columns / tile_rows;
    const int64_t top = tile / tile_columns % tile_rows * m - top_padding;
    const int64_t left = tile % tile_columns * m - left_padding;
    float* origin = const_cast<float*>(images) + image * layout.strides[0];
    TileGrid grid;
    for (int64_t i = top, k = 0; i < top + side; ++i) {
      for (int64_t j = left; j < left + side; ++j) {
        const bool inside = i >= 0 && i < layout.shape[2] && j >= 0 && j < layout.shape[3];
        grid[k++] = inside ? origin + i * layout.strides[2] + j * layout.strides[3] : outside;
      }
    }
    return grid;
  }

  // Estimates the run time, in units of one floating-point operation. Each weight must be fetched
  // from memory, and in training it must also be transformed at every step.
  double estimate_cost(bool training) const {
    const double gemm_cost = 2.0 * in_channels * out_channels;
    const double transform_cost = 24.0 * (in_channels + out_channels);
    const double weight_cost = (training ? 100.0 : 24.0) * in_channels * out_channels;
    return points * (count * (gemm_cost + transform_cost) + weight_cost);
  }

  Layout x, y;
  Dims padding;
  int m;
  int64_t in_channels = x.shape[1];
  int64_t out_channels = y.shape[1];
  int64_t points = (m + 2) * (m + 2);
  int64_t tile_rows = ceil_div(y.shape[2], m);
  int64_t tile_columns = ceil_div(y.shape[3], m);
  // The number of tiles in the whole batch.
  int64_t count = y.shape[0] * tile_rows * tile_columns;
};

// Scratch memory in which each worker transforms vectors of up to `width` floats.
class TransformScratch {
 public:
  TransformScratch(Scratch& scratch, int64_t width, int workers)
      : width_(std::max(width, kWeightChunk)),
        memory_(scratch.reserve<float>((kMaxPoints + kTaps + 2) * width_, workers)) {}

  struct Buffers {
    // The intermediate grid of a 2-d transform.
    float* temporary;
    // One vector for each of a filter's taps.
    float* taps;
    // A vector of zeros, which is read for pixels in the padding.
    float* zeros;
    // A vector that receives the outputs beyond the edge of the image.
    float* discarded;
  };

  Buffers operator()(const KernelArgs& args, int worker) const {
    float* temporary = memory_(args, worker);
    float* taps = temporary + kMaxPoints * width_;
    float* zeros = taps + kTaps * width_;
    float* discarded = zeros + width_;
    std::fill_n(zeros, width_, 0.0f);
    return {temporary, taps, zeros, discarded};
  }

 private:
  int64_t width_;
  Scratch::Slot<float> memory_;
};

// Maps each offset within one group of a packed weight to the offset of the matching 3x3 filter in
// the original weight, whose channel axes have the given strides. oneDNN's padding maps to -1.
std::vector<int32_t> map_packed_offsets(const MemoryDesc& packed, int64_t output_stride,
                                        int64_t input_stride) {
  const Dims shape = packed.get_dims();
  const Dims strides = packed.get_strides();
  const Dims blocks = packed.get_inner_blks();
  const Dims axes = packed.get_inner_idxs();
  require(packed.get_format_kind() == dnnl::memory::format_kind::blocked &&
              packed.get_size() == shape[0] * strides[0] * sizeof(float),
          "oneDNN interleaves the groups");
  // In a blocked format, an element's offset is a sum of one term for each axis.
  const auto offsets_along = [&](int axis) {
    Dims result(shape[axis]);
    for (int64_t channel = 0; channel < shape[axis]; ++channel) {
      int64_t rest = channel;
      int64_t step = 1;
      for (int64_t block = std::ssize(blocks) - 1; block >= 0; --block) {
        if (axes[block] == axis) {
          result[channel] += rest % blocks[block] * step;
          rest /= blocks[block];
        }
        step *= blocks[block];
      }
      result[channel] += rest * strides[axis];
    }
    return result;
  };
  std::vector<int32_t> filter_offsets(strides[0], -1);
  const Dims output_offsets = offsets_along(1);
  const Dims input_offsets = offsets_along(2);
  for (int64_t o = 0; o < shape[1]; ++o) {
    for (int64_t i = 0; i < shape[2]; ++i) {
      filter_offsets[output_offsets[o] + input_offsets[i]] =
          static_cast<int32_t>(o * output_stride + i * input_stride);
    }
  }
  return filter_offsets;
}

// The forward or transposed convolution. Each of `workers_` processes its own blocks of tiles. That
// is either every thread, or one worker that runs each step on all the threads.
class WinogradConvolution {
 public:
  WinogradConvolution(Kernel& kernel, const Signature& signature, const WinogradTiling& tiling)
      : tiling_(tiling),
        weight_(signature.inputs[1]),
        is_transposed_(signature.op.ends_with("conv_transpose")),
        threads_(signature.threads),
        workers_(tiling.count >= kMinBlockTiles * threads_ ? threads_ : 1),
        block_count_(round_up(ceil_div(tiling.count, max_block_tiles()), workers_)),
        block_tiles_(ceil_div(tiling.count, block_count_)),
        gemm_descriptor_(make_gemm_descriptor()),
        gemm_(make_gemm(kernel)),
        filter_offsets_(map_packed_offsets(gemm_descriptor_.weights_desc(),
                                           weight_.strides[is_transposed_],
                                           weight_.strides[!is_transposed_])),
        packed_format_(make_packed_format(weight_, gemm_descriptor_.weights_desc(),
                                          signature.op + " by Winograd")),
        uncached_weight_(kernel.scratch.reserve(packed_format_.bytes)),
        transformed_inputs_(kernel.scratch.reserve<float>(
            block_tiles_ * tiling.points * tiling.in_channels, workers_)),
        sums_(kernel.scratch.reserve<float>(block_tiles_ * tiling.points * tiling.out_channels,
                                            workers_)),
        transform_scratch_(kernel.scratch, std::max(tiling.in_channels, tiling.out_channels),
                           threads_),
        guard_(signature),
        activation_(signature) {
    kernel.memory_bytes += std::ssize(filter_offsets_) * sizeof(int32_t);
    kernel.note = "winograd" + std::to_string(tiling.m) + "+" + kernel.note;
    const std::string activation = activation_of(signature);
    if (activation.starts_with("relu")) low_ = 0;
    if (activation == "relu6") high_ = signature.number<float>("threshold");
  }

  void operator()(const KernelArgs& args) const {
    const PackedWeight weight =
        get_packed_weight(args.inputs[1], packed_format_, uncached_weight_(args),
                          [&](std::byte* to, WeightTraits& traits) {
                            traits = scan_weight(args.input(1), weight_, threads_);
                            pack_weight(args, reinterpret_cast<float*>(to));
                          });
    std::atomic<bool> all_finite = true;
    const auto compute = [&] {
      parallel(workers_, [&](int worker) {
        for (int64_t first = worker * block_tiles_; first < tiling_.count;
             first += workers_ * block_tiles_) {
          if (!run_block(args, weight.data, first, worker)) all_finite = false;
        }
      });
    };
    if (weight.traits.denormal) {
      guard_(args, compute, /*flush_denormals=*/true);
    } else {
      compute();
    }
    if (!all_finite) args.fallback_reason = kNotFinite;
  }

 private:
  static constexpr int64_t kMinBlockTiles = 24;

  // Large weights do not stay in the cache, so each pass over them must serve more tiles. The
  // limits are for 4x4 tiles, and are scaled so that a block of 2x2 tiles takes as much memory.
  int64_t max_block_tiles() const {
    if (workers_ < threads_) return tiling_.count;
    const int64_t channels = tiling_.in_channels + tiling_.out_channels;
    return std::clamp<int64_t>(channels / 8, kMinBlockTiles, 128) * kMaxPoints / tiling_.points;
  }

  // The GEMMs of one block, as a 1x1 convolution with a group for each point.
  dnnl::primitive_desc make_gemm_descriptor() const {
    const OmpThreadScope scope(threads_ / workers_);
    const auto block_desc = [&](int64_t channels) {
      return to_memory_desc(
          Layout::channels_last(DType::f32, {1, tiling_.points * channels, 1, block_tiles_}));
    };
    const Dims weights{tiling_.points, tiling_.out_channels, tiling_.in_channels, 1, 1};
    return avoid_convolution_bugs(dnnl::convolution_forward::primitive_desc{
        engine(),
        dnnl::prop_kind::forward_inference,
        dnnl::algorithm::convolution_direct,
        block_desc(tiling_.in_channels),
        any_format_desc(Layout::row_major(DType::f32, weights)),
        block_desc(tiling_.out_channels),
        {1, 1},
        {0, 0},
        {0, 0},
        make_attributes()});
  }

  Primitive make_gemm(Kernel& kernel) const {
    const OmpThreadScope scope(threads_ / workers_);
    return {kernel, gemm_descriptor_, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, workers_};
  }

  // Transforms the weight, and writes it in the format of the GEMM primitive.
  void pack_weight(const KernelArgs& args, float* to) const {
    const int64_t size = std::ssize(filter_offsets_);
    // At stride 1, a transposed convolution is a convolution with the taps in reverse order.
    std::array<int64_t, kTaps> tap_offsets;
    for (int tap = 0; tap < kTaps; ++tap) {
      tap_offsets[is_transposed_ ? kTaps - 1 - tap : tap] =
          tap / 3 * weight_.strides[2] + tap % 3 * weight_.strides[3];
    }
    const auto pack_chunks = [&](int64_t begin, int64_t end, int worker) {
      const TransformScratch::Buffers buffers = transform_scratch_(args, worker);
      const float* weight = args.input<float>(1);
      for (int64_t offset = begin * kWeightChunk; offset < end * kWeightChunk;
           offset += kWeightChunk) {
        const int64_t count = std::min(kWeightChunk, size - offset);
        for (int64_t i = 0; i < count; ++i) {
          const int32_t filter = filter_offsets_[offset + i];
          for (int tap = 0; tap < kTaps; ++tap) {
            buffers.taps[tap * kWeightChunk + i] =
                filter < 0 ? 0 : weight[filter + tap_offsets[tap]];
          }
        }
        apply_transform(WinogradTransform::weight, tiling_.m,
                        strided_grid(buffers.taps, 3, kWeightChunk),
                        strided_grid(to + offset, tiling_.m + 2, size), count, buffers.temporary);
      }
    };
    parallel_for(threads_, ceil_div(size, kWeightChunk), 8, pack_chunks);
  }

  // Computes the block that starts at tile `first`. Returns whether all its outputs are finite.
  bool run_block(const KernelArgs& args, const std::byte* weight, int64_t first, int worker) const {
    const int m = tiling_.m;
    const int64_t in_channels = tiling_.in_channels;
    const int64_t out_channels = tiling_.out_channels;
    const int64_t points = tiling_.points;
    const int64_t count = std::min(block_tiles_, tiling_.count - first);
    float* transformed = transformed_inputs_(args, worker);
    float* sums = sums_(args, worker);
    const auto for_each_tile = [&](auto body) {
      parallel_for(threads_ / workers_, count, 1,
                   [&](int64_t begin, int64_t end, int inner_worker) {
                     const TransformScratch::Buffers buffers =
                         transform_scratch_(args, worker + inner_worker);
                     for (int64_t tile = begin; tile < end; ++tile) body(tile, buffers);
                   });
    };
    for_each_tile([&](int64_t tile, const TransformScratch::Buffers& buffers) {
      apply_transform(WinogradTransform::input, m,
                      tiling_.input_pixels(args.input<float>(0), first + tile, buffers.zeros),
                      strided_grid(transformed + tile * points * in_channels, m + 2, in_channels),
                      in_channels, buffers.temporary);
    });
    // The primitive always processes a full block, so clear the unused tiles of the last one.
    std::fill(transformed + count * points * in_channels,
              transformed + block_tiles_ * points * in_channels, 0.0f);
    gemm_(args, {transformed, weight, sums}, worker);

    std::atomic<bool> all_finite = true;
    const float* bias = args.inputs.size() > 2 ? args.input<float>(2) : nullptr;
    const float* residual = args.inputs.size() > 3 ? args.input<float>(3) : nullptr;
    for_each_tile([&](int64_t tile, const TransformScratch::Buffers& buffers) {
      const TileGrid pixels =
          tiling_.output_pixels(args.output<float>(), first + tile, buffers.discarded);
      apply_transform(WinogradTransform::output, m,
                      strided_grid(sums + tile * points * out_channels, m + 2, out_channels),
                      pixels, out_channels, buffers.temporary);
      for (float* pixel : std::span(pixels).first(m * m)) {
        if (pixel == buffers.discarded) continue;
        const float* pixel_residual =
            residual ? residual + (pixel - args.output<float>()) : nullptr;
        if (!apply_winograd_epilogue(pixel, out_channels, {bias, pixel_residual, low_, high_})) {
          all_finite = false;
        }
        activation_(pixel, 1, out_channels, 0);
      }
    });
    return all_finite;
  }

  WinogradTiling tiling_;
  Layout weight_;
  bool is_transposed_;
  int threads_, workers_;
  int64_t block_count_;
  int64_t block_tiles_;
  dnnl::primitive_desc gemm_descriptor_;
  Primitive gemm_;
  std::vector<int32_t> filter_offsets_;
  PackedFormat packed_format_;
  Scratch::Slot<std::byte> uncached_weight_;
  Scratch::Slot<float> transformed_inputs_, sums_;
  TransformScratch transform_scratch_;
  NanGuard guard_;
  InPlaceActivation activation_;
  // The bounds to which the activation clamps the output.
  float low_ = -std::numeric_limits<float>::infinity();
  float high_ = std::numeric_limits<float>::infinity();
};

// The gradient of the weight. At each point, a GEMM multiplies the transformed output gradient by
// the transformed input, and accumulates over the tiles one block at a time.
class WinogradWeightGradient {
 public:
  WinogradWeightGradient(Kernel& kernel, const Signature& signature, const WinogradTiling& tiling)
      : tiling_(tiling),
        threads_(signature.threads),
        block_tiles_(ceil_div(tiling.count, ceil_div(tiling.count, kMaxBlockTiles))),
        transformed_inputs_(kernel.scratch.reserve<float>(
            block_tiles_ * tiling.in_channels + kMatrixPadding, tiling.points)),
        transformed_grads_(kernel.scratch.reserve<float>(
            block_tiles_ * tiling.out_channels + kMatrixPadding, tiling.points)),
        sums_(kernel.scratch.reserve<float>(
            tiling.out_channels * tiling.in_channels + kMatrixPadding, tiling.points)),
        transform_scratch_(kernel.scratch, std::max(tiling.in_channels, tiling.out_channels),
                           threads_) {
    kernel.note = "winograd2+sgemm";
  }

  void operator()(const KernelArgs& args) const {
    for (int64_t first = 0; first < tiling_.count; first += block_tiles_) {
      accumulate_block(args, first);
    }
    std::atomic<bool> all_finite = true;
    const int64_t width = tiling_.in_channels;
    parallel_for(threads_, tiling_.out_channels, 1, [&](int64_t begin, int64_t end, int worker) {
      const TransformScratch::Buffers buffers = transform_scratch_(args, worker);
      for (int64_t output = begin; output < end; ++output) {
        apply_transform(WinogradTransform::weight_adjoint, 2,
                        point_grid(sums_, args, output * width),
                        strided_grid(buffers.taps, 3, width), width, buffers.temporary);
        // An epilogue that changes nothing still reports values that are not finite.
        const WinogradEpilogue identity{nullptr, nullptr, -INFINITY, INFINITY};
        if (!apply_winograd_epilogue(buffers.taps, kTaps * width, identity)) all_finite = false;
        float* to = args.output<float>() + output * width * kTaps;
        for (int64_t i = 0; i < width; ++i) {
          for (int tap = 0; tap < kTaps; ++tap) *to++ = buffers.taps[tap * width + i];
        }
      }
    });
    if (!all_finite) args.fallback_reason = kNotFinite;
  }

 private:
  static constexpr int64_t kMaxBlockTiles = 256;
  // Extra floats between the points' matrices, so that they map to different cache sets.
  static constexpr int64_t kMatrixPadding = 80;

  // The vectors at `offset` in the matrices of all 4x4 points.
  static TileGrid point_grid(const Scratch::Slot<float>& slot, const KernelArgs& args,
                             int64_t offset) {
    return strided_grid(slot(args) + offset, 4, slot.stride / sizeof(float));
  }

  void accumulate_block(const KernelArgs& args, int64_t first) const {
    const int64_t count = std::min(block_tiles_, tiling_.count - first);
    const int64_t in_channels = tiling_.in_channels;
    const int64_t out_channels = tiling_.out_channels;
    parallel_for(threads_, count, 1, [&](int64_t begin, int64_t end, int worker) {
      const TransformScratch::Buffers buffers = transform_scratch_(args, worker);
      for (int64_t tile = begin; tile < end; ++tile) {
        apply_transform(WinogradTransform::input, 2,
                        tiling_.input_pixels(args.input<float>(0), first + tile, buffers.zeros),
                        point_grid(transformed_inputs_, args, tile * in_channels), in_channels,
                        buffers.temporary);
        apply_transform(WinogradTransform::output_adjoint, 2,
                        tiling_.output_pixels(args.input<float>(1), first + tile, buffers.zeros),
                        point_grid(transformed_grads_, args, tile * out_channels), out_channels,
                        buffers.temporary);
      }
    });
    // Split each point's GEMM by rows, so that the number of tasks is a multiple of the thread
    // count.
    const int64_t parts = threads_ / std::gcd<int64_t>(threads_, tiling_.points);
    parallel_for(threads_, tiling_.points * parts, 1, [&](int64_t begin, int64_t end, int) {
      const OmpThreadScope scope(1);
      ensure_signal_stacks(1);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t point = task / parts;
        const int64_t part = task % parts;
        const int64_t row = part * out_channels / parts;
        const int64_t rows = (part + 1) * out_channels / parts - row;
        const float beta = first > 0 ? 1 : 0;
        const dnnl::status status = dnnl::sgemm(
            'T', 'N', rows, in_channels, count, 1, transformed_grads_(args, point) + row,
            out_channels, transformed_inputs_(args, point), in_channels, beta,
            sums_(args, point) + row * in_channels, in_channels);
        if (status != dnnl::status::success) throw std::bad_alloc();
      }
    });
  }

  WinogradTiling tiling_;
  int threads_;
  int64_t block_tiles_;
  Scratch::Slot<float> transformed_inputs_, transformed_grads_, sums_;
  TransformScratch transform_scratch_;
};

bool is_training(const Signature& signature) {
  return signature.op == "conv_weight_gradient" ||
         (signature.attributes.contains("training") && signature.flag("training"));
}

// Returns nothing if the method does not apply, or if the direct convolution is faster.
std::optional<WinogradTiling> choose_tiling(const Signature& signature) {
  const bool is_weight_gradient = signature.op == "conv_weight_gradient";
  const Layout& x = signature.inputs[0];
  const Layout& y = is_weight_gradient ? signature.inputs[1] : signature.outputs[0];
  const Layout& weight = is_weight_gradient ? signature.outputs[0] : signature.inputs[1];
  const Dims ones{1, 1};
  if (x.dtype != DType::f32 || signature.in_place || signature.integer("groups") > 1) return {};
  if (signature.dims("stride") != ones || signature.dims("dilation") != ones) return {};
  if (weight.shape[2] != 3 || weight.shape[3] != 3) return {};
  if (std::min(x.shape[1], y.shape[1]) < 32) return {};

  Dims padding = signature.dims("padding");
  if (std::max(padding[0], padding[1]) > 2) return {};
  if (signature.op.ends_with("conv_transpose")) padding = {2 - padding[0], 2 - padding[1]};

  // 4x4 tiles lose about one decimal digit of accuracy, which is too much for training.
  const bool training = is_training(signature);
  const WinogradTiling small(x, y, padding, 2);
  const WinogradTiling large(x, y, padding, 4);
  const WinogradTiling& tiling =
      training || small.estimate_cost(false) < large.estimate_cost(false) ? small : large;

  // oneDNN's direct convolution skips the taps that fall on padding, except in a weight gradient.
  const int skipped_taps = is_weight_gradient ? 0 : 2;
  const auto taps_along = [&](int axis) { return 3.0 * y.shape[axis + 2] - skipped_taps; };
  const double flops_per_filter = 2 * y.shape[0] * taps_along(0) * taps_along(1);
  const double fetch_cost_per_filter = kTaps * 24;
  const double direct_cost =
      (flops_per_filter + fetch_cost_per_filter) * tiling.in_channels * tiling.out_channels;
  if (tiling.estimate_cost(training) > 0.9 * direct_cost) return {};
  return tiling;
}

}  // namespace

std::optional<double> estimate_winograd_cost(const Signature& signature) {
  const auto tiling = choose_tiling(signature);
  if (!tiling) return {};
  return tiling->estimate_cost(is_training(signature)) / 2;
}

Kernel prepare_winograd(const Signature& signature) {
  const auto tiling = choose_tiling(signature);
  if (!tiling) return {};
  Kernel kernel;
  if (signature.op == "conv_weight_gradient") {
    kernel.run = WinogradWeightGradient(kernel, signature, *tiling);
  } else {
    kernel.run = WinogradConvolution(kernel, signature, *tiling);
  }
  return kernel;
}

}  // namespace tenon::onednn
