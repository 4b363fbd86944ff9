// Resizes images with a table of source rows and one of source columns, and optionally their
// weights. This covers nearest, linear and cubic interpolation under any coordinate convention.
//
// Layout: a pixel is a contiguous run of channels. A planar image counts as many images of one
// channel. With weights, a task first blends the source rows of one output row into scratch memory,
// and then blends the pixels of that row.
#include "backends/native/vector/simd.h"
#include "kernel/convolution_geometry.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

enum { kImages, kRows, kColumns, kRowWeights, kColumnWeights };

void check_indices(const int64_t* indices, int64_t count, int dim, int64_t size) {
  for (const int64_t index : std::span(indices, count)) {
    if (index >= 0 && index < size) continue;
    throw Error(Error::Kind::index,
                "index " + std::to_string(index) + " is out of range for dimension " +
                    std::to_string(dim) + " of size " + std::to_string(size) +
                    ". Use an index from 0 to " + std::to_string(size - 1) + ".");
  }
}

bool is_planar(const Layout& images) { return images.shape[1] == 1 || images.strides[1] != 1; }

// The source positions and the weights of one output position. Those of consecutive taps are `step`
// apart.
template <class T>
struct Taps {
  const int64_t* indices;
  const T* weights;
  int64_t count, step;
};

// Writes the weighted sum of runs of `size` elements. Run i starts at `from + i * pitch`.
template <class T>
[[gnu::always_inline]] inline void blend(const T* from, int64_t pitch, int64_t size, Taps<T> taps,
                                         T* to) {
  const auto weighted_sum = [&](auto read) {
    auto sum = read(from + taps.indices[0] * pitch) * taps.weights[0];
    for (int64_t i = taps.step; i < taps.count * taps.step; i += taps.step) {
      sum += read(from + taps.indices[i] * pitch) * taps.weights[i];
    }
    return sum;
  };
  int64_t i = 0;
  for (; i + kLanes<T> <= size; i += kLanes<T>) {
    store(to + i, weighted_sum([&](const T* run) { return load(run + i); }));
  }
  for (; i < size; ++i) to[i] = weighted_sum([&](const T* run) { return run[i]; });
}

template <class T>
class Resize {
 public:
  Resize(const Signature& s, Scratch& scratch)
      : x_(s.inputs[kImages]),
        y_(s.outputs[0]),
        planes_(is_planar(x_) ? x_.shape[1] : 1),
        channels_(x_.shape[1] / planes_),
        row_taps_(s.inputs[kRows].shape[0]),
        column_taps_(s.inputs[kColumns].shape[0]),
        threads_(s.threads),
        blended_(scratch.reserve<T>(x_.shape[3] * channels_, threads_)) {}

  void operator()(const KernelArgs& a) const {
    const int64_t height = y_.shape[2];
    check_indices(a.input<int64_t>(kRows), row_taps_ * height, 2, x_.shape[2]);
    check_indices(a.input<int64_t>(kColumns), column_taps_ * y_.shape[3], 3, x_.shape[3]);
    const int64_t grain = ceil_div(kGrainSize, y_.shape[3] * channels_);
    const auto resize_rows = [&](int64_t row, int64_t end, int worker) {
      for (; row < end; ++row) {
        const int64_t image = row / height / planes_;
        const int64_t plane = row / height % planes_;
        const T* from = a.input<T>(kImages) + image * x_.strides[0] + plane * x_.strides[1];
        T* to = a.output<T>() + image * y_.strides[0] + plane * y_.strides[1] +
                row % height * y_.strides[2];
        if (a.inputs.size() > kRowWeights) {
          interpolate_row(a, from, row % height, blended_(a, worker), to);
        } else {
          copy_row(a, from + a.input<int64_t>(kRows)[row % height] * x_.strides[2], to);
        }
      }
    };
    parallel_for(threads_, y_.shape[0] * planes_ * height, grain, resize_rows);
  }

 private:
  void copy_row(const KernelArgs& a, const T* from, T* to) const {
    const int64_t channels = channels_;
    const int64_t input_pitch = x_.strides[3];
    const int64_t output_pitch = y_.strides[3];
    for (const int64_t column : std::span(a.input<int64_t>(kColumns), y_.shape[3])) {
      const T* pixel = from + column * input_pitch;
      int64_t c = 0;
      for (; c + kLanes<T> <= channels; c += kLanes<T>) store(to + c, load(pixel + c));
      for (; c < channels; ++c) to[c] = pixel[c];
      to += output_pitch;
    }
  }

  void interpolate_row(const KernelArgs& a, const T* image, int64_t row, T* blended, T* to) const {
    const Taps<T> rows{a.input<int64_t>(kRows) + row, a.input<T>(kRowWeights) + row, row_taps_,
                       y_.shape[2]};
    const int64_t channels = channels_;
    const int64_t run_pixels = x_.strides[3] == channels ? x_.shape[3] : 1;
    for (int64_t x = 0; x < x_.shape[3]; x += run_pixels) {
      blend(image + x * x_.strides[3], x_.strides[2], run_pixels * channels, rows,
            blended + x * channels);
    }
    const int64_t width = y_.shape[3];
    const int64_t pitch = y_.strides[3];
    Taps<T> columns{a.input<int64_t>(kColumns), a.input<T>(kColumnWeights), column_taps_, width};
    for (int64_t x = 0; x < width; ++x, ++columns.indices, ++columns.weights) {
      blend<T>(blended, channels, channels, columns, to + x * pitch);
    }
  }

  Layout x_, y_;
  int64_t planes_, channels_, row_taps_, column_taps_;
  int threads_;
  Scratch::Slot<T> blended_;
};

Kernel prepare_resize(const Signature& s) {
  Signature required = with_layouts(s, [](const Layout& x) {
    return x.dtype == compute_dtype(x.dtype) ? x : Layout::dense(DType::f32, x.shape, x.order());
  });
  for (Layout& table : std::span(required.inputs).subspan(kRows)) {
    table = Layout::row_major(table.dtype, table.shape);
  }
  Layout& output = required.outputs[0];
  if (!is_planar(required.inputs[kImages])) output = with_dense_pixels(output);
  return with_staging(s, required, [](const Signature& staged) {
    Kernel kernel;
    visit_floating(staged.outputs[0].dtype,
                   [&]<class T>() { kernel.run = Resize<T>(staged, kernel.scratch); });
    return kernel;
  });
}

void check_resize(const Signature& s) {
  const Layout &x = s.inputs[kImages], &rows = s.inputs[kRows], &columns = s.inputs[kColumns];
  check(x.rank() == 4, "an input with two spatial axes");
  for (const Layout* table : {&rows, &columns}) {
    check(table->dtype == DType::i64 && table->rank() == 2, "int64 indices with two axes");
  }
  check_tensor("the output", s.outputs[0], x.dtype,
               {x.shape[0], x.shape[1], rows.shape[1], columns.shape[1]});
  if (s.inputs.size() == kRowWeights) {
    check(rows.shape[0] == 1 && columns.shape[0] == 1, "weights for indices with several taps");
    return;
  }
  check(s.inputs.size() > kColumnWeights, "weights for both axes or for neither");
  check_tensor("the row weights", s.inputs[kRowWeights], x.dtype, rows.shape);
  check_tensor("the column weights", s.inputs[kColumnWeights], x.dtype, columns.shape);
}

void add_kernels(Registry& registry) {
  registry.add("resize", prepare_resize, check_resize);
  registry.slice_writers.insert("resize");
  registry.slice_readers.insert("resize");
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
