#include "backends/onednn/winograd.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/layer.h"
#include "backends/onednn/signal_stack.h"
#include "backends/onednn/special_values.h"
#include "backends/onednn/winograd_transforms.h"
#include "kernel/weight_cache.h"

namespace tenon::onednn {
namespace {

constexpr int64_t kMostPoints = kLargestSide * kLargestSide, kWeightChunk = 128;
constexpr const char* kNotFinite = "Winograd's method would spread an infinity or a NaN";

// `side` x `side` rows that lie `stride` apart.
Square evenly_spaced(float* first, int64_t side, int64_t stride) {
  Square rows;
  for (int64_t i = 0; i < side * side; ++i) rows[i] = first + i * stride;
  return rows;
}

// A convolution from `x` to `y`, whose output is cut into tiles of m x m pixels.
struct Tiles {
  Tiles(const Layout& x, const Layout& y, Dims padding, int m)
      : x(x), y(y), padding(std::move(padding)), m(m) {}

  // The pixels of `image` that a tile reads or writes. Those outside it are `outside`.
  Square pixels(bool of_input, const float* image, int64_t tile, float* outside) const {
    const Layout& layout = of_input ? x : y;
    const int64_t side = of_input ? m + 2 : m;
    const int64_t top = tile / across % down * m - of_input * padding[0];
    const int64_t left = tile % across * m - of_input * padding[1];
    float* origin = const_cast<float*>(image) + tile / across / down * layout.strides[0];
    Square rows;
    for (int64_t i = top, k = 0; i < top + side; ++i) {
      for (int64_t j = left; j < left + side; ++j) {
        const bool inside = i >= 0 && i < layout.shape[2] && j >= 0 && j < layout.shape[3];
        rows[k++] = inside ? origin + i * layout.strides[2] + j * layout.strides[3] : outside;
      }
    }
    return rows;
  }

  // In floating-point operations, or their time's worth. A weight is fetched from memory, and in
  // training it is also transformed at every step.
  double cost(bool training) const {
    const double per_point = count * (2.0 * inputs * outputs + 24.0 * (inputs + outputs));
    return points * (per_point + (training ? 100.0 : 24.0) * inputs * outputs);
  }

  Layout x, y;
  Dims padding;
  int m;
  int64_t inputs = x.shape[1], outputs = y.shape[1], points = (m + 2) * (m + 2);
  int64_t down = ceil_div(y.shape[2], m), across = ceil_div(y.shape[3], m);
  int64_t count = y.shape[0] * down * across;
};

// One worker's room for transforms of rows of up to `width`.
class Bench {
 public:
  Bench(Scratch& scratch, int64_t width, int workers)
      : width_(std::max(width, kWeightChunk)),
        memory_(scratch.reserve<float>((kMostPoints + 11) * width_, workers)) {}

  struct Rooms {
    // `rows` holds nine rows. `sink` takes what nothing reads.
    float *spare, *rows, *zeros, *sink;
  };

  Rooms operator()(const Arguments& a, int worker) const {
    float *spare = memory_(a, worker), *rows = spare + kMostPoints * width_;
    std::fill_n(rows + 9 * width_, width_, 0.0f);
    return {spare, rows, rows + 9 * width_, rows + 10 * width_};
  }

 private:
  int64_t width_;
  Scratch::Slot<float> memory_;
};

// For each place in one group of a packed weight, the offset of its taps in `weight`, or -1.
std::vector<int32_t> sources_of(const Descriptor& packed, int64_t output_stride,
                                int64_t input_stride) {
  const Dims shape = packed.get_dims(), strides = packed.get_strides();
  const Dims blocks = packed.get_inner_blks(), axes = packed.get_inner_idxs();
  require(packed.get_format_kind() == dnnl::memory::format_kind::blocked &&
              packed.get_size() == shape[0] * strides[0] * sizeof(float),
          "oneDNN interleaves the groups");
  const auto offsets = [&](int axis) {
    Dims result(shape[axis]);
    for (int64_t place = 0; place < shape[axis]; ++place) {
      int64_t rest = place, step = 1;
      for (int64_t block = std::ssize(blocks) - 1; block >= 0; step *= blocks[block--]) {
        if (axes[block] != axis) continue;
        result[place] += rest % blocks[block] * step;
        rest /= blocks[block];
      }
      result[place] += rest * strides[axis];
    }
    return result;
  };
  std::vector<int32_t> sources(strides[0], -1);
  const Dims outputs = offsets(1), inputs = offsets(2);
  for (int64_t o = 0; o < shape[1]; ++o) {
    for (int64_t i = 0; i < shape[2]; ++i) {
      sources[outputs[o] + inputs[i]] = static_cast<int32_t>(o * output_stride + i * input_stride);
    }
  }
  return sources;
}

// The products at all points are one grouped 1 x 1 convolution over a block of tiles. With enough
// tiles, each thread takes blocks of its own through all three steps while they are in its cache.
class Convolution {
 public:
  Convolution(Kernel& kernel, const Signature& s, const Tiles& tiles)
      : tiles_(tiles),
        weight_(s.inputs[1]),
        transposed_(s.op == "conv_transpose"),
        threads_(s.threads),
        workers_(tiles.count >= kFewestTiles * threads_ ? threads_ : 1),
        blocks_(round_up(ceil_div(tiles.count, most_tiles()), workers_)),
        block_(ceil_div(tiles.count, blocks_)),
        descriptor_(describe_products()),
        products_(make_products(kernel)),
        sources_(sources_of(descriptor_.weights_desc(), weight_.strides[transposed_],
                            weight_.strides[!transposed_])),
        form_(packed_form(weight_, descriptor_.weights_desc(), s.op + " by Winograd")),
        spare_weight_(kernel.scratch.reserve(form_.bytes)),
        points_(kernel.scratch.reserve<float>(block_ * tiles.points * tiles.inputs, workers_)),
        sums_(kernel.scratch.reserve<float>(block_ * tiles.points * tiles.outputs, workers_)),
        bench_(kernel.scratch, std::max(tiles.inputs, tiles.outputs), threads_),
        guard_(s) {
    kernel.footprint += std::ssize(sources_) * sizeof(int32_t);
    kernel.note = "winograd" + std::to_string(tiles.m) + "+" + kernel.note;
    const std::string activation = activation_of(s);
    if (activation != "none") low_ = 0;
    if (activation == "relu6") high_ = s.number<float>("threshold");
  }

  void operator()(const Arguments& a) const {
    const PackedWeight weight = packed_weight(a.inputs[1], form_, spare_weight_(a),
                                              [&](std::byte* to, WeightTraits& traits) {
                                                traits = traits_of(a.input(1), weight_, threads_);
                                                pack(a, reinterpret_cast<float*>(to));
                                              });
    std::atomic<bool> finite = true;
    const auto compute = [&] {
      parallel(workers_, [&](int worker) {
        for (int64_t first = worker * block_; first < tiles_.count; first += workers_ * block_) {
          if (!run_block(a, weight.data, first, worker)) finite = false;
        }
      });
    };
    weight.traits.denormal ? guard_(a, compute, true) : compute();
    if (!finite) a.refusal = kNotFinite;
  }

 private:
  static constexpr int64_t kFewestTiles = 24;

  // Large weights come from memory, and so must serve more tiles each time.
  int64_t most_tiles() const {
    if (workers_ < threads_) return tiles_.count;
    return std::clamp<int64_t>((tiles_.inputs + tiles_.outputs) / 8, kFewestTiles, 128) * 36 /
           tiles_.points;
  }

  dnnl::primitive_desc describe_products() const {
    const ThreadScope scope(threads_ / workers_);
    const auto rows = [&](int64_t channels) {
      return describe(Layout::channels_last(DType::f32, {1, tiles_.points * channels, 1, block_}));
    };
    const Dims weights{tiles_.points, tiles_.outputs, tiles_.inputs, 1, 1};
    return avoid_convolution_bugs(
        dnnl::convolution_forward::primitive_desc{engine(),
                                                  dnnl::prop_kind::forward_inference,
                                                  dnnl::algorithm::convolution_direct,
                                                  rows(tiles_.inputs),
                                                  any_order(Layout::row_major(DType::f32, weights)),
                                                  rows(tiles_.outputs),
                                                  {1, 1},
                                                  {0, 0},
                                                  {0, 0},
                                                  attributes()});
  }

  Primitive make_products(Kernel& kernel) const {
    const ThreadScope scope(threads_ / workers_);
    return {kernel, descriptor_, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, workers_};
  }

  void pack(const Arguments& a, float* to) const {
    const int64_t size = std::ssize(sources_);
    // The adjoint of a convolution is one with its taps reversed.
    std::array<int64_t, 9> taps;
    for (int tap = 0; tap < 9; ++tap) {
      taps[transposed_ ? 8 - tap : tap] =
          tap / 3 * weight_.strides[2] + tap % 3 * weight_.strides[3];
    }
    const auto chunks = [&](int64_t begin, int64_t end, int worker) {
      const Bench::Rooms rooms = bench_(a, worker);
      const float* weight = a.input<float>(1);
      for (int64_t at = begin * kWeightChunk; at < end * kWeightChunk; at += kWeightChunk) {
        const int64_t count = std::min(kWeightChunk, size - at);
        for (int64_t i = 0; i < count; ++i) {
          const int32_t source = sources_[at + i];
          for (int tap = 0; tap < 9; ++tap) {
            rooms.rows[tap * kWeightChunk + i] = source < 0 ? 0 : weight[source + taps[tap]];
          }
        }
        transform(Transform::weight, tiles_.m, evenly_spaced(rooms.rows, 3, kWeightChunk),
                  evenly_spaced(to + at, tiles_.m + 2, size), count, rooms.spare);
      }
    };
    parallel_for(threads_, ceil_div(size, kWeightChunk), 8, chunks);
  }

  bool run_block(const Arguments& a, const std::byte* weight, int64_t first, int worker) const {
    const auto& [x, y, padding, m, inputs, outputs, points, down, across, total] = tiles_;
    const int64_t count = std::min(block_, total - first);
    float *transformed = points_(a, worker), *sums = sums_(a, worker);
    const auto each_tile = [&](auto body) {
      parallel_for(threads_ / workers_, count, 1, [&](int64_t begin, int64_t end, int helper) {
        const Bench::Rooms rooms = bench_(a, worker + helper);
        for (int64_t tile = begin; tile < end; ++tile) body(tile, rooms);
      });
    };
    each_tile([&](int64_t tile, const Bench::Rooms& rooms) {
      transform(
          Transform::input, m, tiles_.pixels(true, a.input<float>(0), first + tile, rooms.zeros),
          evenly_spaced(transformed + tile * points * inputs, m + 2, inputs), inputs, rooms.spare);
    });
    std::fill(transformed + count * points * inputs, transformed + block_ * points * inputs, 0.0f);
    products_(a, {transformed, weight, sums}, worker);

    std::atomic<bool> finite = true;
    const float* bias = a.inputs.size() > 2 ? a.input<float>(2) : nullptr;
    const float* residual = a.inputs.size() > 3 ? a.input<float>(3) : nullptr;
    each_tile([&](int64_t tile, const Bench::Rooms& rooms) {
      const Square pixels = tiles_.pixels(false, a.output<float>(), first + tile, rooms.sink);
      transform(Transform::output, m, evenly_spaced(sums + tile * points * outputs, m + 2, outputs),
                pixels, outputs, rooms.spare);
      for (float* pixel : std::span(pixels).first(m * m)) {
        if (pixel == rooms.sink) continue;
        const float* added = residual ? residual + (pixel - a.output<float>()) : nullptr;
        if (!finish_row(pixel, outputs, {bias, added, low_, high_})) finite = false;
      }
    });
    return finite;
  }

  Tiles tiles_;
  Layout weight_;
  bool transposed_;
  int threads_, workers_;
  int64_t blocks_, block_;
  dnnl::primitive_desc descriptor_;
  Primitive products_;
  std::vector<int32_t> sources_;
  PackedForm form_;
  Scratch::Slot<std::byte> spare_weight_;
  Scratch::Slot<float> points_, sums_;
  Bench bench_;
  NanGuard guard_;
  float low_ = -std::numeric_limits<float>::infinity(), high_ = -low_;
};

// At each point, the transformed gradient of the output times the transformed input, summed over
// the tiles a block at a time.
class WeightGradient {
 public:
  WeightGradient(Kernel& kernel, const Signature& s, const Tiles& tiles)
      : tiles_(tiles),
        threads_(s.threads),
        block_(ceil_div(tiles.count, ceil_div(tiles.count, 256))),
        inputs_(kernel.scratch.reserve<float>(block_ * tiles.inputs + kStagger, tiles.points)),
        grads_(kernel.scratch.reserve<float>(block_ * tiles.outputs + kStagger, tiles.points)),
        sums_(kernel.scratch.reserve<float>(tiles.outputs * tiles.inputs + kStagger, tiles.points)),
        bench_(kernel.scratch, std::max(tiles.inputs, tiles.outputs), threads_) {
    kernel.note = "winograd2+sgemm";
  }

  void operator()(const Arguments& a) const {
    for (int64_t first = 0; first < tiles_.count; first += block_) add_block(a, first);
    std::atomic<bool> finite = true;
    const int64_t width = tiles_.inputs;
    parallel_for(threads_, tiles_.outputs, 1, [&](int64_t begin, int64_t end, int worker) {
      const Bench::Rooms rooms = bench_(a, worker);
      for (int64_t output = begin; output < end; ++output) {
        transform(Transform::weight_adjoint, 2, square_at(sums_, a, output * width),
                  evenly_spaced(rooms.rows, 3, width), width, rooms.spare);
        if (!finish_row(rooms.rows, 9 * width, {nullptr, nullptr, -INFINITY, INFINITY}))
          finite = false;
        float* to = a.output<float>() + output * width * 9;
        for (int64_t i = 0; i < width; ++i) {
          for (int tap = 0; tap < 9; ++tap) *to++ = rooms.rows[tap * width + i];
        }
      }
    });
    if (!finite) a.refusal = kNotFinite;
  }

 private:
  // Keeps the points' matrices out of each other's cache sets.
  static constexpr int64_t kStagger = 80;

  static Square square_at(const Scratch::Slot<float>& slot, const Arguments& a, int64_t offset) {
    return evenly_spaced(slot(a) + offset, 4, slot.stride / sizeof(float));
  }

  void add_block(const Arguments& a, int64_t first) const {
    const int64_t count = std::min(block_, tiles_.count - first);
    const int64_t inputs = tiles_.inputs, outputs = tiles_.outputs;
    parallel_for(threads_, count, 1, [&](int64_t begin, int64_t end, int worker) {
      const Bench::Rooms rooms = bench_(a, worker);
      for (int64_t tile = begin; tile < end; ++tile) {
        transform(Transform::input, 2,
                  tiles_.pixels(true, a.input<float>(0), first + tile, rooms.zeros),
                  square_at(inputs_, a, tile * inputs), inputs, rooms.spare);
        transform(Transform::output_adjoint, 2,
                  tiles_.pixels(false, a.input<float>(1), first + tile, rooms.zeros),
                  square_at(grads_, a, tile * outputs), outputs, rooms.spare);
      }
    });
    // With more threads than points, each point's rows are shared out too.
    const int64_t parts = threads_ / std::gcd<int64_t>(threads_, tiles_.points);
    parallel_for(threads_, tiles_.points * parts, 1, [&](int64_t begin, int64_t end, int) {
      const ThreadScope scope(1);
      ensure_signal_stacks(1);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t point = task / parts, row = task % parts * outputs / parts;
        const int64_t rows = (task % parts + 1) * outputs / parts - row;
        const dnnl::status status = dnnl::sgemm(
            'T', 'N', rows, inputs, count, 1, grads_(a, point) + row, outputs, inputs_(a, point),
            inputs, first > 0, sums_(a, point) + row * inputs, inputs);
        if (status != dnnl::status::success) throw std::bad_alloc();
      }
    });
  }

  Tiles tiles_;
  int threads_;
  int64_t block_;
  Scratch::Slot<float> inputs_, grads_, sums_;
  Bench bench_;
};

}  // namespace

Kernel winograd_kernel(const Signature& s) {
  const bool of_weight = s.op == "conv_weight_gradient";
  const Layout &x = s.inputs[0], &y = of_weight ? s.inputs[1] : s.outputs[0];
  const Dims &taps = (of_weight ? s.outputs[0] : s.inputs[1]).shape, ones{1, 1};
  if (x.dtype != DType::f32 || s.dims("stride") != ones || s.dims("dilation") != ones ||
      s.integer("groups") > 1 || taps[2] != 3 || taps[3] != 3 || s.in_place ||
      std::min(x.shape[1], y.shape[1]) < 32) {
    return {};
  }
  Dims padding = s.dims("padding");
  if (std::max(padding[0], padding[1]) > 2) return {};
  if (s.op == "conv_transpose") padding = {2 - padding[0], 2 - padding[1]};

  // The larger tile costs a digit, which a gradient cannot spare.
  const bool training = of_weight || (s.attributes.contains("training") && s.flag("training"));
  const Tiles small(x, y, padding, 2), large(x, y, padding, 4);
  const Tiles& tiles = training || small.cost(false) < large.cost(false) ? small : large;
  // oneDNN skips the taps that meet padding, except in a weight's gradient.
  const auto met = [&](int axis) { return 3.0 * y.shape[axis + 2] - 2 * !of_weight; };
  const double direct = (2 * y.shape[0] * met(0) * met(1) + 9 * 24) * tiles.inputs * tiles.outputs;
  if (tiles.cost(training) > 0.9 * direct) return {};

  Kernel kernel;
  if (of_weight) {
    kernel.run = WeightGradient(kernel, s, tiles);
  } else {
    kernel.run = Convolution(kernel, s, tiles);
  }
  return kernel;
}

}  // namespace tenon::onednn
